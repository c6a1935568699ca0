"""The objects that a buffer, an agent or an env holds. Some of them may have guards of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.guarding import Interceptor
from specguard.guarding.attachment import attached
from specguard.guarding.settings import settings_of

_MOST_PARTS = 1024


def guarded_parts(buffer: Any) -> list[Interceptor]:
    """The guarded objects that `buffer` holds, and those that they hold in turn, as wrappers of an env do."""
    holders, found = [buffer], dict[int, Interceptor]()
    for holder in holders:
        for part in parts(holder):
            interceptor = None if settings_of(type(part)) is None else attached(part)
            if interceptor is not None and part is not buffer and id(part) not in found:
                found[id(part)] = interceptor
                holders.append(part)
    return list(found.values())


def parts(buffer: Any) -> list[Any]:
    """What `buffer` holds, directly or in a list or dict."""
    return [part for value in list(getattr(buffer, "__dict__", {}).values()) for part in _members(value)]


def _members(value: Any) -> Iterator[Any]:
    yield value
    listed = type(value) in (list, tuple) or (
        type(value) is np.ndarray and value.dtype == object and value.ndim
    )
    if (listed or type(value) is dict) and len(value) <= _MOST_PARTS:
        yield from value if listed else value.values()
