"""The methods of a Tianshou buffer that carry data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.adapting import ADAPTERS
from specguard.arrays import containers
from specguard.checking import Layout, Leading, Order
from specguard.expecting import learning
from specguard.expecting.unlisted import find_nan
from specguard.guarding import Call, Guard, Interceptor, intercepts
from specguard.guarding.attachment import attached
from specguard.guarding.buffer_rules import capacity, priorities
from specguard.libraries._classes import is_a
from specguard.libraries._owners import instances, is_time_to_search
from specguard.libraries._spaces import is_wrapped_in
from specguard.libraries.custom.priorities import as_in_library
from specguard.libraries.tianshou import records, saved
from specguard.libraries.tianshou.view import ADDED, View
from specguard.report import OK, Report

#: The most rows in one record of `contents`.
_CHUNK = 1024


class Buffer(Interceptor):
    attributes = ("_meta", "last_index", "_save_obs_next", "_save_only_last_obs", "stack_num")
    optional = ("hasnull", "isnull", "set_array_at_key", "update_weight")
    empties = ("reset",)
    loaders = ("load_hdf5", "from_data")

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._layouts: dict[Any, Layout] = {}
        #: What the buffer's collectors have been seen to do.
        self.collected = View()
        self._misfits = 0
        #: Whether the spec was learned from steps that were loaded. It then serves only until a step is added.
        self._from_storage = False

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("it reads each step together with its neighbours, so a gap would mislead it")
        own = vars(buffer)  # an attribute that is not there would be looked up among the stored fields
        self._streams: int | None = own.get("cached_buffer_num", own.get("buffer_num"))
        self.watch_samples(buffer, len)
        if _stored_view(buffer).relabels:
            self.guard.sample_rules.cannot_trace("its samples have relabelled goals")
        elif buffer.stack_num > 1 or buffer._save_only_last_obs:
            self.guard.sample_rules.cannot_trace("its samples are frame stacks")

    @intercepts
    def add(self, buffer: Any, call: Call, batch: Any, buffer_ids: Any = None) -> Any:
        if containers.kind(batch) != "batch":
            return call()  # to raise its own error
        self._learn_anew()
        ids = None if buffer_ids is None else [int(number) for number in buffer_ids]
        streams = None if ids is None or self._streams is None else tuple(i % self._streams for i in ids)
        rows = self._streams if ids is None else len(ids) if self._streams else 1
        ordered = streams is None or len(set(streams)) == rows
        if not ordered:  # several steps of one env
            self.guard.forget()
        record, kind = records.of_batch(batch, self.guard.spec), type(batch)
        if rows == 1 and self.guard.is_learned:
            records.squeeze_flags(record, self.guard.spec)
        collected = "policy" in record  # a collector always passes it
        layout = self._add_layout(buffer, rows, ordered, collected)
        if collected and self.guard.spec is not None and not self.guard.accepts(record, layout, values=True):
            self._look_for_collectors(buffer)
            layout = self._add_layout(buffer, rows, ordered, collected)

        def read(buffer: Any, call: Call, batch: Any, new_ids: Any) -> Any:
            same_ids = (new_ids.tolist() if type(new_ids) is np.ndarray else new_ids) == ids
            alike = type(batch) is kind and same_ids is True and ("policy" in batch.__dict__) is collected
            has_policy = alike and collected and getattr(batch.__dict__["policy"], "__dict__", True)
            if not alike or (has_policy and self._nan_in_policy(batch) is not OK):
                return None
            return records.of_batch(batch, self.guard.spec)

        def write(new: dict[str, Any]) -> Any:
            return call() if new is record else call.using(batch=kind(new))

        if ordered:
            self.expect(call, layout, read, streams)
        self.guard.apply_policy(self._nan_in_policy(batch), record, layout)
        return self.guard.insert(record, layout, write, ADAPTERS, streams=streams)

    def _nan_in_policy(self, batch: Any) -> Report:
        """`policy` changes its keys from step to step, so no spec is learned of it. It is stored all the same."""
        policy, settings = batch.__dict__.get("policy"), self.guard.settings
        if (
            not getattr(policy, "__dict__", True)
            or policy is None
            or settings.spec is not None
            or not settings.values
        ):
            return OK
        report = find_nan({"policy": policy}, None)
        return OK if report.ok and not report.unchecked else report

    def _add_layout(self, buffer: Any, rows: int | None, ordered: bool, collected: bool) -> Layout:
        guessed = self.guard.settings.spec is None
        view = self.collected._replace(
            raw_actions=collected, keeps_next=buffer._save_obs_next, guessed=guessed
        )
        ignore = ADDED if view.keeps_next or guessed else ADDED | {("obs_next",)}
        return Layout(() if rows is None else (rows,), view, Order.live(ordered), ignore=ignore)

    @intercepts
    def update(self, target: Any, call: Call, buffer: Any) -> Any:
        self._learn_anew()
        unknown_frames = self.guard.spec is None and target._save_only_last_obs
        if self._streams or not is_a(buffer, "ReplayBuffer") or not len(buffer):
            return call()
        if target.maxsize:  # a cached buffer may have a main one of no size, on purpose
            capacity.check(self.guard, len(buffer), target.maxsize, "ReplayBuffer(size={})")
        if unknown_frames:
            self.guard.sample_rules.missed()
            return call()
        record = records.of_batch(buffer._meta[_filled(buffer)], self.guard.spec)
        layout = Layout(("rows",), _stored_view(target)._replace(stored=False), ignore=ADDED)
        self.guard.forget()
        return self.guard.insert(
            record, layout, lambda new: call() if new is record else call.using(buffer=_holding(new))
        )

    @intercepts
    def update_weight(self, buffer: Any, call: Call, index: Any, new_weight: Any) -> Any:
        """Tianshou takes the absolute value."""
        harms = as_in_library(buffer, call, "new_weight", priorities.of_errors)
        return priorities.checked(self.guard, "new_weight", new_weight, call, harms)

    @intercepts
    def set_array_at_key(self, buffer: Any, call: Call, seq: Any, key: str, index: Any = None) -> Any:
        self._learn_from_storage(buffer)
        if key in ("obs", "act", "obs_next"):
            self.guard.sample_rules.missed()
        if self.guard.spec is None:
            self.guard.policy.note_unchecked("no spec was given, and one field is too little to learn from")
            return call()
        stored = vars(buffer._meta).get(key)
        rows = records.as_array(seq, stored)
        if index is None:  # it has a row for each slot, filled or not
            leading: Leading = ("rows",)
            rows = rows[_filled(buffer)] if len(rows) == buffer.maxsize else rows
        else:
            shape = stored.shape if hasattr(stored, "dtype") else (buffer.maxsize,)
            leading = np.broadcast_to(False, shape[:1])[index].shape
            if getattr(rows, "ndim", None) == 0:  # one number for every element
                rows = np.broadcast_to(rows, (*leading, *shape[1:]))
        layout = Layout(leading, self._view(buffer), ignore=ADDED, partial=True)
        self.guard.check({key: records.as_reward(rows) if key == "rew" else rows}, layout)
        return call()

    @intercepts
    def sample(self, buffer: Any, call: Call) -> Any:
        result = call()
        batch = self._check_batch(buffer, result[0], ("batch",))
        return result if batch is result[0] else (batch, *result[1:])

    @intercepts
    def on_getitem(self, buffer: Any, call: Call, index: Any) -> Any:
        rank = 1 if isinstance(index, slice) else np.ndim(index)
        return self._check_batch(buffer, call(), ("batch", "steps", *(None,) * rank)[:rank])

    @intercepts
    def hasnull(self, buffer: Any, call: Call) -> Any:
        """These index the buffer themselves, and hand on none of its data."""
        return call()

    isnull = sample_indices = hasnull

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        view = _stored_view(buffer)
        # Until it is saved or added to, a hindsight buffer holds the goals that its last sample wrote into it.
        layout = Layout(("time",), view, Order.stored(not view.relabels), ignore=ADDED)
        for run in saved.filled_rows(vars(buffer)):
            for start in range(run.start, run.stop, _CHUNK):
                record = records.of_batch(
                    buffer._meta[np.arange(start, min(start + _CHUNK, run.stop))], self.guard.spec
                )
                yield record, layout._replace(follows=run.follows or start > run.start)

    def _learn_from_storage(self, buffer: Any) -> None:
        """A buffer that was loaded or unpickled is sampled without a single insert."""
        if self.guard.spec is not None or not len(buffer):
            return
        record = records.of_batch(buffer._meta[_filled(buffer)[:1]], self.guard.spec)
        try:
            spec, opaque = learning.learn(record, Layout(("rows",), ignore=ADDED))
        except ValueError:  # it holds nothing that a field can describe
            return
        self.guard.use(spec, "the first stored step", opaque)
        self._from_storage, self._layouts = True, {}

    def _learn_anew(self) -> None:
        if self._from_storage:
            self.guard.expectation, self._from_storage, self._layouts = None, False, {}

    def _view(self, buffer: Any) -> View:
        view = _stored_view(buffer)
        return view._replace(last_frame=False) if self._from_storage else view

    def _look_for_collectors(self, buffer: Any) -> None:
        from tianshou.data import collector

        self._misfits += 1
        kind = getattr(collector, "BaseCollector", collector.Collector)
        for owner in instances(kind) if is_time_to_search(self._misfits) else ():
            if vars(owner).get("buffer") is buffer:
                normalised = self.collected.normalised or is_wrapped_in(owner.env, "VectorEnvNormObs", "venv")
                float_actions = self.collected.float_actions or is_a(owner, "AsyncCollector")
                self.collected, self._layouts = View(normalised=normalised, float_actions=float_actions), {}

    def _check_batch(self, buffer: Any, batch: Any, leading: Leading) -> Any:
        self._learn_from_storage(buffer)
        rewards = vars(buffer._meta).get("rew")
        one_agent = type(rewards) is np.ndarray and rewards.ndim == 1 and rewards.base is not None
        key = (leading, buffer.stack_num, one_agent)
        if key not in self._layouts:
            view = self._view(buffer)._replace(stack=buffer.stack_num, one_agent=one_agent)
            self._layouts[key] = Layout(leading, view, ignore=ADDED)
        record = records.of_batch(batch, self.guard.spec)
        new = self.guard.sample(record, self._layouts[key])
        if new is record:
            return batch
        return containers.replace(batch, {(k,): value for k, value in new.items() if value is not record[k]})


def _stored_view(buffer: Any) -> View:
    relabels = is_a(buffer, "HERReplayBuffer", "HERReplayBufferManager")
    view = saved.stored_view(vars(buffer), getattr(attached(buffer), "collected", View()))
    return view._replace(stored=True, relabels=relabels)


def _filled(buffer: Any) -> Any:
    """The stored steps' indices, oldest first. `sample_indices` leaves some out, and HER's changes data."""
    runs = saved.filled_rows(vars(buffer))
    return np.array([row for run in runs for row in range(run.start, run.stop)], int)


def _holding(steps: dict[str, Any]) -> Any:
    from tianshou.data import Batch, ReplayBuffer

    batch = Batch(steps)
    buffer = ReplayBuffer(len(batch))
    buffer._meta, buffer._size = batch, len(batch)
    return buffer
