"""Buffers of `SampleBatch` and `MultiAgentBatch`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.checking import Form, Layout, Order
from specguard.guarding import Call, Guard, intercepts
from specguard.guarding.buffer_rules.priorities import NUMBERS
from specguard.libraries.ray import limits
from specguard.libraries.ray.policies import DEFAULT, Part, PerPolicy, pairs, unchanged
from specguard.libraries.ray.views import ADDED, UNREAD, View
from specguard.report import Report, Violation

#: How an LZ4 frame starts, in base64.
_PACKED = "BCJNG"
_STATE_ROWS = (
    "A recurrent state has a row for each step, or for each sequence in seq_lens.\n"
    "Fix: cut batches at sequence boundaries, as storage_unit='sequences' does."
)


class SampleBatchBuffer(PerPolicy):
    attributes = ("storage_unit", "get_state")
    optional = ("update_priorities",)
    #: Whether it holds steps that no guard saw go in.
    _is_filled = False

    def setup(self, buffer: Any) -> None:
        self.guard.may_keep_references(buffer)
        self._is_filled = len(buffer) > 0
        self.watch_policy(self.guard)

    def watch_policy(self, guard: Guard) -> None:
        guard.sample_rules.watch(functools.partial(bool, self._is_filled), has_slots=False)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        if hasattr(buffer, "_queue"):  # a FifoReplayBuffer has no state to save
            return pairs(self._stored(buffer, {"_storage": buffer._queue}))
        return pairs(self._stored(buffer, buffer.get_state()))

    @intercepts
    def add(self, buffer: Any, call: Call, batch: Any) -> Any:
        batches = _by_policy(batch)
        parts = [
            self._part(buffer, policy, one, batch is not one, inserting=True)
            for policy, one in batches.items()
        ]
        if not limits.batches_pass(self.guard, buffer, call, batches):
            return None
        if not all(map(self._states_pass, parts, batches.values())):
            return None
        if (
            any(one is batch for one in batches.values())
            and batch.count == 1
            and not (batch.zero_padded or _states(batch) or limits.reads_weights(buffer, batch))
        ):
            self._expect_like(call, batch, parts[0])
        return self.insert(parts, lambda new: call.using(batch=_rebuilt(batch, parts, new)))

    def _expect_like(self, call: Call, batch: Any, part: Part) -> None:
        kind, keys = type(batch), list(batch)
        names = [name for name in keys if name not in UNREAD]

        def read(buffer: Any, call: Call, new: Any) -> Any:
            weight = call.keywords.get("weight")
            if weight is not None and not (isinstance(weight, NUMBERS) and 0 <= weight < math.inf):
                return None
            alike = type(new) is kind and new.count == 1 and not new.zero_padded and list(new) == keys
            return dict(zip(names, map(dict.get, [new] * len(names), names), strict=True)) if alike else None

        if part.records is part.rows:  # not under a policy's name
            self.expect(call, part.layout, read)

    @intercepts
    def update_priorities(self, buffer: Any, call: Call) -> Any:
        return call() if limits.update_passes(self.guard, buffer, call) else None

    @intercepts
    def sample(self, buffer: Any, call: Call) -> Any:
        batch = call()
        parts = [
            self._part(buffer, policy, one, batch is not one) for policy, one in _by_policy(batch).items()
        ]
        return _rebuilt(batch, parts, self.check_samples(parts))

    @intercepts
    def set_state(self, buffer: Any, call: Call, state: Any) -> Any:
        if not self.check_parts(self._stored(buffer, state)):
            return None
        self.emptied()
        self._is_filled = True
        for guard in self._guards.values():
            guard.sample_rules.missed()
        return call()

    def _stored(self, buffer: Any, state: Any, owner: str | None = None) -> Iterator[Part]:
        for policy, inner in state.get("replay_buffers", {}).items():
            yield from self._stored(buffer, inner, str(policy))
        for item in state.get("_storage", ()):
            for policy, one in _by_policy(item).items():
                own = owner if owner is not None and one is item else policy
                yield self._part(buffer, own, one, owner is not None or one is not item, stored=True)

    def _part(
        self,
        buffer: Any,
        policy: str,
        batch: Any,
        multi_agent: bool,
        inserting: bool = False,
        stored: bool = False,
    ) -> Part:
        columns = _columns(batch)
        # States with a row for each sequence are checked apart.
        apart = frozenset(name for name in _states(batch) if _row_counts(columns[name]) != {_length(columns)})
        sequences = buffer.storage_unit.value == "sequences"
        view = View(
            self.key(policy, columns, multi_agent or hasattr(buffer, "replay_buffers")),
            absent=apart,
            raw_actions=not columns.keys().isdisjoint(("action_dist_inputs", "action_logp")),
            padded=batch.zero_padded or (sequences and not inserting and hasattr(buffer, "replay_buffers")),
            extras=not (inserting or stored),
        )
        ordered = (inserting or stored) and not view.padded and _is_ordered(batch, buffer.storage_unit.value)
        added = (name for name in columns if name in ADDED or name.startswith(("state_in", "state_out")))
        # In lockstep, steps are taken apart and stacked again, which narrows float64.
        restacked = not inserting and limits.in_lockstep(buffer)
        layout = Layout(
            ("time",) if ordered else ("batch",),
            view,
            Order.stored(ordered) if stored else Order.live(ordered),
            follows=inserting and "eps_id" not in columns,  # a fragment may come from any env of any worker
            ignore=frozenset(map(view.path, added)),
            form=Form.CONVERTED if restacked else Form.RAGGED,
        )
        return Part(policy, layout, [{name: column for name, column in columns.items() if name not in apart}])

    def _states_pass(self, part: Part, batch: Any) -> bool:
        view, guard = part.layout.view, self.guard_of(part.policy)
        assert isinstance(view, View)
        if not view.absent:
            return True
        states = {name: dict.__getitem__(batch, name) for name in view.absent}
        sequences = dict.get(batch, "seq_lens")
        wanted = batch.count if sequences is None else len(sequences)
        wrong = {name: rows for name in sorted(states) if (rows := _row_counts(states[name]) - {wanted})}
        fault = functools.partial(Violation, "shape", hint=_STATE_ROWS, problem="the wrong shape")
        faults = tuple(fault(view.path(name), f"{wanted} rows", f"{min(wrong[name])} rows") for name in wrong)
        layout = Layout(("sequences",), View(view.policy, extras=True), partial=True)
        record = Part(part.policy, layout, [states]).records[0]
        return guard.apply_policy(Report(faults), record, layout) if faults else guard.check(record, layout)


def _by_policy(batch: Any) -> dict[str, Any]:
    """The batches that hold steps. RLlib ignores empty ones, and has its own errors for other objects."""
    batches = getattr(batch, "policy_batches", {DEFAULT: batch})
    return {
        str(policy): one for policy, one in batches.items() if hasattr(one, "zero_padded") and _has_data(one)
    }


def _has_data(batch: Any) -> bool:
    # `count` is the length of the first column alone.
    return batch.count > 0 or any(_row_counts(column) - {0} for column in _columns(batch).values())


def _columns(batch: Any) -> dict[str, Any]:
    """Read past `SampleBatch.__getitem__`, which converts columns and records which were used."""
    columns = {name: column for name, column in dict.items(batch) if name not in UNREAD}
    for name in columns.keys() & {"obs", "new_obs"}:
        columns[name] = _unpacked(columns[name])
    return columns


def _unpacked(column: Any) -> Any:
    """RLlib compresses each array whole or row by row. Its own `decompress_if_needed` fails on ordinary text."""
    if type(column) is np.ndarray and column.dtype.kind not in "OSU":
        return column
    return containers.map_leaves(column, lambda _, leaf: _unpacked_array(leaf))


def _unpacked_array(array: Any) -> Any:
    from ray.rllib.utils.compression import unpack

    if _is_packed(array):
        return unpack(array)
    if isinstance(array, np.ndarray) and array.ndim == 1 and array.size and _is_packed(array[0]):
        return np.array([unpack(row) for row in array])
    return array


def _is_packed(value: Any) -> bool:
    return isinstance(value, str | bytes) and value[: len(_PACKED)] in (_PACKED, _PACKED.encode())


def _states(batch: Any) -> list[str]:
    return [name for name in batch if name.startswith("state_in")]


def _row_counts(column: Any) -> set[int]:
    arrays = (describe(leaf) for _, leaf in containers.leaves(column))
    return {array.shape[0] or 0 for array in arrays if array is not None and array.shape}


def _length(columns: dict[str, Any]) -> int | None:
    counts = (_row_counts(column) for name, column in columns.items() if not name.startswith("state_"))
    return next((count for found in counts for count in found), None)


def _is_ordered(batch: Any, unit: str) -> bool:
    """Whether the rows are consecutive steps. A batch without RLlib's counters may be in any order."""
    steps = describe(dict.get(batch, "t"))
    if steps is not None and not steps.hidden and steps.shape == (batch.count,) and "int" in steps.dtype:
        return batch.count > 1 and bool((np.diff(steps.numpy()) == 1).mean() > 0.5)
    return batch.count == 1 or "eps_id" in batch or unit in ("sequences", "episodes")


def _rebuilt(batch: Any, parts: list[Part], rows: list[list[Any]]) -> Any:
    """`batch` with the adapted columns, or `batch` itself if there are none."""
    new = {
        part.policy: (part.rows[0], row[0])
        for part, row in zip(parts, rows, strict=True)
        if not unchanged(part, row)
    }
    if not new:
        return batch
    if not hasattr(batch, "policy_batches"):
        return _with_columns(batch, *new[DEFAULT])
    batches = {
        policy: _with_columns(one, *new[str(policy)]) if str(policy) in new else one
        for policy, one in batch.policy_batches.items()
    }
    return type(batch)(batches, batch.count)


def _with_columns(batch: Any, old: dict[str, Any], new: dict[str, Any]) -> Any:
    result = type(batch)(
        {name: new.get(name, column) for name, column in dict.items(batch) if name in new or name not in old},
        _time_major=batch.time_major,
        _max_seq_len=batch.max_seq_len,
        _zero_padded=batch.zero_padded,
        _is_training=batch._is_training,
        _num_grad_updates=batch.num_grad_updates,
    )
    result.set_get_interceptor(batch.get_interceptor)
    return result
