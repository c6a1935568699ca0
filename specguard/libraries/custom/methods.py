"""The doors of a user's own class, which the user names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.guarding import Guard, Interceptor, Port
from specguard.guarding.settings import Settings
from specguard.libraries.custom import samples, storage
from specguard.libraries.custom.arguments import Binder
from specguard.libraries.custom.steps import are_same
from specguard.report import Report, Violation
from specguard.report.text import escape, unknown
from specguard.spec.editing import at


class Custom(Interceptor):
    early = ("*",)

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._ports: dict[Leading, Port] = {}
        if guard.settings.spec is not None:
            guard.policy.explain = _explain

    @classmethod
    def doors(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        for name, _ in (*settings.insert, *settings.sample):
            method = inspect.getattr_static(base, name, None)
            if (
                method is None
                or isinstance(method, staticmethod | classmethod)
                or not callable(getattr(base, name))
            ):
                methods = [
                    key for key in dir(base) if not key.startswith("_") and callable(getattr(base, key))
                ]
                raise TypeError(f"{escape(base.__name__)}: {unknown('method', name, methods)}")
        return {
            **{name: functools.partial(_sample, leading) for name, leading in settings.sample},
            **{
                name: functools.partial(_insert, Binder(getattr(base, name)), leading)
                for name, leading in settings.insert
            },
        }

    def port(self, buffer: Any, leading: Leading) -> Port:
        if not self._ports:
            self.guard.may_keep_references(buffer)
        # Some buffers allocate at their first insert, so that is too early to tell.
        if leading not in self._ports or self.guard.counters.calls["insert"] == 1:
            flexible = not storage.is_preallocated(buffer)
            # Rows that are not named "time" may be steps of one env or one step of many.
            ordered = (
                not leading
                or "time" in leading
                or all(isinstance(dim, int) or dim == "env" for dim in leading)
            )
            doubts = None if flexible or self.guard.settings.spec else self._is_held_alike
            self._ports[leading] = Port(
                leading, ordered=ordered, splits=not leading, flexible=flexible, doubts=doubts
            )
        return self._ports[leading]

    def _is_held_alike(self, fault: Violation, record: Any) -> bool:
        assert self.guard.spec is not None
        field = at(self.guard.spec.root, fault.path)
        known = field is not None and fault.code in ("dtype", "structure")
        return known and storage.holds_alike(field, containers.get(record, fault.path))  # type: ignore[arg-type]

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        assert self.guard.spec is not None
        return storage.stored(buffer, self.guard.spec._sized)


def _explain(direction: str, report: Report) -> str:
    codes = {fault.code for fault in report.violations if len(fault.path) <= 1}
    if direction == "insert":
        renamed = {"missing_field", "unexpected_field"} <= codes
        return (
            "Arguments meet the spec's fields by name: name the fields as the parameters." if renamed else ""
        )
    converted = not codes.isdisjoint(("missing_field", "structure", "dtype", "shape", "batch_axis"))
    return "If this method converts or renames its data on purpose, leave sample= out." if converted else ""


def _insert(
    binder: Binder, leading: Leading, self: Custom, buffer: Any, call: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not binder.accepts(args, kwargs):
        return call(*args, **kwargs)  # to raise its own TypeError
    guard = self.guard
    root = None if guard.spec is None else guard.spec._sized
    if leading:
        args, kwargs = binder.drained(args, kwargs)
        if (listed := binder.bind_steps(args, kwargs, root)) is not None:
            records, rebuilt = listed
            port = self.port(buffer, leading)._replace(leading=leading[1:], ordered=leading[0] == "time")

            def write_steps(new: list[Any]) -> Any:
                new_args, new_kwargs = (args, kwargs) if are_same(new, records) else rebuilt(new)
                return call(*new_args, **new_kwargs)

            return guard.insert_steps(records, port, write_steps)
    record, arguments, rows_aside = binder.bind(args, kwargs, root)

    def write(step: Any) -> Any:
        new_args, new_kwargs = (args, kwargs) if step is record else arguments(step)
        return call(*new_args, **new_kwargs)

    port = self.port(buffer, leading)
    if rows_aside:  # each row would be given all of them, as of an array of priorities
        port = port._replace(splits=False)
    return guard.insert(record, port, write)


def _sample(leading: Leading, self: Custom, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    return samples.checked(self.guard, call(*args, **kwargs), leading)
