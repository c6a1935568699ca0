"""Tianshou's replay buffers: single, vector, prioritised, cached and HER."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.guarding import Guard, Integration, Port, door
from specguard.integrations._spaces import (
    FLAG,
    also,
    as_float64,
    is_a,
    is_float,
    widened,
    without_goal_bounds,
)
from specguard.spec import Field
from specguard.spec.editing import changed, map_arrays, unbounded, without_leading

_OBSERVATIONS = ("obs", "obs_next")
_FLAGS = ("terminated", "truncated", "done")
_STACKED = (*_OBSERVATIONS, "info", "policy")
#: All that a vector buffer keeps of a step.
_RESERVED = (*_STACKED, *_FLAGS, "act", "rew")
_ADDED = frozenset({("done",), ("info",), ("info", "env_id"), ("policy",)})
_FLOAT64 = np.dtype("float64")
#: The most rows in one record of `contents`.
_CHUNK = 1024


class _View(NamedTuple):
    """The spec as one method of one buffer sees it. Equal views share a checker."""

    #: Whether actions may be a policy's own output, which the collector stores before it is bounded or scaled.
    raw_actions: bool = True
    #: Whether the buffer keeps `obs_next`.
    keeps_next: bool = True
    #: Whether the data has been in the buffer, and what the buffer did to it.
    stored: bool = False
    last_frame: bool = False
    stack: int = 1
    vector: bool = False
    relabels: bool = False

    def __call__(self, root: Field) -> Field:
        if root.fields is None:
            return root
        own = {name: f for name, f in root.fields.items() if name in _RESERVED or not self.vector}
        fields = {name: self._field(name, field) for name, field in own.items()}
        # Samples bring weights along, and whatever hooks have set.
        return changed(root, fields=fields, extra="allow" if self.stored else root.extra)

    def _field(self, name: str, field: Field) -> Field:
        if name == "rew":
            return as_float64(field)
        if name == "act":
            return map_arrays(field, self._action)
        if name in _FLAGS and field.dtype:
            return changed(FLAG, shape=field.shape, optional=field.optional)
        if name in _OBSERVATIONS:
            field = without_goal_bounds(field) if self.relabels else field
            if self.last_frame:
                field = map_arrays(field, lambda array: without_leading(array, min(len(array.shape), 1)))
            if name == "obs_next" and not self.keeps_next:
                field = changed(field, optional=True)
        if name in _STACKED and self.stack > 1:
            field = map_arrays(field, lambda array: changed(array, shape=(self.stack, *array.shape)))
        return field

    def _action(self, array: Field) -> Field:
        if not is_float(array):
            return array
        # Exploration noise is float64.
        return also(unbounded(array), "float32", "float64") if self.raw_actions else widened(array, -1, 1)


class Buffer(Integration):
    targets = ("tianshou.ReplayBuffer",)
    loaders = ("load_hdf5", "from_data")

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._ports: dict[Any, Port] = {}

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("it reads each step together with its neighbours, so a gap would mislead it")
        own = vars(buffer)  # an attribute that is not there would be looked up among the stored fields
        self._streams: int | None = own.get("cached_buffer_num", own.get("buffer_num"))

    @door
    def add(self, buffer: Any, call: Any, /, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if containers.kind(batch) != "batch":
            return call(batch, *args, **kwargs)  # to raise its own error
        ids = args[0] if args else kwargs.get("buffer_ids")
        streams = None if ids is None or self._streams is None else [int(i) % self._streams for i in ids]
        rows = self._streams if ids is None else len(ids) if self._streams else 1
        ordered = streams is None or len(set(streams)) == rows
        if not ordered:  # several steps of one env
            self.guard.forget()
        record = self._record(batch)
        key = (rows, ordered, "policy" in record)  # the collector always passes `policy`
        port = self._ports.get(key)
        if port is None:
            view = _View(raw_actions=key[2], keeps_next=buffer._save_obs_next)
            ignore = (
                _ADDED if view.keeps_next or self.guard.settings.spec is None else _ADDED | {("obs_next",)}
            )
            port = Port(() if rows is None else (rows,), view, ignore, ordered=ordered, splits=rows is None)
            self._ports[key] = port

        def write(new: Any) -> Any:
            return call(batch if new is record else type(batch)(new), *args, **kwargs)

        return self.guard.insert(record, port, write, streams)

    @door
    def update(self, target: Any, call: Any, /, buffer: Any) -> Any:
        unknown_frames = self.guard.spec is None and target._save_only_last_obs
        if self._streams or unknown_frames or not is_a(buffer, "ReplayBuffer") or not len(buffer):
            return call(buffer)
        record = self._record(buffer._meta[_filled(buffer)])
        view = _stored_view(target)._replace(stored=False)

        def write(new: Any) -> Any:
            return call(buffer if new is record else _holding(new))

        self.guard.forget()
        return self.guard.insert(record, Port(("rows",), view, _ADDED, ordered=False), write)

    @door
    def set_array_at_key(
        self, buffer: Any, call: Any, /, seq: Any, key: str, *args: Any, **kwargs: Any
    ) -> Any:
        index, spec = args[0] if args else kwargs.get("index"), self.guard.spec
        if spec is not None and key in spec.fields and isinstance(seq, np.ndarray):
            # Without an index it has a row for each slot, filled or not.
            rows = seq[_filled(buffer)] if index is None and len(seq) == buffer.maxsize else seq
            port = Port(("rows",), _stored_view(buffer), _ADDED, partial=True)
            self.guard.verify({key: _as_reward(rows) if key == "rew" else rows}, port)
        return call(seq, key, *args, **kwargs)

    @door
    def sample(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        batch = self._checked(buffer, result[0], ("batch",))
        return result if batch is result[0] else (batch, *result[1:])

    @door
    def on_getitem(self, buffer: Any, call: Any, /, index: Any) -> Any:
        batch = call(index)
        rank = 1 if isinstance(index, slice) else np.ndim(index)
        return self._checked(buffer, batch, ("batch", "steps", *(None,) * rank)[:rank])

    @door
    def reset(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)

    @door
    def hasnull(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """These index the buffer themselves, and hand on none of its data."""
        return call(*args, **kwargs)

    isnull = sample_indices = hasnull

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        rows, port = _filled(buffer), Port(("rows",), _stored_view(buffer), _ADDED)
        for start in range(0, len(rows), _CHUNK):
            yield self._record(buffer._meta[rows[start : start + _CHUNK]]), port

    def _checked(self, buffer: Any, batch: Any, leading: Leading) -> Any:
        key = (leading, buffer.stack_num)
        port = self._ports.get(key)
        if port is None:
            port = self._ports[key] = Port(leading, _stored_view(buffer)._replace(stack=key[1]), _ADDED)
        record = self._record(batch)
        new = self.guard.sample(record, port)
        if new is record:
            return batch
        return containers.replace(batch, {(k,): value for k, value in new.items() if value is not record[k]})

    def _record(self, batch: Any) -> dict[str, Any]:
        record, spec = dict(vars(batch)), self.guard.spec
        if "rew" in record:
            record["rew"] = _as_reward(record["rew"])
        if containers.keyed(record.get("obs_next")) == {}:  # what a sample has for a key that was never given
            del record["obs_next"]
        obs = record.get("obs")
        if type(obs) is np.ndarray and obs.shape == (2,) and type(obs[1]) is dict:
            record["obs"] = tuple(obs)  # what Batch makes of the (obs, info) that reset returns
        if "done" not in record and spec is not None and "done" in spec.fields:
            flags = [record.get("terminated"), record.get("truncated")]
            alike = all(type(flag) is np.ndarray for flag in flags) and flags[0].shape == flags[1].shape
            record["done"] = np.logical_or(*flags) if alike else flags[0]
        return record


def _as_reward(reward: Any) -> Any:
    """The buffer stores rewards as float64, whatever they come as."""
    if type(reward) is np.ndarray and reward.dtype is not _FLOAT64 and reward.dtype.kind in "fiub":
        return reward.astype(_FLOAT64)
    return reward


def _stored_view(buffer: Any) -> _View:
    return _View(
        keeps_next=buffer._save_obs_next,
        stored=True,
        last_frame=buffer._save_only_last_obs,
        vector=is_a(buffer, "ReplayBufferManager"),
        relabels=is_a(buffer, "HERReplayBuffer") or is_a(buffer, "HERReplayBufferManager"),
    )


def _filled(buffer: Any) -> Any:
    """The indices of the stored steps, oldest first. `sample_indices` leaves some out, and HER's rewrites them."""
    if is_a(buffer, "ReplayBufferManager"):
        return np.concatenate(
            [_filled(part) + at for part, at in zip(buffer.buffers, buffer._offset, strict=True)]
        )
    return np.roll(np.arange(len(buffer)), -buffer._insertion_idx)


def _holding(steps: dict[str, Any]) -> Any:
    from tianshou.data import Batch, ReplayBuffer

    batch = Batch(steps)
    buffer = ReplayBuffer(len(batch))
    buffer._meta, buffer._size = batch, len(batch)
    return buffer
