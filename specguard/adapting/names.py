"""The adapters by name."""

from __future__ import annotations

from typing import Any

from specguard.report.text import unknown

DEFAULT = frozenset({"axes", "cast", "split", "detach", "copy", "device"})
ADAPTERS = DEFAULT | {"transpose", "reshape", "clip", "drop_extra"}


class Refusal(Exception):
    """An adapter would lose data or have to guess. The argument says why."""


def parse_adapters(value: Any) -> frozenset[str]:
    if value is True or value is False or value is None:
        return DEFAULT if value else frozenset()
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset):
        raise TypeError(f"expected True, False or a list of adapter names, got {type(value).__name__}")
    for name in names:
        if not isinstance(name, str) or name not in ADAPTERS:
            raise ValueError(unknown("adapter", name, sorted(ADAPTERS)))
    return frozenset(names)
