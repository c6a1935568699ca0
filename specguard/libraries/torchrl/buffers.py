"""The methods through which data enters and leaves a TorchRL buffer."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from specguard.arrays import containers, sketch
from specguard.checking import Leading, hints
from specguard.guarding import Guard, Interceptor, Port, intercepts, learning
from specguard.libraries._classes import is_a
from specguard.libraries.custom.steps import as_record
from specguard.libraries.torchrl import axes, records, storages, transforms, views
from specguard.report import Report, Violation
from specguard.spec import Field, Spec
from specguard.spec.editing import unbounded

_Write = Callable[[Any], Any]


class TorchRLBuffer(Interceptor):
    """`write_all`, `load` and iteration need no door: they call `[i] =`, `loads` and `sample`."""

    targets = ("torchrl.ReplayBuffer",)

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._parts: tuple[int, int] | None = None

    def setup(self, buffer: Any) -> None:
        # A buffer with a delayed start builds its parts at first use, perhaps in another process.
        if buffer.initialized:
            self._storage(buffer)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        return self._stored(storages.held(buffer.storage)) if buffer.initialized else iter(())

    # New steps.

    @intercepts
    def add(self, buffer: Any, call: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        def add(item: Any, write: _Write) -> Any:
            leading = axes.of_add(buffer, item, self.guard.settings.spec is not None)
            splits = not leading and not axes.reads_sequences(buffer)
            ordered = "time" not in leading or axes.continues(item, leading)
            return self._insert(buffer, item, self._port(buffer, leading, ordered, splits=splits), write)

        return self._inverted(buffer, "add", data, add, lambda item: call(item, *args, **kwargs))

    @intercepts
    def extend(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        key = next((name for name in ("data", "tensordicts") if name in kwargs), None)
        if not args and key is None:
            return call(**kwargs)  # to raise its own TypeError
        data, rest = (args[0], args[1:]) if args else (kwargs.pop(str(key)), ())

        def extend(rows: Any, write: _Write) -> Any:
            listed = _is_listed(buffer, rows)
            leading = axes.of_extend(buffer, rows, listed)
            port = self._port(buffer, leading, axes.continues(rows, leading))
            if not _is_placeholder(buffer, rows):
                return self._insert(buffer, rows, port, write, listed)
            if self.guard.spec is None:
                return write(rows)
            # Its zeros mean nothing and it may lack the policy's keys, but it sets the storage's dtypes.
            return self._insert(buffer, rows, port._replace(view=unbounded, partial=True), write)

        return self._inverted(buffer, "extend", data, extend, lambda rows: call(rows, *rest, **kwargs))

    @intercepts
    def empty(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)

    # Changes to stored steps.

    @intercepts
    def on_setitem(self, buffer: Any, call: Any, index: Any, value: Any) -> Any:
        if path := records.path_of(index):
            return self._set_key(
                buffer, path, value, slice(None), buffer.dim_extend, lambda x: call(index, x)
            )
        if _is_multi_axis(index):  # this one goes past the transforms
            return self._set_rows(buffer, index, value, lambda rows: call(index, rows))

        def set_rows(rows: Any, write: _Write) -> Any:
            return self._set_rows(buffer, index, rows, write)

        return self._inverted(buffer, "__setitem__", value, set_rows, lambda rows: call(index, rows))

    @intercepts
    def set_(self, buffer: Any, call: Any, key: Any, value: Any) -> Any:
        self._set_key(buffer, records.path_of(key), value, slice(None), 0, lambda x: call(key, x))
        return buffer

    @intercepts
    def set_at_(self, buffer: Any, call: Any, key: Any, value: Any, index: Any) -> Any:
        self._set_key(buffer, records.path_of(key), value, index, 0, lambda x: call(key, x, index))
        return buffer

    @intercepts
    def update_(self, buffer: Any, call: Any, input_dict_or_td: Any, *args: Any, **kwargs: Any) -> Any:
        from tensordict import TensorDict

        data, keys = input_dict_or_td, kwargs.get("keys_to_update")
        record = data if records.is_tensordict(data) else TensorDict.from_dict(data)
        if keys is not None:
            record = record.select(*keys, strict=False)
        self._storage(buffer)
        # Keys that the storage does not have are passed over by TorchRL too.
        port = self._patch_port(buffer, axes.of_index(buffer, slice(None)))._replace(view=views.with_extras)
        self._insert(buffer, record, port, lambda new: call(data if new is record else new, *args, **kwargs))
        return buffer

    @intercepts
    def loads(self, buffer: Any, call: Any, path: Any) -> Any:
        saved = storages.in_folder(self._storage(buffer), Path(path).absolute() / "storage")
        return self._load(buffer, saved, lambda: call(path))

    @intercepts
    def load_state_dict(self, buffer: Any, call: Any, state_dict: Any) -> Any:
        saved = storages.in_state_dict(self._storage(buffer), state_dict["_storage"])
        return self._load(buffer, saved, lambda: call(state_dict))

    # The ways out.

    @intercepts
    def sample(self, buffer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        if kwargs.get("return_info", args[1] if len(args) > 1 else False):
            return self._sampled(buffer, result[0], False), result[1]
        return self._sampled(buffer, result, False)

    @intercepts
    def on_getitem(self, buffer: Any, call: Any, index: Any) -> Any:
        result, path = call(index), records.path_of(index)
        if not path:
            return self._sampled(buffer, result, axes.is_single(index))
        if isinstance(result, list | str):  # an entry that is no tensor, which comes without its batch axes
            return result
        leading = axes.named(len(storages.item_shape(self._storage(buffer)) or ()) + 1)
        return containers.get(self._sampled(buffer, records.under(path, result), False, leading), path)

    # The inside.

    @property
    def _root(self) -> Field | None:
        return None if self.guard.spec is None else self.guard.spec._sized

    def _storage(self, buffer: Any) -> Any:
        """The buffer's storage. It and the sampler can be replaced at any time, and are then read anew."""
        storage, guard = buffer.storage, self.guard
        parts = (id(storage), id(buffer.sampler))
        if parts != self._parts:
            if storage.ndim > 1 or axes.reads_sequences(buffer):
                guard.refuse_drop("its rows are consecutive steps, and a dropped insert would leave a gap")
            if storages.is_list(storage):
                guard.may_keep_references(buffer)
            self._take_layout(storage)
            self._parts = parts
        elif guard.spec is None:  # a load, or another process, may have filled it since
            self._take_layout(storage)
        return storage

    def _take_layout(self, storage: Any) -> None:
        guard = self.guard
        if not storages.is_laid_out(storage) or guard.learned is not None:
            return
        row, rank = storages.one_row(storage)
        try:
            spec, opaque = learning.learn(
                as_record(row, self._root)[0], Port(axes.named(rank), ignore=views.ADDED)
            )
        except ValueError:  # it holds nothing that a field can describe
            return
        # A tensor storage takes on new keys.
        layout = Spec(views.with_extras(spec.root))
        if guard.settings.spec is None and is_a(storage, "LazyTensorStorage"):
            guard.use(layout, "the first insert", opaque)
        else:
            guard.declare(layout, "the storage")

    def _port(self, buffer: Any, leading: Leading, ordered: bool, splits: bool = False) -> Port:
        # What an inverse transform stores, such as n-step returns, need not follow on.
        ordered = ordered and not transforms.changes_inserts(buffer.transform)
        flexible = storages.is_list(buffer.storage)
        return Port(leading, ignore=views.ADDED, ordered=ordered, splits=splits, flexible=flexible)

    def _patch_port(self, buffer: Any, leading: Leading, partial: bool = True) -> Port:
        """Stored steps may gain keys that the first insert did not have, such as advantages."""
        view = views.with_extras if self.guard.settings.spec is None else None
        return self._port(buffer, leading, ordered=False)._replace(view=view, partial=partial)

    def _inverted(
        self, buffer: Any, method: str, data: Any, insert: Callable[[Any, _Write], Any], write: _Write
    ) -> Any:
        """`insert` of what will be stored, which is what the spec describes."""
        self._storage(buffer)
        if not transforms.changes_inserts(buffer.transform):
            return write(data) if data is None else insert(data, write)
        data = transforms.inverted(buffer, data, method)
        if data is None:
            return _no_rows(buffer)
        with transforms.already_inverted(buffer.transform):
            return insert(data, write)

    def _insert(self, buffer: Any, data: Any, port: Port, write: _Write, listed: bool = False) -> Any:
        guard, root = self.guard, self._root
        if listed and records.is_one_step(data, root, stacked=not port.flexible):
            return self._one_step(buffer, data, port, write)
        steps, leading, closed = records.opened(data, port.leading, root, listed)
        if leading == port.leading:
            return guard.insert(
                steps[0], port, lambda new: write(closed([new])), dropped=lambda: _no_rows(buffer)
            )
        # The members of a list or a stack follow each other if they are single steps along time, or runs.
        ordered = port.ordered and (port.leading == ("time",) or "time" in leading)
        result = guard.insert_steps(
            steps, port._replace(leading=leading, ordered=ordered), lambda new: write(closed(new))
        )
        return _no_rows(buffer) if result is None else result

    def _one_step(self, buffer: Any, fields: Any, port: Port, write: _Write) -> Any:
        """The fields of one step, where a list of steps belongs. TorchRL would store each field as a step."""
        record, back = as_record(fields, self._root)

        def write_step(new: Any) -> Any:
            return write(fields if new is record else [tuple(field[0] for field in back(new))])

        if self.guard.spec is not None:
            return self.guard.insert(record, port, write_step, dropped=lambda: _no_rows(buffer))
        hint, problem = hints.batch_axis(port.leading, ()), "a leading axis missing"
        fault = Violation("batch_axis", (), "a list of like steps", sketch(fields), hint, None, problem)
        return write(fields) if self.guard.judge(Report((fault,)), record, port) else _no_rows(buffer)

    def _set_rows(self, buffer: Any, index: Any, rows: Any, write: _Write) -> None:
        storage = self._storage(buffer)
        listed = not axes.is_single(index) and _is_listed(buffer, rows)
        if storages.item_shape(storage) is not None:
            leading = axes.of_index(buffer, index, buffer.dim_extend, whole=not _is_multi_axis(index))
        elif axes.is_single(index):
            leading = axes.of_add(buffer, rows, self.guard.settings.spec is not None)
        else:
            leading = axes.of_extend(buffer, rows, listed)
        # A TensorDict with only some keys leaves the others of the same step in place.
        partial = storages.is_laid_out(storage) and records.is_tensordict(rows)
        self._insert(buffer, rows, self._patch_port(buffer, leading, partial), write, listed)

    def _set_key(
        self, buffer: Any, path: tuple[str, ...], value: Any, index: Any, along: int, write: _Write
    ) -> None:
        self._storage(buffer)
        if self.guard.spec is None:  # one field is too little to learn from
            write(value)
            return
        port = self._patch_port(buffer, axes.of_index(buffer, index, along))
        if isinstance(value, numbers.Number | str):
            port = port._replace(leading=(), view=views.as_fill)
        self.guard.insert(records.under(path, value), port, lambda new: write(containers.get(new, path)))

    def _load(self, buffer: Any, saved: Iterator[storages.Part], load: Callable[[], Any]) -> Any:
        guard = self.guard
        for record, port in self._stored(saved) if guard.spec is not None else ():
            if not guard.verify(record, self._patch_port(buffer, port.leading, partial=False)):
                return None
        guard.forget()
        return load()

    def _stored(self, parts: Iterator[storages.Part]) -> Iterator[tuple[Any, Port]]:
        for data, rank in parts:
            steps, leading, _ = records.opened(data, axes.named(rank), self._root)
            yield from ((step, Port(leading, ignore=views.ADDED, ordered=False)) for step in steps)

    def _sampled(self, buffer: Any, data: Any, single: bool, of_key: Leading | None = None) -> Any:
        """`of_key` gives the leading axes of a record that holds one key of every stored step."""
        storage, guard, root = self._storage(buffer), self.guard, self._root
        if root is not None and transforms.changes_samples(buffer):
            listed = type(data) is list and storages.is_list(storage) and not single
            leading = axes.named(1 if listed else len(records.first_shape(data)))
            for number, step in enumerate(records.opened(data, leading, root, listed).records):
                record, port = views.converted(step, root)
                if number:  # the call is counted once
                    guard.verify(record, port, "sample")
                else:
                    guard.sample(record, port)
            return data
        steps, leading, closed = records.opened(data, of_key or axes.of_sample(buffer, data, single), root)
        port = Port(leading, views.with_extras, partial=bool(of_key), flexible=storages.is_list(storage))
        return closed(guard.sample_steps(steps, port))


class Delegating(Interceptor):
    """Subclasses of `ReplayBuffer` that hand their data on to other buffers."""

    targets = ("torchrl.ReplayBufferEnsemble", "torchrl.RayReplayBuffer")
    automatic = False

    def setup(self, buffer: Any) -> None:
        raise TypeError(
            f"{self.guard.policy.subject} holds no steps itself. Guard the buffers that it is made of."
        )


def _is_multi_axis(index: Any) -> bool:
    return isinstance(index, tuple) and len(index) > 1


def _is_listed(buffer: Any, rows: Any) -> bool:
    """A tensor storage takes a tuple for a pytree of batches, and a list storage for its steps."""
    return type(rows) is list or (type(rows) is tuple and storages.is_list(buffer.storage))


def _is_placeholder(buffer: Any, rows: Any) -> bool:
    """Whether a multiprocess collector is laying out the storage with zeros, which it then removes."""
    if storages.item_shape(buffer.storage) is not None or not axes.is_collected(rows):
        return False
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_check_replay_buffer_init":
        frame = frame.f_back
    return frame is not None


def _no_rows(buffer: Any) -> Any:
    """What TorchRL returns for an insert that stored nothing."""
    import torch

    return torch.zeros((0, buffer.storage.ndim), dtype=torch.long)
