"""Searching an object for the arrays that it has stored."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers, memory

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, np.float32, np.float64, np.int64, np.bool_})
_END = object()


class Search:
    """One search of a buffer. An array in a plain attribute is no stored step; one in a collection is."""

    def __init__(self, buffer: Any, most: float = math.inf) -> None:
        self._buffer, self._most = buffer, most
        #: How many objects it has looked at, and whether there were more than `most`.
        self.seen, self.cut_short = 0, False

    def regions(self) -> Iterator[tuple[memory.Region, int]]:
        """The memory of each stored array, with the length of the longest collection around it.

        It takes one item from each container in turn, so that a large one does not hold up the others.
        """
        entered = {id(self._buffer): self._buffer}
        queue = collections.deque(_contents(self._buffer, 0))
        while queue:
            items, rows = queue.popleft()
            try:
                item = next(items, _END)
            except RuntimeError:  # another thread has changed the collection
                item, self.cut_short = _END, True
            if item is _END:
                continue
            self.seen += 1
            if self.seen > self._most:
                self.cut_short = True
                return
            queue.append((items, rows))
            if (region := memory.region(item)) is not None:
                if rows:
                    yield region, rows
            elif id(item) not in entered and not _is_env(item):
                entered[id(item)] = item
                queue.extend(_contents(item, rows))


def _is_env(x: Any) -> bool:
    return hasattr(type(x), "step") and hasattr(type(x), "reset")


def _contents(x: Any, rows: int) -> list[tuple[Iterator[Any], int]]:
    """Iterators over what is directly inside `x`, each with the number of rows that its items belong to."""
    try:
        if isinstance(x, collections.deque | list) or (isinstance(x, np.ndarray) and x.dtype == object):
            rows = max(rows, len(x))
            # The newest step is at the end, unless the buffer is a ring.
            ends = [_objects(reversed(x), reversed(x)), *([_objects(x, x)] if len(x) > 100 else [])]
            return [(items, rows) for items in (*ends, iter(list(getattr(x, "__dict__", {}).values())))]
        if isinstance(x, dict):
            numbered = not isinstance(next(iter(x), ""), str)
            items = _objects(reversed(x.values()), reversed(x.values()))
            return [(items, max(rows, len(x)) if numbered else rows)]
        if isinstance(x, tuple):
            return [(_objects(x, x), rows)]
        named = containers.keyed(x)
        if named is None and (callable(x) or type(x).__name__ == "module"):
            return []
        slots = (name for name in getattr(type(x), "__slots__", ()) if not name.startswith("__"))
        values = [
            *(named or getattr(x, "__dict__", {})).values(),
            *(getattr(x, name, None) for name in slots),
        ]
        return [(_objects(values, values), rows)]
    except Exception:  # an object that cannot be looked into holds nothing that we can see
        return []


def _objects(items: Iterable[Any], same_items: Iterable[Any]) -> Iterator[Any]:
    """The items, less numbers, text and None. It skips a million priorities or empty slots at the speed of C."""
    return itertools.compress(items, map(operator.not_, map(_PLAIN.__contains__, map(type, same_items))))
