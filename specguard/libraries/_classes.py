"""Telling a library's classes apart without importing it."""

from __future__ import annotations

from typing import Any


def is_a(value: Any, *names: str) -> bool:
    """`isinstance` by name, which imports nothing and suits classes that only some versions have."""
    return any(base.__name__ in names for base in type(value).__mro__)


def overrides(value: Any, library: str, *names: str) -> bool:
    """Whether a class from outside the library defines one of these methods."""
    return any(
        base.__module__.partition(".")[0] != library and not vars(base).keys().isdisjoint(names)
        for base in type(value).__mro__
        if "__specguard__" not in vars(base)
    )
