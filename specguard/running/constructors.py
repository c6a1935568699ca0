"""Being told of each new object of a class or its subclasses, once it is whole.

Hooking `__new__` would be shorter, but CPython cannot take that back: the class then refuses its arguments.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from specguard.running.callers import GUARD_MODULES, is_called_from


class Constructors:
    """Calls `built(object)` after the outermost `__init__`, or the `__setstate__` of a loaded or copied one.

    An object that is made by another's constructor, or inside a guarded call, is a part and is ignored.
    """

    def __init__(self, built: Callable[[Any], None]) -> None:
        self._built: Callable[[Any], None] | None = built
        self._hooks: list[_Hook] = []

    def watch(self, cls: type) -> None:
        if self._built is None or hasattr(cls, "__specguard__"):
            return
        for name in ("__init__", "__setstate__", "__init_subclass__"):
            inherited = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
            if not (isinstance(inherited, _Hook) and inherited.owner is self):
                hook = _Hook(cls, name, vars(cls).get(name), self)
                type.__setattr__(cls, name, hook)
                self._hooks.append(hook)
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            self.watch(subclass)

    def done(self, name: str, made: Any) -> None:
        if name == "__init_subclass__":
            self.watch(made)
        elif self._built is not None and not is_called_from((__name__, *GUARD_MODULES), sys._getframe(2)):
            self._built(made)

    def stop(self) -> None:
        self._built = None  # for hooks that a class decorator has wrapped since
        while self._hooks:
            hook = self._hooks.pop()
            if vars(hook.cls).get(hook.name) is not hook:
                continue
            if hook.original is None:
                type.__delattr__(hook.cls, hook.name)
            else:
                type.__setattr__(hook.cls, hook.name, hook.original)


class _Hook:
    def __init__(self, cls: Any, name: str, original: Any, owner: Constructors | None = None) -> None:
        self.cls, self.name, self.original, self.owner = cls, name, original, owner
        self._on_class = on_class = name == "__init_subclass__"

        def hooked(made: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if original is not None:
                method = original.__get__(None, made) if on_class else original.__get__(made, type(made))
            else:
                method = getattr(super(cls, made), name, None) or functools.partial(_set_state, made)
            result = method(*args, **kwargs)
            if owner is not None:
                owner.done(name, made)
            return result

        self._function = functools.wraps(getattr(cls, name, _set_state))(hooked)
        vars(hooked)["autograph_info__"] = None  # TensorFlow is not to rewrite it

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        bound = cls if self._on_class else instance
        return self._function if bound is None else MethodType(self._function, bound)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle saves a script's class by value, and must not take the session along."""
        if self.original is None:
            return _Hook, (self.cls, self.name, None)
        return operator.getitem, ((self.original,), 0)


def _set_state(made: Any, state: Any) -> None:
    """What pickle and copy do for a class that has no `__setstate__`."""
    attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
    if attributes:
        vars(made).update(attributes)
    for name, value in (slots or {}).items():
        setattr(made, name, value)
