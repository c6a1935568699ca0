"""Looking at the code that calls a buffer, for what the buffer is never told.

Some libraries store normalised observations, and do not show the buffer the wrapper that made them. Without
finding that wrapper, a guard could hold no observation to its bounds.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

_MOST_FRAMES = 16


def variables() -> Iterator[list[Any]]:
    """The values of each caller's variables, nearest first, less specguard's own."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        frame = frame and frame.f_back
        if frame is None:
            return
        if frame.f_globals.get("__name__", "").partition(".")[0] != "specguard":
            yield list(frame.f_locals.values())
