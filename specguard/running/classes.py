"""Being told of classes as they are defined: in a module, in a function, or in text that is passed to `exec`."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

#: Class decorators that compile the methods, and so must find them as they were written.
_COMPILERS = frozenset({"jitclass", "script"})


class ClassWatch:
    """Calls `defined(cls, decorated)` for each class statement whose body is `wanted`, before its decorators run.

    It stands in for `builtins.__build_class__`, which every class statement calls.
    """

    def __init__(self, wanted: Callable[[CodeType], bool], defined: Callable[[type, bool], None]) -> None:
        self._wanted, self._defined = wanted, defined
        self._original, self._active = builtins.__build_class__, False
        self.__name__, self.__module__ = "__build_class__", "builtins"

    def start(self) -> None:
        self._original, self._active = builtins.__build_class__, True
        vars(builtins)["__build_class__"] = self

    def stop(self) -> None:
        self._active = False  # another tool may have put its own in front
        if vars(builtins)["__build_class__"] is self:
            builtins.__build_class__ = self._original

    @property
    def __call__(self) -> Callable[..., Any]:
        """A property has returned before the class is built.

        A method would stay on the stack, and mislead a metaclass that reads its caller's frame, as pydantic's does.
        """
        if not self._active:
            return self._original
        frame = sys._getframe(1)
        code, line = frame.f_code, frame.f_lineno or 0
        body = None
        for each in code.co_consts:
            if type(each) is CodeType and not each.co_flags & inspect.CO_OPTIMIZED:
                body = each if each.co_firstlineno <= line else body
        # A body begins at its first decorator. With no body in sight, another tool has made the call.
        decorated = body is None or body.co_firstlineno < line
        if (body and not self._wanted(body)) or (decorated and not _COMPILERS.isdisjoint(code.co_names)):
            return self._original
        return functools.partial(self._build, decorated)

    def _build(self, decorated: bool, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        cls = self._original(*args, **kwargs)
        if isinstance(cls, type):
            self._defined(cls, decorated)
        return cls

    def __reduce__(self) -> str:
        return self.__name__


def existing_classes() -> list[type]:
    found: list[type] = [object]
    for cls in found:
        subclasses: list[type] = type.__subclasses__(cls)
        if subclasses:  # a class is listed under each of its bases
            found += [subclass for subclass in subclasses if subclass.__base__ is cls]
    return found
