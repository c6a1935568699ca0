"""What specguard knows of one library, and how that is found."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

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


@functools.cache
def libraries() -> tuple[str, ...]:
    """The names of the known libraries. Their modules import no framework."""
    names = (module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))
    return tuple(name for name in names if name != "custom" and not name.startswith("_"))


def library(name: str) -> Library:
    return importlib.import_module(f"{_PACKAGE}.{name}").LIBRARY


def find(base: type, settings: Settings) -> type[Interceptor] | None:
    if settings.insert or settings.sample:
        return importlib.import_module(f"{_PACKAGE}.custom").Custom
    for ancestor in base.__mro__:
        name = ancestor.__module__.partition(".")[0]
        if name in libraries() and (kind := library(name).interceptors.get(ancestor.__name__)):
            return kind
    return None
