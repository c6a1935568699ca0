"""Standing in front of a method, in its own class. The class's objects keep their type, and pickle as before."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

#: Is given the hook, the object, and the call's positional and keyword arguments. It makes the call.
Handler = Callable[["MethodHook", Any, tuple[Any, ...], dict[str, Any]], Any]


class MethodHook:
    def __init__(self, cls: type, name: str, handler: Handler) -> None:
        """An inherited method is hooked where it is written, unless that is in a built-in class."""
        owner = next(base for base in cls.__mro__ if name in vars(base))
        self.name, self.original = name, vars(owner)[name]
        self._handler: Handler | None = handler
        self._cls = owner if type(self.original) is FunctionType else cls
        self._inherited = self._cls is not owner

        def hooked(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return self(*args, **kwargs)

        self.function = functools.wraps(self.original)(hooked)
        vars(hooked)["__specguard_original__"] = self.original
        with contextlib.suppress(TypeError, ValueError):  # `inspect.getfullargspec` does not unwrap
            vars(hooked)["__signature__"] = inspect.signature(self.original)
        vars(hooked)["autograph_info__"] = None  # TensorFlow is not to rewrite it
        # After `add = push` in the class, both names lead to the one method.
        self._names = [key for key, member in vars(self._cls).items() if member is self.original] or [name]
        for key in self._names:
            type.__setattr__(self._cls, key, hooked)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if "torch._dynamo" in sys.modules and _torch_is_compiling():
            return self.original(*args, **kwargs)
        if "tensorflow" in sys.modules and getattr(sys.modules["tensorflow"], "inside_function", bool)():
            from specguard.arrays import tf_graph

            return tf_graph.converted(self.original)(*args, **kwargs)
        if self._handler is None or not args:
            return self.original(*args, **kwargs)
        return self._handler(self, args[0], args[1:], kwargs)

    def remove(self) -> None:
        self._handler = None  # for those who hold a bound method, or have wrapped the hook
        for key in self._names:
            if vars(self._cls).get(key) is not self.function:
                continue
            if self._inherited:
                type.__delattr__(self._cls, key)
            else:
                type.__setattr__(self._cls, key, self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle saves a script's class by value, and must not take the session along."""
        return operator.getitem, ((self.original,), 0)


def _torch_is_compiling() -> bool:
    try:
        return sys.modules["torch"].compiler.is_compiling()
    except AttributeError:  # before torch 2.3
        return False
