"""Guarded classes: a cached subclass whose methods pass through an interceptor.

A subclass keeps `isinstance`, checkpoints and special methods working, which a proxy or a patched instance
does not. An object that already exists has its class swapped.
"""

from __future__ import annotations

import abc
import functools
import gc
import inspect
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from specguard.arrays import pytrees, tf_graph
from specguard.guarding import needs, wrappers
from specguard.guarding.attachment import attached, prepare
from specguard.guarding.library import find, libraries, refusal
from specguard.guarding.settings import Settings, settings_of
from specguard.report.text import escape
from specguard.spec import dumps

_CLASSES: weakref.WeakValueDictionary[Any, type] = weakref.WeakValueDictionary()


class GuardedType(abc.ABCMeta):
    """Lets pickle find a guarded class, which no module holds."""

    def __instancecheck__(cls, instance: Any) -> bool:
        """`isinstance(other, type(buffer))` says the same whether or not `buffer` is guarded."""
        return super().__instancecheck__(instance) if bare(cls) is cls else isinstance(instance, bare(cls))


def _unregister(guarded: type, base: type) -> None:
    """`__init_subclass__` or a metaclass may have put the guarded class in the bare one's place in a registry."""
    hooks = (vars(cls).get("__init_subclass__") for cls in base.__mro__ if cls.__module__ != "typing")
    hooked = any(isinstance(getattr(hook, "original", hook), classmethod) for hook in hooks)
    foreign = type(base).__module__.partition(".")[0] not in ("builtins", "abc", "typing", *libraries())
    for holder in gc.get_referrers(guarded) if hooked or foreign else ():
        if isinstance(holder, dict) and "__specguard__" not in holder:
            holder.update({key: base for key, value in holder.items() if value is guarded})
        elif isinstance(holder, list | set):
            holder.remove(guarded)


def bare(cls: type) -> type:
    """The class that `cls` guards, or `cls` itself."""
    return cls.__bases__[0] if "__specguard__" in vars(cls) else cls


def unguarded(cls: type) -> Any:
    """The nearest class with no guard, which for a user's subclass of a guarded class lies further up."""
    return next(ancestor for ancestor in cls.__mro__ if settings_of(ancestor) is None)


def make_class(cls: type, settings: Settings, reducer: Callable[[Any, int], Any]) -> type:
    base, spec = bare(cls), settings.spec
    # Equal specs may differ in the order of their fields and in their file, and both show.
    key = (base, settings, spec and (dumps(spec), spec._file))
    known = _CLASSES.get(key)
    if known is not None:
        return known
    kind = find(base, settings)
    if kind is None:
        name = escape(base.__name__)
        if reason := refusal(base):
            raise TypeError(f"specguard cannot guard {name}: {reason}")
        raise TypeError(
            f"specguard does not know {name}. Name the methods that carry its data:\n"
            f'    specguard.guard({name}, spec, insert="push", sample="sample")'
        )
    empties = [name for name in kind.empties if is_method(base, name)]
    empties = [name for name in empties if not inspect.iscoroutinefunction(getattr(base, name))]
    names = [name for name in (*kind.handlers(base, settings), *empties, "__init__") if needs.has(base, name)]
    namespace = {
        **{name: Method(base, settings, name) for name in names},
        **{name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")},
        **{name: Loader(base, name) for name in kind.loaders if hasattr(base, name)},
        "__reduce_ex__": reducer,
        "__specguard__": settings,
    }
    meta: Any = GuardedType if type(base) in (type, abc.ABCMeta) else type(base)
    guarded = _CLASSES[key] = meta(base.__name__, (base,), namespace)
    _unregister(guarded, base)
    pytrees.register_like(guarded, base)
    return guarded


def is_method(cls: type, name: str) -> bool:
    """Whether `name` is a method that is called with the object."""
    member = inspect.getattr_static(cls, name, None)
    return (
        hasattr(member, "__get__")
        and not isinstance(member, staticmethod | classmethod)
        and callable(getattr(cls, name))
    )


class Method:
    """A method of a guarded class. cloudpickle saves such a class by value, and this as no more than its name.

    An attribute of the object hides it, as it would a plain method, but not without a word.
    """

    def __init__(self, base: type, settings: Settings, name: str) -> None:
        self._origin, self._name = (base, settings, name), name
        kind = find(base, settings)
        assert kind is not None
        self._handler = kind.handlers(base, settings).get(name)
        if self._handler is not None:
            function = wrappers.intercepting(base, name, self._handler, kind.traced)
        else:
            function = wrappers.constructing(base) if name == "__init__" else wrappers.emptying(base, name)
        self._function = tf_graph.unconverted(functools.wraps(getattr(base, name), updated=())(function))
        vars(function)["__specguard_method__"] = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self._function
        own = instance.__dict__
        # Through `super()` or the class, a subclass's or the object's own version is calling this one.
        if self._name in own and inspect.getattr_static(type(instance), self._name) is self:
            return own[self._name]
        return MethodType(self._function, instance)

    def __set__(self, instance: Any, value: Any) -> None:
        instance.__dict__[self._name] = value
        interceptor = attached(instance)
        if (
            self._handler
            and interceptor
            and interceptor.ready
            and not needs.calls_guarded_method(value, self._name)
        ):
            interceptor.guard.policy.note_unchecked(
                f"{escape(self._name)} was replaced on the object, past its guard"
            )

    def __delete__(self, instance: Any) -> None:
        if instance.__dict__.pop(self._name, self) is self:
            raise AttributeError(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, self._origin


class Loader:
    """A class method of a guarded class that returns a filled buffer."""

    def __init__(self, base: type, name: str) -> None:
        self._origin = (base, name)

    def __get__(self, instance: Any, owner: type) -> Any:
        function = getattr(*self._origin).__func__

        @functools.wraps(function)
        def load(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            buffer = function(cls, *args, **kwargs)
            interceptor = prepare(buffer)
            interceptor.without_checks(interceptor.check_contents, buffer)
            return buffer

        return MethodType(load, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, self._origin
