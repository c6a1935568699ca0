"""Telling a library's classes apart without importing it."""

from __future__ import annotations

from typing import Any


def is_a(value: Any, *names: str) -> bool:
    """`isinstance` by name, which imports nothing and suits classes that only some versions have."""
    return any(base.__name__ in names for base in type(value).__mro__)
