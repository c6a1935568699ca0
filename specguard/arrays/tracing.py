"""Checking values that exist only when a traced program runs. Safe to import without any framework."""

from __future__ import annotations

import sys
from typing import Any

from specguard.arrays import containers, tf_graph
from specguard.arrays.callbacks import Tracing
from specguard.arrays.recognition import backend_of

UNDER_JAX = "values under a JAX transform"
#: The reasons for which values cannot be read now, though they can be checked when the program runs.
CHECKED_LATER = (tf_graph.IN_GRAPH, UNDER_JAX)


def is_active() -> bool:
    """A quick test: False means that no record can be traced."""
    if (core := sys.modules.get("jax._src.core")) is not None:
        # JAX has no public way to ask. Without this function, each record is searched.
        is_clean = getattr(core, "trace_state_clean", None)
        if is_clean is None or not is_clean():
            return True
    return tf_graph.tracing()


def of(record: Any) -> Tracing | None:
    """The tracing that the record's arrays are part of, if any is."""
    for _, leaf in containers.leaves(record) if is_active() else ():
        if (backend := backend_of(type(leaf))) and (found := backend.tracing(leaf)):  # type: ignore[arg-type]
            return found
    return None


def checked_later(record: Any) -> Tracing | None:
    """The same, if the program will be able to call a check."""
    found = of(record)
    return found if found is not None and found.calls_back() else None
