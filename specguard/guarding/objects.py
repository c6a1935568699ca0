"""Guarding an object that already exists."""

from __future__ import annotations

from typing import Any

from specguard.guarding import stored
from specguard.guarding.attachment import TABLE, attach, attached, connect, prepare
from specguard.guarding.fields import FieldInterceptor
from specguard.guarding.guard import Guard
from specguard.guarding.library import find
from specguard.guarding.settings import Settings
from specguard.report.text import escape


def guard_object(buffer: Any, settings: Settings, guard: Guard | None = None) -> Any:
    """The guarded object: `buffer` itself or, where its class cannot be swapped, a copy.

    `guard` is for an object that shares another's counters; see `Guard.child`. If the guard cannot be built,
    `buffer` is left as it was.
    """
    old, previous = type(buffer), attached(buffer)
    kind = find(old, settings)
    if kind is not None and issubclass(kind, FieldInterceptor):
        attach(buffer, prepare(buffer, kind(guard or Guard(settings, escape(old.__name__)))))
        return buffer
    cls = stored.guarded_class(old, settings)
    try:
        object.__setattr__(buffer, "__class__", cls)
    except TypeError:  # built-in types, and classes with __slots__
        try:
            copy = stored.copy_as(buffer, cls)
        except TypeError as error:
            name = escape(old.__name__)
            raise TypeError(
                f"this {name} can neither change its class nor be copied ({escape(error)}).\n"
                f"Fix: guard the class, and build the buffer from that: specguard.guard({name}, ...)(...)"
            ) from None
        prepare(copy, connect(copy, guard))
        return copy
    try:
        prepare(buffer, connect(buffer, guard))
    except BaseException:
        object.__setattr__(buffer, "__class__", old)
        TABLE.pop(id(buffer), None)
        if previous is not None:
            attach(buffer, previous)
        raise
    return buffer
