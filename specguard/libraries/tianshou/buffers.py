"""The methods of a Tianshou buffer that carry data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.guarding import Guard, Interceptor, Port, intercepts
from specguard.guarding.attachment import attached
from specguard.libraries import _callers
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import (
    is_wrapped_in,
)
from specguard.libraries.tianshou.view import View

_ADDED = frozenset({("done",), ("info",), ("info", "env_id"), ("policy",)})
_FLOAT64 = np.dtype("float64")
#: The most rows in one record of `contents`.
_CHUNK = 1024


class Buffer(Interceptor):
    targets = ("tianshou.ReplayBuffer",)
    loaders = ("load_hdf5", "from_data")

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._ports: dict[Any, Port] = {}
        #: What the buffer's collectors have been seen to do.
        self.collected = View()

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("it reads each step together with its neighbours, so a gap would mislead it")
        own = vars(buffer)  # an attribute that is not there would be looked up among the stored fields
        self._streams: int | None = own.get("cached_buffer_num", own.get("buffer_num"))

    @intercepts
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
            if key[2]:
                self._meet_collector(buffer)
            view = replace(self.collected, raw_actions=key[2], keeps_next=buffer._save_obs_next)
            ignore = (
                _ADDED if view.keeps_next or self.guard.settings.spec is None else _ADDED | {("obs_next",)}
            )
            port = Port(() if rows is None else (rows,), view, ignore, ordered=ordered, splits=rows is None)
            self._ports[key] = port

        def write(new: Any) -> Any:
            return call(batch if new is record else type(batch)(new), *args, **kwargs)

        return self.guard.insert(record, port, write, streams)

    @intercepts
    def update(self, target: Any, call: Any, /, buffer: Any) -> Any:
        unknown_frames = self.guard.spec is None and target._save_only_last_obs
        if self._streams or unknown_frames or not is_a(buffer, "ReplayBuffer") or not len(buffer):
            return call(buffer)
        record = self._record(buffer._meta[_filled(buffer)])
        view = replace(_stored_view(target), stored=False)

        def write(new: Any) -> Any:
            return call(buffer if new is record else _holding(new))

        self.guard.forget()
        return self.guard.insert(record, Port(("rows",), view, _ADDED, ordered=False), write)

    @intercepts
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

    @intercepts
    def sample(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        batch = self._checked(buffer, result[0], ("batch",))
        return result if batch is result[0] else (batch, *result[1:])

    @intercepts
    def on_getitem(self, buffer: Any, call: Any, /, index: Any) -> Any:
        batch = call(index)
        rank = 1 if isinstance(index, slice) else np.ndim(index)
        return self._checked(buffer, batch, ("batch", "steps", *(None,) * rank)[:rank])

    @intercepts
    def reset(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)

    @intercepts
    def hasnull(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """These index the buffer themselves, and hand on none of its data."""
        return call(*args, **kwargs)

    isnull = sample_indices = hasnull

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        rows, port = _filled(buffer), Port(("rows",), _stored_view(buffer), _ADDED)
        for start in range(0, len(rows), _CHUNK):
            yield self._record(buffer._meta[rows[start : start + _CHUNK]]), port

    def _meet_collector(self, buffer: Any) -> None:
        callers = (value for values in _callers.variables() for value in values)
        collector = next(
            (c for c in callers if is_a(c, "BaseCollector") and vars(c).get("buffer") is buffer), None
        )
        if collector is not None:
            known = self.collected
            self.collected = View(
                normalised=known.normalised or is_wrapped_in(collector.env, "VectorEnvNormObs", "venv"),
                float_actions=known.float_actions or is_a(collector, "AsyncCollector"),
            )
            if self.collected != known:
                self._ports = {}

    def _checked(self, buffer: Any, batch: Any, leading: Leading) -> Any:
        key = (leading, buffer.stack_num)
        port = self._ports.get(key)
        if port is None:
            port = self._ports[key] = Port(leading, replace(_stored_view(buffer), stack=key[1]), _ADDED)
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
            flags: list[Any] = [record.get("terminated"), record.get("truncated")]
            alike = all(type(flag) is np.ndarray for flag in flags) and flags[0].shape == flags[1].shape
            record["done"] = np.logical_or(*flags) if alike else flags[0]
        return record


def _as_reward(reward: Any) -> Any:
    """The buffer stores rewards as float64, whatever they come as."""
    if type(reward) is np.ndarray and reward.dtype is not _FLOAT64 and reward.dtype.kind in "fiub":
        return reward.astype(_FLOAT64)
    return reward


def _stored_view(buffer: Any) -> View:
    return replace(
        getattr(attached(buffer), "collected", View()),
        keeps_next=buffer._save_obs_next,
        stored=True,
        last_frame=buffer._save_only_last_obs,
        vector=is_a(buffer, "ReplayBufferManager"),
        relabels=is_a(buffer, "HERReplayBuffer") or is_a(buffer, "HERReplayBufferManager"),
    )


def _filled(buffer: Any) -> Any:
    """The stored steps' indices, oldest first. `sample_indices` leaves some out, and HER's changes data."""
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
