"""Finding the object that feeds a buffer, for what the buffer is never told.

Some libraries store normalised observations, and do not show the buffer the wrapper that made them. So once data
seems to be wrong, the guard looks among the live objects for the algorithm or collector that owns the buffer.
"""

from __future__ import annotations

import gc
import traceback
from typing import Any

#: The first faults each get a search. After them, only every fault whose number is a power of two does.
_FREE_SEARCHES = 8


def instances(cls: type) -> list[Any]:
    """The live objects of a class and its subclasses. It takes about as long as one garbage collection."""
    classes = [cls]
    for known in classes:
        classes += type.__subclasses__(known)
    frames = (frame for frame, _ in traceback.walk_stack(None) if "collect" in frame.f_code.co_name)
    # After `gc.freeze()` that misses old objects, but whoever is collecting steps now is on the stack.
    busy = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_varnames[:1] == ("self",)]
    return [found for found in (*busy, *gc.get_referrers(*classes)) if cls in type(found).__mro__]


def is_time_to_search(faults: int) -> bool:
    """With `on_violation="warn"` a fault may come at every step, and searching each time would be slow."""
    return faults <= _FREE_SEARCHES or faults.bit_count() == 1
