"""`ReverbReplayBuffer`."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from specguard.guarding import Guard
from specguard.guarding.attachment import prepare
from specguard.guarding.objects import guard_object
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.clients import Connected
from specguard.libraries.reverb.columns import columns, is_named
from specguard.libraries.reverb.servers import SHARED
from specguard.libraries.tf_agents import declared
from specguard.libraries.tf_agents.buffers import Buffer
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, map_arrays


class Reverb(Buffer):
    """Data enters through its two clients, which get guards that share this one's spec and counters."""

    attributes = ("data_spec", "_table_name", "_table_info", "_sequence_length", "py_client", "tf_client")

    def setup(self, buffer: Any) -> None:
        guard, table = self.guard, signatures.subject(buffer._table_name)
        guard.policy.subject = table
        super().setup(buffer)
        guard.sample_rules.cannot_trace(SHARED)
        assert guard.spec is not None and guard.expectation is not None
        name = guard.expectation.name
        if guard.settings.spec is None:  # an observer may pad episodes with zeros
            guard.use(Spec(map_arrays(guard.spec.root, _with_zero)), name)
        signature = buffer._table_info.signature
        if signature is not None and not signatures.has_open_rank(signature):
            stored = declared.of_signature(signature, table, buffer._sequence_length)
            own = declared.of_data_spec(buffer.data_spec)
            if is_named(columns(signature)) == is_named(columns(buffer.data_spec)):
                declared.require_agreement(guard, table, own, "the data_spec", stored)
        settings = dataclasses.replace(guard.settings, spec=guard.spec)
        for client in (buffer.py_client, buffer.tf_client):
            child = Guard(settings, table, guard.counters)
            child.use(guard.spec, name)
            interceptor = prepare(guard_object(client, settings, child))
            assert isinstance(interceptor, Connected)
            interceptor.tables.spec_is_for = buffer._table_name
            child.policy.subject = table


def _with_zero(array: Field) -> Field:
    """The array, with its bounds widened to take in 0."""
    low = None if array.min is None else np.minimum(array.min, 0).tolist()
    high = None if array.max is None else np.maximum(array.max, 0).tolist()
    return changed(array, min=low, max=high)
