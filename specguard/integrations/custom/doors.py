"""The doors of a user's own class, which the user names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from specguard.checking import Leading
from specguard.guarding import Guard, Integration, Port
from specguard.guarding.settings import Settings
from specguard.integrations.custom import samples, storage
from specguard.integrations.custom.arguments import Binder, as_record
from specguard.report.text import escape, unknown


class Custom(Integration):
    early = ("*",)

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._ports: dict[Leading, Port] = {}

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
            self._ports[leading] = Port(leading, ordered=ordered, splits=not leading, flexible=flexible)
        return self._ports[leading]

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        assert self.guard.spec is not None
        return storage.stored(buffer, self.guard.spec._sized)


def _insert(
    binder: Binder, leading: Leading, self: Custom, buffer: Any, call: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not binder.accepts(args, kwargs):
        return call(*args, **kwargs)  # to raise its own TypeError
    guard = self.guard
    root = None if guard.spec is None else guard.spec._sized
    if leading and len(args) == 1:
        steps = list(args[0]) if isinstance(args[0], Iterator) else args[0]
        args = (steps,)
        if samples.is_step_list(steps, root):
            pairs = [as_record(step, root) for step in steps]
            port = self.port(buffer, leading)._replace(leading=leading[1:], ordered=leading[0] == "time")

            def write_steps(new: list[Any]) -> Any:
                return call(
                    type(steps)(back(step) for step, (_, back) in zip(new, pairs, strict=True)), **kwargs
                )

            return guard.insert_steps([record for record, _ in pairs], port, write_steps)
    record, arguments = binder.bind(args, kwargs, root)

    def write(step: Any) -> Any:
        new_args, new_kwargs = (args, kwargs) if step is record else arguments(step)
        return call(*new_args, **new_kwargs)

    return guard.insert(record, self.port(buffer, leading), write)


def _sample(leading: Leading, self: Custom, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    return samples.checked(self.guard, call(*args, **kwargs), leading)
