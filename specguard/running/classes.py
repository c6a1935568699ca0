"""Being told of classes as they are defined: in a module, in a function, or in text that is passed to `exec`."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FunctionType
from typing import Any

#: Class decorators that compile the methods, and so must find them as they were written.
_COMPILERS = frozenset({"jitclass", "script"})
_MOST_CODES = 64


class ClassWatch:
    """Calls `defined(cls, decorated)` for each class statement whose body is `wanted`, before its decorators run.

    It stands in for `builtins.__build_class__`, which every class statement calls.
    """

    def __init__(
        self,
        wanted: Callable[[CodeType], bool],
        defined: Callable[[type, bool], None],
        skipped: Collection[str],
    ) -> None:
        """The `skipped` packages are not looked at."""
        self._skipped = skipped
        self._wanted, self._defined = wanted, defined
        self._original, self._active = builtins.__build_class__, False
        self._read: dict[int, tuple[CodeType, list[CodeType]]] = {}
        self._told: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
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
        """A property has returned before the class is built, so no frame of specguard is on the stack meanwhile.

        That matters to whatever reads the frame of the class statement, as pydantic and `overrides` do.
        """
        if not self._active:
            return self._original
        frame = sys._getframe(1)
        code = frame.f_code
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in self._skipped or not (bodies := self._bodies(code)):
            return self._original
        line = frame.f_lineno or 0
        body = next((each for each in reversed(bodies) if each.co_firstlineno <= line), None)
        if body is None or not self._wanted(body):
            return self._original
        decorated = body.co_firstlineno < line  # a body begins at its first decorator
        if decorated and not _COMPILERS.isdisjoint(code.co_names):
            return self._original
        build = _Build(self._original)
        build.then = functools.partial(self._built, body, decorated)
        return build

    def _bodies(self, code: CodeType) -> list[CodeType]:
        """The bodies of the class statements in `code`, or none if none is wanted. A module may have hundreds."""
        if (known := self._read.get(id(code))) is None:
            bodies = [
                c for c in code.co_consts if type(c) is CodeType and not c.co_flags & inspect.CO_OPTIMIZED
            ]
            if len(self._read) >= _MOST_CODES:
                self._read = {}
            known = self._read[id(code)] = code, bodies if any(map(self._wanted, bodies)) else []
        return known[1]

    def _built(self, body: CodeType, decorated: bool) -> None:
        """The new class is the latest subclass of its base. If its body raised, there is none."""
        for subclasses in _families():
            cls = subclasses[-1]
            if cls.__name__ == body.co_name and id(cls) not in self._told and _may_come_from(cls, body):
                self._told[id(cls)] = cls
                self._defined(cls, decorated)
                return

    def __reduce__(self) -> str:
        return self.__name__


class _Build(functools.partial[Any]):
    """Builds one class with no Python frame. CPython frees it as soon as the call returns."""

    then: Callable[[], None]

    def __del__(self) -> None:
        self.then()


def _may_come_from(cls: type, body: CodeType) -> bool:
    """False for an older class of the same name, whose methods come from another class statement."""
    methods = {id(code): code.co_name for code in body.co_consts if type(code) is CodeType}
    functions = (member for member in vars(cls).values() if type(member) is FunctionType)
    unhooked = (vars(function).get("__specguard_original__", function) for function in functions)
    codes = (function.__code__ for function in unhooked if type(function) is FunctionType)
    named = [code for code in codes if code.co_name in methods.values()]
    return not named or any(id(code) in methods for code in named)


def _families() -> Iterator[list[type]]:
    """The subclasses of each class that has any, those nearest to `object` first."""
    bases: list[type] = [object]
    for base in bases:
        subclasses: list[type] = type.__subclasses__(base)
        if subclasses:
            yield subclasses
            # A class is listed under each of its bases, and is followed from only one of them.
            bases += [cls for cls in subclasses if cls.__base__ is base]


def existing_classes() -> list[type]:
    return list({id(cls): cls for subclasses in _families() for cls in subclasses}.values())
