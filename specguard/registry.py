"""The libraries and rules that come from outside specguard: by `register`, or by an installed package's entry point.

It imports neither NumPy nor any package of others until it is asked what there is.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from specguard.report.text import escape, first_line_of

GROUP = "specguard.extensions"
#: A class by its top-level package and its name, so that it is known without being imported.
ClassName = tuple[str, str]


class EntryPoint(NamedTuple):
    name: str
    #: "module:Class"
    target: str


#: The `Interceptor` for each class, and the inner `Rule` for each rule's name. `specguard.extend` fills them.
INTERCEPTORS: dict[ClassName, Any] = {}
RULES: dict[str, Any] = {}
#: Told of each class that a library is registered for: its name, and the class itself if that was given.
LISTENERS: list[Callable[[ClassName, type | None], None]] = []


class _Loading:
    #: Other threads wait until all are loaded. The loading thread may come back in, from a package's own import.
    lock = threading.RLock()
    has_begun = has_ended = False
    #: Those to load, and afterwards those that did load. None until the installed packages have been searched.
    entry_points: list[EntryPoint] | None = None


def name_of(cls: type) -> ClassName:
    """A spawned worker's copy of the script counts as the script."""
    package = str(cls.__module__).partition(".")[0]
    return "__main__" if package == "__mp_main__" else package, cls.__name__


def interceptors() -> dict[ClassName, Any]:
    load()
    return INTERCEPTORS


def rules() -> tuple[Any, ...]:
    """In order of name, so that a report does not depend on the order of registration."""
    if not _Loading.has_ended:
        load()
    return tuple(RULES[name] for name in sorted(RULES)) if RULES else ()


def load() -> list[EntryPoint]:
    """Register what the entry points name, once in each process. Returns those that are not broken."""
    if not _Loading.has_ended:
        with _Loading.lock:
            if not _Loading.has_begun:
                _Loading.has_begun = True
                try:
                    found = _installed() if _Loading.entry_points is None else _Loading.entry_points
                    _Loading.entry_points = list(filter(_register, found))
                    _Loading.has_ended = True
                finally:  # after an interrupt, the next call tries again
                    _Loading.has_begun = _Loading.has_ended
    return _Loading.entry_points or []


def inherit(entry_points: Iterable[Sequence[str]]) -> None:
    """For a child process: use what `load` gave in the parent, which has warned of the broken ones."""
    if not _Loading.has_begun:
        _Loading.entry_points = [EntryPoint(*each) for each in entry_points]


def _register(entry_point: EntryPoint) -> bool:
    import pkgutil

    try:
        importlib.import_module("specguard.extend").register(pkgutil.resolve_name(entry_point.target))
    except (Exception, SystemExit) as error:
        _warn(f"the extension {entry_point.name} ({entry_point.target}) is left out", error)
        return False
    return True


def _warn(what: str, error: BaseException) -> None:
    """It is logged, since a Python warning would stop a program that has made warnings errors."""
    cause = first_line_of(error)[:300]
    logging.getLogger("specguard").warning("specguard: %s: %s", escape(what), escape(cause))


def _installed() -> list[EntryPoint]:
    if not any(map(_may_have_entry_points, sys.path)):
        return []
    from importlib import metadata

    # `metadata.entry_points` would give up on all packages if the records of one were damaged.
    found: dict[EntryPoint, None] = {}
    seen: set[str] = set()
    for distribution in metadata.distributions():
        try:
            if GROUP in (distribution.read_text("entry_points.txt") or "") and distribution.name not in seen:
                seen.add(distribution.name)
                own = distribution.entry_points.select(group=GROUP)
                found |= dict.fromkeys(EntryPoint(each.name, each.value) for each in own)
        except Exception as error:
            _warn("the entry points of an installed package cannot be read", error)
    return sorted(found)


def _may_have_entry_points(folder: str) -> bool:
    """Importing `importlib.metadata` takes longer than most checks, and most environments have no extension."""
    try:
        names = [name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info"))]
    except (OSError, TypeError) as error:
        return isinstance(error, NotADirectoryError)  # a zip file
    for name in names:
        with contextlib.suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
            if GROUP.encode() in file.read():
                return True
    return False
