"""What an integration is, and how the one for a class is found."""

from __future__ import annotations

import contextlib
import functools
import importlib
import pkgutil
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from specguard.guarding.guard import Guard
from specguard.guarding.port import Port
from specguard.guarding.settings import Settings

_PACKAGE = "specguard.libraries"
_F = TypeVar("_F", bound=Callable[..., Any])


def intercepts(method: _F) -> _F:
    """Mark a method of an integration as standing in front of the buffer's method of the same name.

    It is called as `method(self, buffer, call, *args, **kwargs)`, where `call` is the buffer's own method,
    bound. While it runs, the buffer's other doors stand open, so that data is checked once.
    """
    method.is_intercept = True  # type: ignore[attr-defined]
    return method


class Interceptor:
    """Says which methods of a library's buffer carry data, and in what form. There is one per guarded object.

    It must not keep a reference to the buffer, which would then never be freed.
    """

    #: The library's classes that it guards, with their subclasses: "package.Class", the top-level package alone.
    targets: ClassVar[tuple[str, ...]] = ()
    #: Whether `specguard run` and `pytest --specguard` guard these objects as they are built.
    automatic: ClassVar[bool] = True
    #: Doors that work before `setup`, and so also while the buffer is being built or unpickled. "*" is all.
    early: ClassVar[tuple[str, ...]] = ()
    #: Whether its methods may be called under `tf.function` or `torch.compile`.
    traced: ClassVar[bool] = True
    #: Class methods that build a buffer with data in it, which no door has seen. Its contents are checked.
    loaders: ClassVar[tuple[str, ...]] = ()

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.ready = False
        #: The threads that are inside a door.
        self.inside: set[int] = set()

    @contextlib.contextmanager
    def unchecked(self) -> Iterator[None]:
        """Let this thread use the buffer's methods unchecked."""
        thread = threading.get_ident()
        already = thread in self.inside
        self.inside.add(thread)
        try:
            yield
        finally:
            if not already:
                self.inside.discard(thread)

    def setup(self, buffer: Any) -> None:
        """Read the built buffer: declare its layout, refuse options, prepare ports.

        It runs when the guard is built; for an unpickled or copied buffer, at the first call.
        """

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        """What the buffer holds now, as (record, port) pairs. It changes nothing, not even random state.

        It is called on an integration that has not been set up, and `buffer` may be bare.
        """
        raise TypeError(f"the contents of {self.guard.policy.subject} cannot be read without changing it")

    def verify_contents(self, buffer: Any) -> bool:
        return all(self.guard.verify(record, port) for record, port in self.contents(buffer))

    @classmethod
    def doors(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        """The doors that apply to `base`, by the name of its method."""
        marked = {
            name: getattr(cls, name) for name in dir(cls) if hasattr(getattr(cls, name), "is_intercept")
        }
        named = {_SPECIAL.get(name, name): method for name, method in marked.items()}
        return {name: method for name, method in named.items() if any(name in vars(k) for k in base.__mro__)}


#: Doors for special methods go by plain names, since the integration itself is not to be called or indexed.
_SPECIAL = {f"on_{name}": f"__{name}__" for name in ("call", "getitem", "setitem")}


@functools.cache
def libraries() -> frozenset[str]:
    """The packages that have an integration. Each is a module of the same name, which imports no framework."""
    names = (module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))
    return frozenset(name for name in names if name != "custom" and not name.startswith("_"))


@functools.cache
def of_library(library: str) -> dict[str, type[Interceptor]]:
    """The integrations of one package, by the name of the class that each guards."""
    members = vars(importlib.import_module(f"{_PACKAGE}.{library}")).values()
    kinds = [member for member in members if isinstance(member, type) and issubclass(member, Interceptor)]
    names = ((target.partition("."), kind) for kind in kinds for target in vars(kind).get("targets", ()))
    return {name: kind for (package, _, name), kind in names if package == library}


def find(base: type, settings: Settings) -> type[Interceptor] | None:
    if settings.insert or settings.sample:
        return importlib.import_module(f"{_PACKAGE}.custom").Custom
    for ancestor in base.__mro__:
        library = ancestor.__module__.partition(".")[0]
        if library in libraries() and (kind := of_library(library).get(ancestor.__name__)):
            return kind
    return None
