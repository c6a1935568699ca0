"""The methods of a user's own class, which the user names."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from specguard.arrays import sketch
from specguard.checking import Form, Layout, Leading, Order
from specguard.checking.structure import Walk
from specguard.expecting.unlisted import has_numbers
from specguard.guarding import Call, Guard, Interceptor
from specguard.guarding.buffer_rules.unwritten_rows import NO_SLOTS
from specguard.guarding.settings import Settings
from specguard.guarding.shortcuts import FromArguments
from specguard.guarding.subclass import is_method
from specguard.libraries.custom import contents, fullness, priorities, samples
from specguard.libraries.custom.arguments import Binder, Binding
from specguard.libraries.custom.limits import InsertLimits
from specguard.libraries.custom.storage import Storage
from specguard.report import OK, Path, Report, Violation
from specguard.report.text import escape, unknown


class Custom(Interceptor):
    early = True
    empties = optional = ("clear", "reset", "clear_memory", "reset_memory", "clear_buffer", "reset_buffer")

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._routes: dict[str, tuple[Layout, Storage]] = {}
        #: Whether any insert method has been called.
        self._has_begun = False
        #: Whether it may read an iterator of steps, and hand the method a list.
        self.drains = True
        #: Whether a step of all envs is known to go into one row of each array.
        self.fills_one_row = False
        #: Keys of an insert that are not checked.
        self.ignored: frozenset[Path] = frozenset()
        self.limits: dict[str, InsertLimits] = {}
        if guard.settings.spec is not None:
            guard.policy.explain = _explain

    @classmethod
    def handlers(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        for name, _ in (*settings.insert, *settings.sample):
            if not is_method(base, name):
                methods = [key for key in dir(base) if not key.startswith("_") and is_method(base, key)]
                raise TypeError(f"{escape(base.__name__)}: {unknown('method', name, methods)}")
        named = {name: functools.partial(_sample, leading) for name, leading in settings.sample}
        for name, leading in settings.insert:
            named[name] = functools.partial(insert, Binder(getattr(base, name)), leading)
        members = {key: inspect.getattr_static(base, key, None) for key in dir(base)}
        # After `add = push` in the class, both names lead to the one method.
        aliases = {key: named[name] for name in named for key in members if members[key] is members[name]}
        return {**priorities.handlers(base), **aliases, **named}

    def emptied(self) -> None:
        # An insert that calls its own `reset` is in the middle of a stream.
        inserting = self.guard.method in dict(self.guard.settings.insert) and self.is_inside(sys._getframe())
        if not inserting:
            self.guard.forget()

    def route(self, buffer: Any, name: str, binder: Binder, leading: Leading) -> tuple[Layout, Storage]:
        """The layout of an insert method, and what is known of the arrays that it writes to."""
        if not self._has_begun:
            self._has_begun = True
            self.guard.may_keep_references(buffer)
            self.watch_samples(buffer, fullness.is_filled)
        elif self.guard.counters.total("insert") == 1 and fullness.only_appends(buffer):
            self.guard.sample_rules.cannot_find_zeros(NO_SLOTS)
        if name not in self._routes:
            batched = bool(leading) and not self.fills_one_row
            learns, alone = self.guard.settings.spec is None, len(self.guard.settings.insert) <= 1
            storage = Storage(binder.assignments, learns, batched, alone, self.guard.check_on_device)
            self.limits[name] = InsertLimits(buffer, name)
            # Rows that are not named "time" may be steps of one env or one step of many.
            ordered = "time" in leading or all(isinstance(dim, int) or dim == "env" for dim in leading)
            review = storage.review if self.guard.settings.values else None
            self._routes[name] = (
                Layout(
                    leading,
                    order=Order.live(ordered),
                    ignore=self.ignored,
                    form=Form.RAGGED,
                    lists=True,
                    review=review,
                ),
                storage,
            )
        return self._routes[name]

    def forget_routes(self) -> None:
        """Take the leading axes of each method anew."""
        self.fills_one_row = False
        self._routes.clear()
        self.shortcuts.clear()
        self.guard.forget()

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        assert self.guard.spec is not None
        # Rows that came as batches, or from several envs, lie in an order that the storage does not show.
        ordered = all(leading in ((), ("time",)) for _, leading in self.guard.settings.insert)
        return contents.stored(buffer, self.guard.spec._sized, Order.GUESSED if ordered else Order.NONE)


def _explain(direction: str, report: Report) -> str:
    codes = {fault.code for fault in report.violations if len(fault.path) <= 1}
    if direction == "insert":
        renamed = {"missing_field", "unexpected_field"} <= codes
        return (
            "Arguments meet the spec's fields by name: name the fields as the parameters." if renamed else ""
        )
    converted = not codes.isdisjoint(("missing_field", "structure", "dtype", "shape", "batch_axis"))
    return "If this method converts or renames its data on purpose, leave sample= out." if converted else ""


def insert(binder: Binder, leading: Leading, self: Custom, buffer: Any, call: Call) -> Any:
    guard, (layout, storage) = self.guard, self.route(buffer, call.name, binder, leading)
    root = None if guard.spec is None else guard.spec._sized
    binding = Binding(
        binder,
        buffer,
        binder.drain(call) if leading and self.drains else call,
        root,
        guard.settings.spec is None,
    )
    if not binding.fits:
        # The method raises its own TypeError, unless a decorator has changed its parameters.
        result = binding.call()
        guard.policy.note_unchecked(f"the arguments do not fit the signature of {escape(call.name)}")
        return result
    limits = self.limits[call.name]
    if not limits.priority_passes(guard, buffer, call):
        return None
    if (listed := binding.as_steps(bool(leading))) is not None:
        layout = layout._replace(leading=leading[1:], order=Order.live(leading[:1] == ("time",)), review=None)
        return limits.within_capacity(
            guard, buffer, listed[0], lambda: guard.insert_steps(listed[0], layout, listed[1])
        )
    bound, harm = binding.as_step(), [OK]
    bound = bound._replace(read=limits.ordinary(bound.read, bool(leading)))
    insert = functools.partial(limits.insert, guard, buffer, bound.record, layout)
    if not guard.counters.total("insert", "rejected insert"):
        _warn_if_blind(guard, bound.record, layout)
    if layout.review is None:
        self.expect(call, layout, bound.read)
        return insert(bound.write, bound.adapters)

    def write(record: Any) -> Any:
        result, harm[0] = storage.watch(buffer, record, lambda: bound.write(record))
        return result

    storage.look(buffer, bound.by_name)
    result = insert(write, bound.adapters)
    if storage.is_settled:
        self.expect(call, layout, _unless(bound.read, storage.may_lose) if storage.at_risk else bound.read)
    guard.apply_policy(harm[0], bound.record, layout, written=True)
    return result


def _unless(
    read: Callable[[Any, Call], Any], is_doubtful: Callable[[Any], bool]
) -> Callable[[Any, Call], Any]:
    """`read`, but with None for a doubtful record."""
    if isinstance(read, FromArguments):  # it stays one, so that it can be fused
        return dataclasses.replace(read, unless=is_doubtful)

    def read_if_sure(buffer: Any, call: Call) -> Any:
        record = read(buffer, call)
        return None if record is None or is_doubtful(record) else record

    return read_if_sure


def _warn_if_blind(guard: Guard, record: Any, layout: Layout) -> None:
    """A guard that finds nothing to check in its first insert would otherwise seem to have passed it."""
    if guard.spec is None:
        blind = not has_numbers(record)
    else:
        walk = Walk(guard.spec._sized, record, layout)
        blind = not (walk.leaves or walk.faults) and has_numbers(record)
    if blind:
        hint = "Fix: pass a spec that declares its fields, or name the method that takes the arrays."
        problem = "nothing that this guard can check"
        guard.apply_policy(
            Report(warnings=(Violation("structure", (), "a field", sketch(record), hint, None, problem),)),
            record,
            layout,
        )


def _sample(leading: Leading, self: Custom, buffer: Any, call: Call) -> Any:
    return samples.checked(self.guard, call(), leading)
