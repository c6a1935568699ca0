"""Which interceptor belongs to which object.

The link is kept here and not on the object, because libraries save, track and search their `__dict__`.
"""

from __future__ import annotations

import weakref
from typing import Any

from specguard.guarding import needs
from specguard.guarding.guard import Guard
from specguard.guarding.interceptor import Interceptor
from specguard.guarding.library import find
from specguard.guarding.settings import settings_of
from specguard.report.text import escape

TABLE: dict[int, tuple[weakref.ref[Any], Interceptor]] = {}


def attached(buffer: Any) -> Interceptor | None:
    entry = TABLE.get(id(buffer))
    return entry[1] if entry is not None and entry[0]() is buffer else None


def attach(buffer: Any, interceptor: Interceptor) -> None:
    key, table = id(buffer), TABLE  # the module's names may be gone when the interpreter exits
    table[key] = (weakref.ref(buffer, lambda _: table.pop(key, None)), interceptor)


def guarded_objects() -> list[tuple[Any, Interceptor]]:
    alive = ((reference(), interceptor) for reference, interceptor in list(TABLE.values()))
    return [pair for pair in alive if pair[0] is not None]


def connect(buffer: Any, guard: Guard | None = None) -> Interceptor:
    """Give an object of a guarded class a new interceptor."""
    cls, settings = type(buffer), settings_of(type(buffer))
    kind = find(cls, settings) if settings else None
    assert settings is not None and kind is not None
    attach(buffer, interceptor := kind(guard or Guard(settings, escape(cls.__name__))))
    return interceptor


def prepare(buffer: Any, interceptor: Interceptor | None = None) -> Interceptor:
    """Set up the interceptor of an object of a guarded class, unless that is done, and return it."""
    interceptor = interceptor or attached(buffer) or connect(buffer)
    if not interceptor.ready:
        needs.set_up(buffer, interceptor)
        interceptor.ready = True
    return interceptor
