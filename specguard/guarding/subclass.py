"""Guarded classes: a cached subclass whose methods pass through an integration's doors.

A subclass keeps `isinstance`, checkpoints and special methods working, which a proxy or a patched instance
does not. An object that already exists has its class swapped.
"""

from __future__ import annotations

import abc
import functools
import weakref
from collections.abc import Callable
from sys import modules
from threading import get_ident
from types import MethodType
from typing import Any

from specguard.arrays import tf_graph
from specguard.guarding.attachment import TABLE, attach, attached
from specguard.guarding.guard import Guard
from specguard.guarding.interceptor import Interceptor, find
from specguard.guarding.settings import Settings
from specguard.report.text import escape
from specguard.spec import dumps

_CLASSES: weakref.WeakValueDictionary[Any, type] = weakref.WeakValueDictionary()
#: The ids of the objects whose constructor is running.
_BUILDING: set[int] = set()


class GuardedType(abc.ABCMeta):
    """Lets pickle find a guarded class, which no module holds."""


def settings_of(cls: type) -> Settings | None:
    return getattr(cls, "__specguard__", None)


def bare(cls: type) -> type:
    """The class that `cls` guards, or `cls` itself."""
    return cls.__bases__[0] if "__specguard__" in vars(cls) else cls


def unguarded(cls: type) -> Any:
    """The nearest class with no doors, which for a user's subclass of a guarded class lies further up."""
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
        raise TypeError(
            f"specguard does not know {name}. Name the methods that carry its data:\n"
            f'    specguard.guard({name}, spec, insert="push", sample="sample")'
        )
    namespace = {
        **{name: Method(base, settings, name) for name in (*kind.doors(base, settings), "__init__")},
        **{name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")},
        **{name: Loader(base, name) for name in kind.loaders if hasattr(base, name)},
        "__reduce_ex__": reducer,
        "__specguard__": settings,
    }
    meta: Any = GuardedType if type(base) in (type, abc.ABCMeta) else type(base)
    guarded = _CLASSES[key] = meta(base.__name__, (base,), namespace)
    return guarded


def connect(buffer: Any, guard: Guard | None = None) -> Interceptor:
    """Give an object of a guarded class a new integration."""
    cls, settings = type(buffer), settings_of(type(buffer))
    assert settings is not None
    kind = find(cls, settings)
    assert kind is not None
    integration = kind(guard or Guard(settings, escape(cls.__name__)))
    attach(buffer, integration)
    return integration


def prepared(buffer: Any, integration: Interceptor | None = None) -> Interceptor:
    """The integration of an object of a guarded class, set up."""
    integration = integration or attached(buffer) or connect(buffer)
    if not integration.ready:
        with integration.unchecked():
            integration.setup(buffer)
        integration.ready = True
    return integration


class Method:
    """A method of a guarded class. cloudpickle saves such a class by value, and this as no more than its name."""

    def __init__(self, base: type, settings: Settings, name: str) -> None:
        self._origin = (base, settings, name)
        if name == "__init__":
            function = _constructor(base)
        else:
            kind = find(base, settings)
            assert kind is not None
            function = _door(base, name, kind.doors(base, settings)[name], kind)
        self._function = tf_graph.unconverted(functools.wraps(getattr(base, name), updated=())(function))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._function if instance is None else MethodType(self._function, instance)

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
            integration = prepared(buffer)
            with integration.unchecked():
                integration.verify_contents(buffer)
            return buffer

        return MethodType(load, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, self._origin


def _constructor(base: Any) -> Callable[..., Any]:
    def construct(self: Any, /, *args: Any, **kwargs: Any) -> None:
        outermost = id(self) not in _BUILDING
        _BUILDING.add(id(self))
        try:
            base.__init__(self, *args, **kwargs)
        finally:
            if outermost:
                _BUILDING.discard(id(self))
        if outermost:
            prepared(self)

    return construct


def _door(base: type, name: str, door: Callable[..., Any], kind: type[Interceptor]) -> Callable[..., Any]:
    early, traced = name in kind.early or "*" in kind.early, kind.traced

    # This runs on every call, mostly with cold caches, where each further Python call costs a microsecond.
    def through(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call: Callable[..., Any] = MethodType(getattr(base, name), self)
        if traced and "tensorflow" in modules and tf_graph.tracing():
            call = tf_graph.converted(call)
        entry, thread = TABLE.get(id(self)), get_ident()
        integration = entry[1] if entry is not None and entry[0]() is self else connect(self)
        inside = integration.inside
        if thread in inside:
            return call(*args, **kwargs)
        if not (integration.ready or early):
            if id(self) in _BUILDING:
                return call(*args, **kwargs)
            prepared(self, integration)
        integration.guard.method = name
        inside.add(thread)
        try:
            return door(integration, self, call, *args, **kwargs)
        finally:
            inside.discard(thread)

    return _uncompiled(through) if traced else through


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, kept from `torch.compile`, which would rewrite the checks' NumPy calls."""
    disabled: list[Callable[..., Any]] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        if not disabled:
            if "torch._dynamo" not in modules:
                return function(*args, **kwargs)
            disabled.append(modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call
