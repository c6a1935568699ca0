"""Which integration belongs to which object.

The link is kept here and not on the object, because libraries save, track and search their `__dict__`.
"""

from __future__ import annotations

import weakref
from typing import Any

from specguard.guarding.interceptor import Interceptor

TABLE: dict[int, tuple[weakref.ref[Any], Interceptor]] = {}


def attached(buffer: Any) -> Interceptor | None:
    entry = TABLE.get(id(buffer))
    return entry[1] if entry is not None and entry[0]() is buffer else None


def attach(buffer: Any, integration: Interceptor) -> None:
    key, table = id(buffer), TABLE  # the module's names may be gone when the interpreter exits
    table[key] = (weakref.ref(buffer, lambda _: table.pop(key, None)), integration)


def guarded_objects() -> list[tuple[Any, Interceptor]]:
    alive = ((reference(), integration) for reference, integration in list(TABLE.values()))
    return [pair for pair in alive if pair[0] is not None]


def detach(buffer: Any) -> None:
    TABLE.pop(id(buffer), None)
