"""A memory: named arrays of shape [memory_size, num_envs, ...], which its agent creates after it is built."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specguard.checking import Layout, Leading, Order
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.buffer_rules import capacity
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries import _slots
from specguard.libraries._classes import overrides
from specguard.libraries._unwritten import check_full
from specguard.report import Report, Violation
from specguard.report.text import dotted, listing

#: These are computed from a whole rollout, and come through `set_tensor_by_name`.
_COMPUTED = ("returns", "advantages")
_RESETS = "skrl stores the next observation as the envs return it, and Isaac Lab's reset within the step"
_NOT_FULL = (
    "The other rows hold the NaN that skrl fills new tensors with, or steps from before reset().\n"
    "Fix: give an on-policy agent a memory of exactly one rollout:\n"
    "    RandomMemory(memory_size=cfg.rollouts, num_envs=env.num_envs)"
)
_OWN_BATCH = "a batch of this subclass has a form of its own"
_APART = Report(
    warnings=(
        Violation(
            "batch_axis",
            (),
            "the fields of a step in one row",
            "each field in rows of its own",
            "Given more rows than it has envs, skrl moves on after each field.\nFix: add the steps one at a time.",
            problem="fields in rows of their own",
        ),
    )
)


class Memory(Interceptor):
    attributes = ("tensors", "memory_size", "num_envs", "memory_index", "env_index", "filled")
    empties = ("reset",)

    def setup(self, buffer: Any) -> None:
        if any(base.__module__.startswith("skrl.memories.warp") for base in type(buffer).__mro__):
            raise TypeError("specguard cannot read Warp arrays, so skrl's Warp memories are not guarded")
        #: The tensors that `_slots` describes, once steps have come.
        self._known: tuple[str, ...] | None = None
        #: The fields of the first insert; those ever written; and those that the agent passes as None.
        self._usual: tuple[str, ...] = ()
        self._written: set[str] = set(buffer.tensors) if len(buffer) else set()
        self._unused: set[str] = set()
        self._advice = ""
        self.guard.policy.explain = self._explain
        self.guard.sample_rules.cannot_trace("each sample picks fields of its own")
        self._compare_with_spec(buffer, buffer.tensors)

    def _describe(self, buffer: Any, names: Any) -> _slots.Slots:
        fields = {name: _slots.field_of(buffer.tensors[name]) for name in names}
        conventions = _slots.Conventions(
            # On-policy agents add the value at a time-out, and store actions before any clipping.
            unbounded=("rewards", "actions") if "advantages" in buffer.tensors else (),
            is_guess=overrides(buffer, "skrl", "add_samples"),
        )
        stored = {name: field for name, field in fields.items() if field is not None}
        return _slots.Slots(stored, self.guard.settings.spec, conventions)

    def _compare_with_spec(self, buffer: Any, names: Any) -> None:
        """Refuse what these new tensors rule out. Others may be yet to come."""
        if any(name in _COMPUTED or name.startswith("rnn_") for name in names):
            self.guard.refuse_drop("its agent reads consecutive steps from it")
        if (spec := self.guard.settings.spec) is not None:
            self.guard.declare(self._describe(buffer, names).declared(later=spec.fields), _slots.NAME)

    def _ready_slots(self, buffer: Any) -> _slots.Slots:
        if self._known != tuple(buffer.tensors):
            self._slots, self.shortcuts = self._describe(buffer, buffer.tensors), {}
            if self.guard.settings.spec is None:
                self.guard.declare(self._slots.declared(), _slots.NAME)
            else:  # the tensors have been compared one by one, which leaves the fields that have none
                self.guard.declare(self._describe(buffer, ()).declared(later=buffer.tensors), _slots.NAME)
            _slots.leave_idle(self.guard, {"auto_reset": _RESETS} if buffer.num_envs > 1 else {})
            self._known = tuple(buffer.tensors)
        return self._slots

    @intercepts
    def create_tensor(self, buffer: Any, call: Call, name: str) -> Any:
        is_new, result = name not in buffer.tensors, call()
        if is_new and name in buffer.tensors:
            self.shortcuts = {}
            self._compare_with_spec(buffer, [name])
        return result

    @intercepts
    def add_samples(self, buffer: Any, call: Call) -> Any:
        given = call.keywords
        if call.args:
            self.guard.policy.note_unchecked("add_samples of this subclass has a form of its own")
        if call.args or not given:
            return call()
        slots = self._ready_slots(buffer)
        leading, order, streams = _placing(buffer, given)
        record = {name: x for name, x in given.items() if name in slots.stored and x is not None}
        self._unused |= {name for name, x in given.items() if x is None} - self._written
        if not self._usual and not self._check_names(buffer, given):
            return None
        rows, start = len(_deciding(given)) if leading == ("batch",) else 0, buffer.memory_index
        if rows and not capacity.check(self.guard, rows, buffer.memory_size, "RandomMemory(memory_size={})"):
            return None
        required = (
            name for name, field in slots.written.items() if not (field.optional or name in _COMPUTED)
        )
        record, autograd = slots.with_leading(record, leading), _slots.keeps_graphs(record)
        layout = slots.layout(record, leading, order, (*self._usual, *required), autograd)

        def write(new: dict[str, Any]) -> Any:
            result = call.using(**{name: x for name, x in new.items() if x is not record[name]})
            self._usual = self._usual or tuple(record)
            self._written.update(record)
            self._unused.difference_update(record)
            if streams is None and autograd:
                self.expect(call, layout, self._ordinary)
            return result

        result = self.guard.insert(record, layout, write, streams=streams)
        if (
            rows
            and len(record) > 1
            and buffer.memory_index not in (start, (start + rows) % buffer.memory_size)
        ):
            self.guard.apply_policy(
                _APART,
                record,
                layout,
                written=True,
                title=f"add_samples() of {self.guard.policy.subject} has stored its fields apart",
            )
        return result

    def _ordinary(self, buffer: Any, call: Call) -> dict[str, Any] | None:
        record = {name: x for name, x in call.keywords.items() if x is not None and name in buffer.tensors}
        return None if call.args else record

    def _check_names(self, buffer: Any, given: Mapping[str, Any]) -> bool:
        """skrl skips unknown names, and its agents rely on that. A misspelt name leaves its tensor unwritten."""
        left_out, found = [name for name in buffer.tensors if name not in given], []
        for name in (name for name in given if name not in buffer.tensors and given[name] is not None):
            for meant in difflib.get_close_matches(name, left_out, 1, 0.85):
                hint = f"skrl skips it, and leaves {dotted((meant,))} unwritten.\nFix: use the tensor's name."
                expected, problem = "a tensor's name", "no tensor in the memory"
                found.append(Violation("unexpected_field", (name,), expected, "another", hint, None, problem))
        return not found or self.guard.apply_policy(Report(warnings=tuple(found)), dict(given), Layout())

    @intercepts
    def set_tensor_by_name(self, buffer: Any, call: Call, name: str, tensor: Any) -> Any:
        if name not in buffer.tensors or name not in (slots := self._ready_slots(buffer)).stored:
            return call()
        whole, shape = tuple(buffer.tensors[name].shape), tuple(getattr(tensor, "shape", ()))
        leading: Leading = whole[:2]
        if shape == whole and 0 < len(buffer) < math.prod(whole[:2]):  # the other rows may rightly be NaN
            tensor, leading = tensor[: buffer.memory_index], (buffer.memory_index, buffer.num_envs)
        if math.prod(shape) > 1 or shape == whole:  # one number is meant to fill the tensor
            record = {name: tensor}
            with self._advising(f"It was given to set_tensor_by_name. {_fullness(buffer)}".strip()):
                if not self.guard.check(record, slots.layout(record, leading, Order.NONE, autograd=False)):
                    return None
        result = call()
        self._written.add(name)
        self._unused.discard(name)
        return result

    @intercepts
    def sample(self, buffer: Any, call: Call, names: Sequence[str]) -> Any:
        return self._check_batches(buffer, call(), names, call.name)

    sample_by_index = sample

    @intercepts
    def sample_all(self, buffer: Any, call: Call, names: Sequence[str]) -> Any:
        batches = call()
        if buffer.filled or not len(buffer) or overrides(buffer, "skrl", call.name):
            return self._check_batches(buffer, batches, names, call.name)
        check_full(self.guard, buffer.memory_index, buffer.memory_size, _NOT_FULL)
        slots = self._ready_slots(buffer)
        self.guard.sample(*_rows_in_use(buffer, slots, self._wanted(names)), NO_ADAPTERS)
        return batches

    def _wanted(self, names: Sequence[str]) -> list[str]:
        """A tensor that the agent only ever passes None for is NaN, and is not used."""
        return [name for name in names if name in self._slots.stored and name not in self._unused]

    def _check_batches(self, buffer: Any, batches: Any, names: Any, method: str) -> Any:
        slots = self._ready_slots(buffer)
        if not (
            _is_listed(names) and _is_listed(batches) and all(_is_listed(b, len(names)) for b in batches)
        ):
            self.guard.policy.note_unchecked(_OWN_BATCH)
            return batches
        wanted = self._wanted(names)
        if not (wanted and batches):
            return batches
        records = [{name: x for name, x in zip(names, b, strict=True) if name in wanted} for b in batches]
        # An index may be a number, or a table of them.
        axes = getattr(records[0][wanted[0]], "ndim", 0) - len(slots.stored[wanted[0]].shape)
        leading = ("batch", *[None] * (axes - 1)) if axes else ()
        is_guess = self.guard.settings.spec is None and overrides(buffer, "skrl", method)
        with self._advising("" if method == "sample" else _fullness(buffer)):
            checked = self.guard.sample_steps(records, slots.stored_layout(records[0], leading, is_guess))
        if all(new is old for new, old in zip(checked, records, strict=True)):
            return batches
        return [
            [new.get(name, x) for name, x in zip(names, batch, strict=True)]
            for new, batch in zip(checked, batches, strict=True)
        ]

    @contextlib.contextmanager
    def _advising(self, advice: str) -> Iterator[None]:
        """Add `advice` to a NaN that is found within. An earlier insert's deferred fault comes first, without it."""
        self.guard.counters.backlog.read()
        try:
            self._advice = advice
            yield
        finally:
            self._advice = ""

    def _explain(self, direction: str, report: Report) -> str:
        names = [fault.path[0] for fault in report.violations if fault.code == "non_finite" and fault.path]
        never = [dotted((name,)) for name in names if direction == "sample" and name not in self._written]
        if never:
            return f"Nothing was written to {listing(never)}, and skrl fills new tensors with NaN."
        return self._advice if names else ""

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        if len(buffer):
            slots = self._describe(buffer, buffer.tensors)
            # They are NaN until the first update.
            pending = _COMPUTED if not buffer.filled else ()
            yield _rows_in_use(buffer, slots, [name for name in slots.stored if name not in pending])


def _deciding(given: Mapping[str, Any]) -> Any:
    """The argument whose shape tells skrl where the steps go. Before 2.0, observations were called states."""
    named = (given[name] for name in ("observations", "states") if given.get(name) is not None)
    return next(named, next(iter(given.values())))


def _placing(buffer: Any, given: Mapping[str, Any]) -> tuple[Leading, Order, Sequence[int] | None]:
    """The leading axes of an insert, its order, and its envs if those are only some."""
    shape, envs, first = tuple(getattr(_deciding(given), "shape", ())), buffer.num_envs, buffer.env_index
    if len(shape) == 1:
        return (), Order.LIVE, (first,)
    if shape and shape[0] < envs:
        return shape[:1], Order.LIVE, range(first, first + shape[0])
    if shape and shape[0] > envs == 1:  # many rows at once, as in a dataset of motions
        return ("batch",), Order.NONE, ()
    return (envs,), Order.LIVE, None


def _rows_in_use(buffer: Any, slots: _slots.Slots, names: Sequence[str]) -> tuple[Any, Layout]:
    """The steps that have been written, with the axes of time and env merged."""
    arrays = {name: buffer.tensors[name] for name in names}
    record = {name: x.reshape((-1, *x.shape[2:]))[: len(buffer)] for name, x in arrays.items()}
    return record, slots.stored_layout(record, ("rows",))


def _fullness(buffer: Any) -> str:
    if buffer.filled:
        return ""
    return f"The memory holds {buffer.memory_index:,} of its {buffer.memory_size:,} steps. {_NOT_FULL}"


def _is_listed(value: Any, length: int | None = None) -> bool:
    return isinstance(value, list | tuple) and length in (None, len(value))
