"""The interceptor that stands for a public `Library`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from specguard import checking
from specguard.conversion import as_spec
from specguard.extend.failures import describe_failure
from specguard.extend.layout import inner_layout, records_in
from specguard.extend.library import Library, bound_to
from specguard.guarding import Call, Guard, Interceptor
from specguard.guarding.settings import Settings
from specguard.report import SpecWarning, ValidationError
from specguard.report.errors import INTERCEPTS

PREFIX = "on_"
_NOT_YET = object()


def methods_of(cls: type[Library]) -> list[str]:
    """The buffer's methods that the library stands in front of."""
    return [
        name.removeprefix(PREFIX)
        for name in dir(cls)
        if name.startswith(PREFIX) and callable(getattr(cls, name))
    ]


def interceptor_for(cls: type[Library]) -> type[Interceptor]:
    functions = (getattr(cls, PREFIX + name) for name in methods_of(cls))
    INTERCEPTS.update(function.__code__ for function in functions if hasattr(function, "__code__"))
    return type(cls.__name__, (_Outside,), {"public": cls, "empties": tuple(cls.clears)})


class _Outside(Interceptor):
    public: ClassVar[type[Library]]
    is_extension = True

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self.library = bound_to(self.public, guard)
        #: By method, the first failure of its intercept. Later ones may read differently, and are not news.
        self.failures: dict[str, str] = {}

    @classmethod
    def handlers(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        return dict.fromkeys(methods_of(cls.public), _intercept)

    def setup(self, buffer: Any) -> None:
        if self.library.stores_sequences(buffer):
            self.guard.refuse_drop("it relies on consecutive steps")
        if (described := self.library.describe(buffer)) is not None:
            self.guard.declare(as_spec(described), "the layout")
        self.guard.may_keep_references(buffer)
        self.guard.sample_rules.cannot_trace("its library is known only through an extension")

    def contents(self, buffer: Any) -> Iterator[tuple[Any, checking.Layout]]:
        for data, layout in self.library.contents(buffer):
            for record in records_in(data, layout):
                yield record, inner_layout(layout, [record], checking.Order.STORED)


class _OwnMethod:
    """The buffer's own method. It remembers how far it got, so that no failure makes it run twice."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self.was_called = method, False
        self.result: Any = _NOT_YET

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.was_called, self.result = True, _NOT_YET
        self.result = self._method(*args, **kwargs)
        return self.result


def _intercept(interceptor: _Outside, buffer: Any, call: Call) -> Any:
    method = _OwnMethod(call.func)
    try:
        return getattr(interceptor.library, PREFIX + call.name)(buffer, method, *call.args, **call.keywords)
    except (ValidationError, SpecWarning):
        raise
    except Exception as error:
        if method.was_called and method.result is _NOT_YET:  # the buffer's own error
            raise
        reason = describe_failure(f"{interceptor.public.__name__}.{PREFIX}{call.name}", error)
    result = method.result if method.was_called else call()
    interceptor.guard.policy.note_unchecked(interceptor.failures.setdefault(call.name, reason))
    return result
