"""The three observers that write trajectories to Reverb."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from specguard.adapting import ADAPTERS
from specguard.arrays import containers, describe
from specguard.checking import Order
from specguard.checking.steps import LAST
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.subclass import unguarded
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.columns import (
    columns,
    is_named,
    lined_up,
    misordered,
)
from specguard.libraries.reverb.item_spec import STEP
from specguard.libraries.reverb.priorities import Priorities
from specguard.libraries.reverb.streams import require_same_envs
from specguard.libraries.tf_agents import declared
from specguard.report import Path

_STEP = STEP._replace(order=Order.LIVE)


class Observer(Interceptor):
    attributes = ("_table_names", "py_client", "_writer")
    optional = ("update_priority",)  # only the observer of whole episodes has it

    def setup(self, buffer: Any) -> None:
        tables = list(buffer._table_names)
        self.guard.policy.subject = " and ".join(map(signatures.subject, tables))
        #: A bare observer for each env after the first, once a batch has been split.
        self._others: list[Any] = []
        #: The streams whose episode has lost a step, and is left out until it ends.
        self._broken: set[int] = set()
        self._whole_episodes = hasattr(buffer, "_max_sequence_length")
        self._orders: list[list[Path]] = []
        self._ordered_type: type | None = None
        #: The number of envs since the last reset, or 0.
        self._envs = 0
        #: The columns of a signature that has no names, and so takes a trajectory by position.
        self._positions: list[Path] | None = None
        self._read_signatures(buffer, tables)
        self._priorities = Priorities(getattr(buffer.py_client, "server_address", None))

    def _read_signatures(self, observer: Any, tables: list[str]) -> None:
        length = None if self._whole_episodes else observer._sequence_length
        found = {
            signatures.subject(table): signatures.of_client(observer.py_client, table) for table in tables
        }
        signed = {table: signature for table, signature in found.items() if signature is not None}
        specs = {
            table: declared.of_signature(signature, table, length)
            for table, signature in signed.items()
            if not signatures.has_open_rank(signature)  # the first step then says more than it does
        }
        self._orders = [order for order in map(columns, signed.values()) if is_named(order)]
        named = {table: spec for table, spec in specs.items() if is_named(columns(signed[table]))}
        for (table, spec), (other, other_spec) in itertools.pairwise(named.items()):
            declared.require_agreement(self.guard, other, spec, f"the signature of {table}", other_spec)
        for spec in named.values():
            self.guard.declare(spec, "the signature")
        if specs and self.guard.spec is None:
            table = next(iter(specs))
            self.guard.declare(specs[table], "the signature")
            self._positions = columns(signed[table])

    @intercepts
    def on_call(self, observer: Any, call: Call, trajectory: Any) -> Any:
        if self._broken and not self._others:  # the rest of a dropped episode
            self.guard.counters.count("rejected insert")
            self._broken -= _last_rows(trajectory)
            return None
        if not self._priority_passes(observer, getattr(observer, "_priority", None)):
            return self._drop(observer, trajectory)
        record, back = trajectory, None
        if self._positions is not None and self.guard.spec is not None:
            record, back, report = lined_up(trajectory, self._positions, self.guard.spec._sized)
            if not self.guard.apply_policy(report, trajectory, _STEP):
                return self._drop(observer, trajectory)
        if not self._in_order(trajectory):
            return self._drop(observer, trajectory)

        def write_rows(steps: list[Any]) -> None:
            require_same_envs(self.guard, self._envs, len(steps))
            self._open_streams(observer, len(steps))
            self._envs = len(steps)
            for stream, (write, step) in enumerate(zip([call.func, *self._others], steps, strict=False)):
                step = step if back is None else back(step)
                if stream not in self._broken:
                    write(step)
                elif _last_rows(step):
                    self._broken.remove(stream)

        if self._envs == 1 and back is None:
            self.expect(call, _STEP, self._if_ordinary)
        dropped = functools.partial(self._drop, observer, trajectory)
        return self.guard.insert(
            record, _STEP, lambda step: write_rows([step]), ADAPTERS, write_rows=write_rows, dropped=dropped
        )

    def _if_ordinary(self, observer: Any, call: Call, trajectory: Any) -> Any:
        return trajectory if trajectory.__class__ is self._ordered_type and not self._broken else None

    def _open_streams(self, observer: Any, envs: int) -> None:
        while len(self._others) < envs - 1:
            self._others.append(_twin(observer))

    def _drop(self, observer: Any, trajectory: Any) -> None:
        """Discard every open episode and, where whole episodes are stored, leave out the rest of each."""
        if "split" in self.guard.settings.adapt and not self._envs:  # the very first batch
            self._open_streams(observer, _step_types(trajectory).size)
        for each in (observer, *self._others):
            each.reset(write_cached_steps=False)
            if self._whole_episodes:
                each._writer_has_data = False  # reset leaves it set, and would later write an empty item
        if self._whole_episodes:
            self._broken = set(range(len(self._others) + 1)) - _last_rows(trajectory)

    def _in_order(self, step: Any) -> bool:
        if step.__class__ is self._ordered_type:
            return True
        reports = [misordered(columns(step), order) for order in self._orders]
        if all(report.ok for report in reports):
            self._ordered_type = step.__class__
        return all(self.guard.apply_policy(report, step, _STEP) for report in reports)

    @intercepts
    def flush(self, observer: Any, call: Call) -> Any:
        for other in self._others:
            call.on(other)
        return call()

    @intercepts
    def reset(self, observer: Any, call: Call) -> Any:
        self._broken.clear()
        self._envs, self.shortcuts = 0, {}
        self.guard.forget()
        return self.flush(observer, call)

    close = reset
    open = flush

    @intercepts
    def update_priority(self, observer: Any, call: Call, priority: Any) -> Any:
        return self.flush(observer, call) if self._priority_passes(observer, priority) else None

    def _priority_passes(self, observer: Any, priority: Any) -> bool:
        return self._priorities.passes(self.guard, list(observer._table_names), priority)


def _twin(observer: Any) -> Any:
    """A bare observer with the same settings, and a writer of its own."""
    twin: Any = object.__new__(unguarded(type(observer)))
    fresh = {
        "_writer": None,
        "_cached_steps": 0,
        "_overflow_episode": False,
        "_writer_has_data": False,
        "_last_trajectory": None,
    }
    vars(twin).update({name: fresh.get(name, value) for name, value in vars(observer).items()})
    twin.open()
    return twin


def _step_types(trajectory: Any) -> Any:
    """One for each row, as far as a step that may be faulty shows them."""
    types = describe(containers.get(trajectory, ("step_type",)))
    return np.zeros(0) if types is None else np.ravel(types.numpy())


def _last_rows(trajectory: Any) -> set[int]:
    """The rows that end an episode."""
    return set(np.flatnonzero(_step_types(trajectory) == LAST).tolist())
