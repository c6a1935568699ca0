"""Guarding a buffer that is a record of pure functions, as in JAX.

Programs take such a buffer apart, and rebuild it around `jit` of each function. So the guard lives in the functions,
and the object keeps its class. Stored pickles name `GuardedFunction` and `restore`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from specguard.guarding import policy
from specguard.guarding import settings as options
from specguard.guarding.guard import Guard
from specguard.guarding.interceptor import Interceptor

_DEEPEST = 32
_Function = Callable[..., Any]


class FieldInterceptor(Interceptor):
    """For each guarded field NAME it has a method `on_NAME(function, *arguments)`, which makes the call."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        #: Whether a later guard has taken its place, or its session has ended.
        self.retired = False

    @classmethod
    def is_finished(cls, buffer: Any) -> bool:
        """Whether an object that has just been built is the program's buffer, and not a part or a copy of one."""
        return interceptor_of(buffer) is None

    def guarded_fields(self, buffer: Any) -> list[str]:
        raise NotImplementedError

    def setup(self, buffer: Any) -> None:
        names = self.guarded_fields(buffer)
        if (earlier := interceptor_of(buffer)) is not None and earlier is not self:
            earlier.holders.append(weakref.ref(self))  # its functions may lie under a `jit`, out of reach
        for name in names:
            function = getattr(buffer, name)
            bare = function.__wrapped__ if isinstance(function, GuardedFunction) else function
            object.__setattr__(buffer, name, GuardedFunction(self, name, bare))
        if "__specguard__" in vars(type(buffer)):  # JAX would not know the guarded class as a pytree
            object.__setattr__(buffer, "__class__", type(buffer).__bases__[0])

    def __reduce__(self) -> tuple[Any, ...]:
        guard = self.guard
        return restore, (type(self), guard.settings.arguments(), guard.policy.subject, guard.counters.state())


def restore(kind: type[FieldInterceptor], settings: dict[str, Any], subject: str, counts: Any) -> Interceptor:
    interceptor = kind(Guard(options.parse(**settings), subject))
    interceptor.guard.counters.restore(counts)
    interceptor.ready = True
    return interceptor


class GuardedFunction:
    def __init__(self, interceptor: FieldInterceptor, name: str, function: _Function) -> None:
        self.interceptor, self.__name__, self.__wrapped__ = interceptor, name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        interceptor, function = self.interceptor, self.__wrapped__
        holders = filter(None, map(weakref.ref.__call__, interceptor.holders))
        if interceptor.retired or any(holder.inside for holder in holders):
            return function(*args, **kwargs)
        interceptor.guard.method = self.__name__
        handler = getattr(interceptor, f"on_{self.__name__}")
        return interceptor.without_checks(lambda: handler(function, *args, **kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A guard that the program did not ask for is not saved, so that the file loads without specguard."""
        if self.interceptor.guard.counters in policy.AUTOMATIC:
            return next, (iter([self.__wrapped__]),)
        return GuardedFunction, (self.interceptor, self.__name__, self.__wrapped__)

    def __repr__(self) -> str:
        return f"<guarded {self.__wrapped__!r}>"


def layers(function: Any) -> Iterator[Any]:
    """A function, and all that it wraps, from the outside in."""
    for _ in range(_DEEPEST):
        if function is None:
            return
        yield function
        function = getattr(function, "__wrapped__", None) or getattr(function, "func", None)


def interceptor_of(buffer: Any) -> FieldInterceptor | None:
    """The interceptor behind the functions of `buffer`, however they have been wrapped since."""
    functions = filter(callable, getattr(buffer, "__dict__", {}).values())
    found = (layer for function in functions for layer in layers(function))
    return next((layer.interceptor for layer in found if isinstance(layer, GuardedFunction)), None)
