"""What specguard knows of one library, and how that is found."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from specguard import registry
from specguard.guarding.interceptor import Interceptor
from specguard.guarding.settings import Settings

if TYPE_CHECKING:
    from specguard.sources import Request, Source

_PACKAGE = "specguard.libraries"
#: What a reader is offered: the text of a location; the path of a folder; an open HDF5 file; the
#: contents of a pickle; or those of a `torch.save` file, paired with the function that unwraps them.
SavedAs = Literal["address", "folder", "hdf5", "pickle", "torch"]


class Library(NamedTuple):
    """`specguard.libraries.NAME.LIBRARY`, where NAME is the library's own top-level package."""

    #: By the name of the library's class. Each also guards the subclasses of that class.
    interceptors: Mapping[str, type[Interceptor]] = {}
    #: For the library's saved forms. Each gives None for what is not its own.
    readers: Mapping[SavedAs, Callable[[Any, Request], Source | None]] = {}
    #: The oldest supported version, if one is stated. With an older one, guards do what they can and say so.
    oldest: str | None = None
    #: The name under which it is installed, if only that tells its version.
    distribution: str | None = None
    #: By the name of a class that users may well try, why it cannot be guarded.
    refusals: Mapping[str, str] = {}


@functools.cache
def libraries() -> tuple[str, ...]:
    """The names of the known libraries. Their modules import no framework."""
    names = (module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))
    return tuple(name for name in names if name != "custom" and not name.startswith("_"))


def library(name: str) -> Library:
    return importlib.import_module(f"{_PACKAGE}.{name}").LIBRARY


class Installed(NamedTuple):
    """A library as the program has imported it."""

    name: str
    version: str
    oldest: str | None

    @property
    def is_too_old(self) -> bool:
        return self.oldest is not None and () < _release(self.version) < _release(self.oldest)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def installed(kind: type[Interceptor]) -> Installed | None:
    """The library that an interceptor is written for, unless it is for hand-written classes."""
    name = kind.__module__.removeprefix(f"{_PACKAGE}.").partition(".")[0]
    if name not in libraries():
        return None
    version = getattr(sys.modules.get(name), "__version__", None) or _version(library(name).distribution)
    return Installed(name, str(version), library(name).oldest)


@functools.cache
def _version(distribution: str | None) -> str:
    if distribution is None:
        return ""
    from importlib import metadata  # a slow import, which most guards never need

    return next((found.version for found in metadata.distributions(name=distribution)), "")


def _release(version: str) -> tuple[int, ...]:
    """(2, 3) for "2.3.0a1", and () for text that is no version."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


def find(base: type, settings: Settings) -> type[Interceptor] | None:
    if settings.insert or settings.sample:
        return importlib.import_module(f"{_PACKAGE}.custom").Custom
    for ancestor in base.__mro__:
        name = ancestor.__module__.partition(".")[0]
        if name in libraries() and (kind := library(name).interceptors.get(ancestor.__name__)):
            return kind
        if kind := registry.interceptors().get(registry.name_of(ancestor)):
            return kind
    return None


def refusal(base: type) -> str | None:
    """Why a class that `find` does not know cannot be guarded, if its library says so."""
    for ancestor in base.__mro__:
        name = ancestor.__module__.partition(".")[0]
        if name in libraries() and (reason := library(name).refusals.get(ancestor.__name__)):
            return reason
    return None
