"""The methods of a user's own class, which the user names."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from specguard.arrays import containers
from specguard.checking import Form, Layout, Leading, Order
from specguard.guarding import Call, Guard, Interceptor
from specguard.guarding.settings import Settings
from specguard.guarding.subclass import is_method
from specguard.libraries.custom import samples, storage
from specguard.libraries.custom.arguments import Binder
from specguard.report import Report, Violation
from specguard.report.text import escape, unknown
from specguard.spec.editing import at


class Custom(Interceptor):
    early = True
    empties = optional = ("clear", "reset", "clear_memory", "reset_memory", "clear_buffer", "reset_buffer")

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._layouts: dict[Leading, Layout] = {}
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
            named[name] = functools.partial(_insert, Binder(getattr(base, name)), leading)
        members = {key: inspect.getattr_static(base, key, None) for key in dir(base)}
        # After `add = push` in the class, both names lead to the one method.
        aliases = {key: named[name] for name in named for key in members if members[key] is members[name]}
        return {**aliases, **named}

    def emptied(self) -> None:
        # An insert that calls its own `reset` is in the middle of a stream.
        inserting = self.guard.method in dict(self.guard.settings.insert) and self.is_inside(sys._getframe())
        if not inserting:
            self.guard.forget()

    def layout(self, buffer: Any, leading: Leading) -> Layout:
        if not self._layouts:
            self.guard.may_keep_references(buffer)
        # Some buffers allocate at their first insert, so that is too early to tell.
        if leading not in self._layouts or self.guard.counters.total("insert") == 1:
            form = Form.FIXED if storage.is_preallocated(buffer) else Form.RAGGED
            # Rows that are not named "time" may be steps of one env or one step of many.
            ordered = "time" in leading or all(isinstance(dim, int) or dim == "env" for dim in leading)
            doubts = None if form is Form.RAGGED or self.guard.settings.spec else self._is_held_alike
            self._layouts[leading] = Layout(leading, order=Order.live(ordered), form=form, doubts=doubts)
        return self._layouts[leading]

    def _is_held_alike(self, fault: Violation, record: Any) -> bool:
        assert self.guard.spec is not None
        field = at(self.guard.spec.root, fault.path)
        known = field is not None and fault.code in ("dtype", "structure")
        return known and storage.holds_alike(field, containers.get(record, fault.path))  # type: ignore[arg-type]

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        assert self.guard.spec is not None
        # Rows that came as batches, or from several envs, lie in an order that the storage does not show.
        ordered = all(leading in ((), ("time",)) for _, leading in self.guard.settings.insert)
        return storage.stored(buffer, self.guard.spec._sized, Order.GUESSED if ordered else Order.NONE)


def _explain(direction: str, report: Report) -> str:
    codes = {fault.code for fault in report.violations if len(fault.path) <= 1}
    if direction == "insert":
        renamed = {"missing_field", "unexpected_field"} <= codes
        return (
            "Arguments meet the spec's fields by name: name the fields as the parameters." if renamed else ""
        )
    converted = not codes.isdisjoint(("missing_field", "structure", "dtype", "shape", "batch_axis"))
    return "If this method converts or renames its data on purpose, leave sample= out." if converted else ""


def _insert(binder: Binder, leading: Leading, self: Custom, buffer: Any, call: Call) -> Any:
    guard, layout = self.guard, self.layout(buffer, leading)
    root = None if guard.spec is None else guard.spec._sized
    call = binder.drain(call) if leading else call
    given = binder.given(call, root)
    if given is None:
        result = call()  # which raises its own TypeError, unless a decorator has changed its parameters
        guard.policy.note_unchecked(f"the arguments do not fit the signature of {escape(call.name)}")
        return result
    if leading and (listed := binder.bind_steps(call, given, root)) is not None:
        layout = layout._replace(leading=leading[1:], order=Order.live(leading[0] == "time"))
        return guard.insert_steps(listed[0], layout, listed[1])
    record, write, adapters, read = binder.bind(call, given, root)
    if read is not None:
        self.expect(call, layout, read)
    return guard.insert(record, layout, write, adapters)


def _sample(leading: Leading, self: Custom, buffer: Any, call: Call) -> Any:
    return samples.checked(self.guard, call(), leading)
