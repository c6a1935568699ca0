"""The methods through which data enters and leaves a TorchRL buffer."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from specguard.adapting import ADAPTERS
from specguard.arrays import containers, sketch
from specguard.checking import Form, Layout, Leading, Order, hints
from specguard.guarding import Call, Guard, Interceptor, intercepts
from specguard.guarding.buffer_rules import capacity, priorities, unwritten_rows
from specguard.guarding.guard import UNSPLIT
from specguard.libraries.custom.steps import as_record
from specguard.libraries.torchrl import (
    axes,
    ensembles,
    limits,
    records,
    samples,
    specs,
    storages,
    transforms,
    views,
)
from specguard.report import Report, Violation
from specguard.spec.editing import on_any_device, unbounded

_Write = Callable[[Any], Any]


class Buffer(Interceptor):
    """`write_all`, `load` and iteration need no intercept: they call `[i] =`, `loads` and `sample`."""

    attributes = ("storage", "sampler", "writer", "dim_extend")
    optional = ("set_", "set_at_", "update_", "update_if_present", "submit_update_if_present")
    empties = ("empty",)

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._parts: tuple[int, int] | None = None
        ensembles.watch()

    def setup(self, buffer: Any) -> None:
        self.watch_samples(buffer, lambda own: len(own.storage))
        if _is_started(buffer):
            self._storage(buffer)

    def emptied(self) -> None:
        super().emptied()
        self.shortcuts.clear()

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        if _is_started(buffer):
            yield from storages.contents(
                buffer.storage, getattr(buffer.writer, "_cursor", None), self.guard.spec
            )

    # New steps.

    @intercepts
    def add(self, buffer: Any, call: Call, data: Any) -> Any:
        def add(item: Any, write: _Write) -> Any:
            leading = axes.of_add(buffer, item, self.guard.settings.spec is not None)
            layout = self._layout(buffer, leading, "time" not in leading or axes.continues(item, leading))
            if not limits.priority_passes(self.guard, buffer, item):
                return _no_rows(buffer)
            self._expect_like(buffer, call, item, layout)
            return self._insert(buffer, item, layout, write, split=not axes.reads_sequences(buffer))

        return self._after_transforms(buffer, "add", data, add, lambda item: call.using(data=item))

    @intercepts
    def extend(self, buffer: Any, call: Call, data: Any) -> Any:
        def extend(rows: Any, write: _Write) -> Any:
            listed = _is_listed(buffer, rows)
            leading = axes.of_extend(buffer, rows, listed)
            layout = self._layout(buffer, leading, axes.continues(rows, leading))
            if not axes.is_placeholder(buffer, rows):
                updates = call.keywords.get("update_priority") is not False
                if updates and not limits.priority_passes(self.guard, buffer, rows):
                    return _no_rows(buffer)
                count, room = limits.rows_and_capacity(buffer, rows, listed)
                if not capacity.check(
                    self.guard, count, room, f"{type(buffer.storage).__name__}(max_size={{}})"
                ):
                    return _no_rows(buffer)
                if count <= room:
                    self._expect_like(buffer, call, rows, layout)
                return self._insert(buffer, rows, layout, write, listed)
            if self.guard.spec is None:
                return write(rows)
            # Its zeros mean nothing and it may lack the policy's keys, but it sets the storage's dtypes.
            return self._insert(buffer, rows, layout._replace(view=unbounded, partial=True), write)

        return self._after_transforms(buffer, "extend", data, extend, lambda rows: call.using(data=rows))

    # Changes to stored steps.

    @intercepts
    def update_priority(self, buffer: Any, call: Call, index: Any, priority: Any) -> Any:
        """`update_tensordict_priority` comes here too."""
        return priorities.checked(self.guard, "priority", priority, call, limits.harms(buffer, call))

    @intercepts
    def on_setitem(self, buffer: Any, call: Call, index: Any, value: Any) -> Any:
        def write(new: Any) -> Any:
            return call.using(value=new)

        if path := records.path_of(index):
            return self._set_key(buffer, path, value, slice(None), buffer.dim_extend, write)
        if _is_multi_axis(index):  # this one goes past the transforms
            return self._set_rows(buffer, index, value, write)
        set_rows = functools.partial(self._set_rows, buffer, index)
        return self._after_transforms(buffer, "__setitem__", value, set_rows, write)

    @intercepts
    def set_at_(self, buffer: Any, call: Call, key: Any, value: Any, index: Any = slice(None)) -> Any:
        self._set_key(buffer, records.path_of(key), value, index, 0, lambda new: call.using(value=new))
        return buffer

    set_ = set_at_

    @intercepts
    def update_(self, buffer: Any, call: Call, input_dict_or_td: Any) -> Any:
        from tensordict import TensorDict

        data, keys = input_dict_or_td, call.keywords.get("keys_to_update")
        record = data if records.is_tensordict(data) else TensorDict.from_dict(data)
        if keys is not None:
            record = record.select(*keys, strict=False)
        self._storage(buffer)
        # TorchRL, too, ignores keys that the storage does not have.
        layout = self._patch_layout(buffer, axes.of_index(buffer, slice(None)))._replace(
            view=views.with_extras
        )
        self._insert(
            buffer, record, layout, lambda new: call() if new is record else call.using(input_dict_or_td=new)
        )
        return buffer

    @intercepts
    def update_if_present(self, buffer: Any, call: Call) -> Any:
        """Its data is not checked, but samples can no longer be held against the inserts."""
        self.guard.sample_rules.missed()
        return self.with_checks(call)

    submit_update_if_present = update_if_present

    @intercepts
    def loads(self, buffer: Any, call: Call, path: Any) -> Any:
        folder = Path(path).absolute() / "storage"
        return self._load(buffer, storages.in_folder(self._storage(buffer), folder), call)

    @intercepts
    def load_state_dict(self, buffer: Any, call: Call, state_dict: Any) -> Any:
        return self._load(buffer, storages.in_state_dict(self._storage(buffer), state_dict["_storage"]), call)

    # The ways out.

    @intercepts
    def sample(self, buffer: Any, call: Call) -> Any:
        result = call()
        self._storage(buffer)
        # Subclasses differ in where they take `return_info`.
        if type(result) is tuple and (any(call.args[1:]) or call.keywords.get("return_info")):
            return samples.check(self.guard, buffer, result[0]), *result[1:]
        return samples.check(self.guard, buffer, result)

    @intercepts
    def on_getitem(self, buffer: Any, call: Call, index: Any) -> Any:
        result, path, storage = call(), records.path_of(index), self._storage(buffer)
        if not path:
            return samples.check(self.guard, buffer, result, axes.is_single(index))
        if isinstance(result, list | str):  # an entry that is no tensor, which comes without its batch axes
            return result
        leading = records.named_axes(len(storages.item_shape(storage) or ()) + 1)
        checked = samples.check(self.guard, buffer, records.under(path, result), of_key=leading)
        return containers.get(checked, path)

    def check_share(self, buffer: Any, data: Any, transform: Any) -> Any:
        """What an ensemble has drawn from this buffer's storage, put through `transform` and not yet collated."""
        self._storage(buffer)
        self.guard.method = "sample"
        return samples.check_uncollated(self.guard, buffer, data, transform)

    # The inside.

    def _storage(self, buffer: Any) -> Any:
        """The buffer's storage. It and the sampler can be replaced at any time, and are then read anew."""
        storage, guard = buffer.storage, self.guard
        parts = (id(storage), id(buffer.sampler))
        if parts != self._parts:
            if storage.ndim > 1 or axes.reads_sequences(buffer):
                guard.refuse_drop("its rows are consecutive steps, and a dropped insert would leave a gap")
            if storages.is_list(storage):
                guard.may_keep_references(buffer)
                guard.sample_rules.cannot_find_zeros(unwritten_rows.NO_SLOTS)
            specs.read(guard, storage)
            self._parts = parts
        elif guard.spec is None:  # a load, or another process, may have filled it since
            specs.read(guard, storage)
        return storage

    def _layout(self, buffer: Any, leading: Leading, ordered: bool) -> Layout:
        # What an inverse transform stores, such as n-step returns, need not follow on.
        ordered = ordered and not transforms.changes_inserts(buffer._transform)
        return Layout(
            leading,
            order=Order.live(ordered),
            ignore=views.ADDED,
            form=storages.form(buffer.storage),
            lists=storages.is_list(buffer.storage),
        )

    def _patch_layout(self, buffer: Any, leading: Leading, partial: bool = True) -> Layout:
        """Stored steps may gain keys that the first insert did not have, such as advantages."""
        view = views.with_extras if self.guard.settings.spec is None else None
        return self._layout(buffer, leading, ordered=False)._replace(view=view, partial=partial)

    def _expect_like(self, buffer: Any, call: Call, data: Any, layout: Layout) -> None:
        plain = type(data).__name__ == "TensorDict" or (type(data) is dict and call.name == "add")
        plain = plain and limits.priority_in(buffer, data) is None
        if plain and len(buffer.storage) and not transforms.changes_inserts(buffer._transform):
            usual = _circumstances(buffer, data)
            self.expect(call, layout, lambda own, _, new: new if _circumstances(own, new) == usual else None)

    def _after_transforms(
        self, buffer: Any, method: str, data: Any, insert: Callable[[Any, _Write], Any], write: _Write
    ) -> Any:
        """Apply the buffer's inverse transforms, then `insert`. The spec describes what is stored, after them."""
        self._storage(buffer)
        if not transforms.changes_inserts(buffer._transform):
            return write(data) if data is None else insert(data, write)
        data = transforms.inverted(buffer, data, method)
        if data is None:
            return _no_rows(buffer)
        with transforms.already_inverted(buffer._transform):
            return insert(data, write)

    def _insert(
        self, buffer: Any, data: Any, layout: Layout, write: _Write, listed: bool = False, split: bool = False
    ) -> Any:
        guard, dropped = self.guard, functools.partial(_no_rows, buffer)
        root = records.root_of(guard.spec)
        if listed and records.is_one_step(data, root, stacked=layout.form is Form.FIXED):
            return self._one_step(buffer, data, layout, write)
        steps, leading, repack = records.unpack(data, layout.leading, root, listed)
        if steps and guard.is_learned and layout.form is Form.FIXED:
            specs.admit_new_keys(guard, steps[0], layout._replace(leading=leading))
        if leading == layout.leading:
            adapters = ADAPTERS if split else UNSPLIT
            return guard.insert(steps[0], layout, lambda new: write(repack([new])), adapters, dropped=dropped)
        # The members of a list or a stack follow each other if they are single steps along time, or runs.
        follow = layout.leading == ("time",) or "time" in leading
        layout = layout._replace(leading=leading, order=layout.order if follow else Order.NONE)
        if not listed and data.stack_dim and not storages.is_laid_out(buffer.storage):
            layout = layout._replace(form=Form.RAGGED)  # the storage will be such a stack too
        return guard.insert_steps(steps, layout, lambda new: write(repack(new)), dropped)

    def _one_step(self, buffer: Any, fields: Any, layout: Layout, write: _Write) -> Any:
        """The fields of one step, where a list of steps belongs. TorchRL would store each field as a step."""
        record, back = as_record(fields, records.root_of(self.guard.spec))

        def write_step(new: Any) -> Any:
            return write(fields if new is record else [tuple(field[0] for field in back(new))])

        if self.guard.spec is not None:
            return self.guard.insert(record, layout, write_step, dropped=lambda: _no_rows(buffer))
        hint, problem = hints.batch_axis(layout.leading, ()), "a leading axis missing"
        fault = Violation("batch_axis", (), "a list of like steps", sketch(fields), hint, None, problem)
        passes = self.guard.apply_policy(Report((fault,)), record, layout)
        return write(fields) if passes else _no_rows(buffer)

    def _set_rows(self, buffer: Any, index: Any, rows: Any, write: _Write) -> None:
        self.guard.sample_rules.missed()
        storage = self._storage(buffer)
        listed = not axes.is_single(index) and _is_listed(buffer, rows)
        if storages.item_shape(storage) is not None:
            leading = axes.of_index(buffer, index, buffer.dim_extend, whole=not _is_multi_axis(index))
        elif axes.is_single(index):
            leading = axes.of_add(buffer, rows, self.guard.settings.spec is not None)
        else:
            leading = axes.of_extend(buffer, rows, listed)
        # With no spec, a TensorDict whose batch lacks the first axes is taken to be meant for each of them.
        batch = tuple(rows.batch_size) if records.is_tensordict(rows) else ()
        if self.guard.settings.spec is None and batch and leading[-len(batch) :] == batch:
            leading = batch
        # A TensorDict with only some keys leaves the others of the same step in place.
        partial = storages.is_laid_out(storage) and records.is_tensordict(rows)
        self._insert(buffer, rows, self._patch_layout(buffer, leading, partial), write, listed)

    def _set_key(
        self, buffer: Any, path: tuple[str, ...], value: Any, index: Any, along: int, write: _Write
    ) -> None:
        self._storage(buffer)
        self.guard.sample_rules.missed()
        if self.guard.spec is None:  # one field is too little to learn from
            write(value)
            return
        layout = self._patch_layout(buffer, axes.of_index(buffer, index, along))
        if isinstance(value, numbers.Number | str):
            layout = layout._replace(leading=(), view=views.as_fill)
        self.guard.insert(records.under(path, value), layout, lambda new: write(containers.get(new, path)))

    def _load(self, buffer: Any, saved: Iterator[storages.Part], load: Call) -> Any:
        for data, rank in saved if self.guard.spec is not None else ():
            steps, leading, _ = records.unpack(
                data, records.named_axes(rank), records.root_of(self.guard.spec)
            )
            layout = self._patch_layout(buffer, leading, partial=False)
            layout = layout._replace(view=views.as_sampled if layout.view else on_any_device)
            if not all(self.guard.check(step, layout) for step in steps):
                return None
        self.emptied()
        self.guard.sample_rules.missed()
        return load()


class Delegating(Interceptor):
    """Subclasses of `ReplayBuffer` that hand their data on to other buffers."""

    automatic = False

    def setup(self, buffer: Any) -> None:
        raise TypeError(
            f"{self.guard.policy.subject} holds no steps itself. Guard the buffers that it is made of."
        )


def _is_started(buffer: Any) -> bool:
    """A buffer with a delayed start builds its parts at first use, perhaps in another process."""
    return getattr(buffer, "initialized", True)


def _is_multi_axis(index: Any) -> bool:
    return isinstance(index, tuple) and len(index) > 1


def _is_listed(buffer: Any, rows: Any) -> bool:
    """A tensor storage takes a tuple for a pytree of batches, and a list storage for its steps."""
    return type(rows) is list or (type(rows) in (tuple, range, set) and storages.is_list(buffer.storage))


def _circumstances(buffer: Any, data: Any) -> tuple[Any, ...]:
    """All that decides the layout of an insert into a storage that holds steps, read without a Python call."""
    own, given = buffer.__dict__, getattr(data, "__dict__", {})
    children = getattr(own.get("_transform"), "__dict__", {}).get("_modules", {}).get("transforms")
    parts = id(own.get("_storage")), id(own.get("_sampler")), *getattr(children, "_modules", ()), id(children)
    batch = given.get("_batch_size"), tuple(given.get("_td_dim_names") or ())
    keys = given.get("_tensordict", ())
    return type(data), parts, batch, "collector" in keys, own.get("priority_key") in keys


def _no_rows(buffer: Any) -> Any:
    """What TorchRL returns for an insert that stored nothing."""
    import torch

    return torch.zeros((0, buffer.storage.ndim), dtype=torch.long)
