"""How much a user's own buffer holds, and can hold. It is read from attributes, and none of the user's code runs."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import Array, containers, describe

_CAPACITY = re.compile(
    r"_*(capacity|maxlen|max_?(size|len|length)|(buffer|mem|memory|replay)_(size|limit|capacity)|size|limit)"
)
_CURSOR = re.compile(
    r"(\w*_)?(ptr|pos|position|idx|index|cursor|size|count|counter|cntr|top|entries|write|num|t)"
)
_FEWEST_SLOTS = 8
#: Calls of an insert that chooses what to keep, as a reservoir does.
_CHOOSES = {
    "random",
    "rand",
    "randint",
    "randrange",
    "randperm",
    "integers",
    "choice",
    "argsort",
    "topk",
    "sorted",
}


def _attributes(buffer: Any) -> dict[str, Any]:
    return getattr(buffer, "__dict__", {})


def _lists(buffer: Any) -> list[Any]:
    return [x for x in (buffer, *_attributes(buffer).values()) if isinstance(x, list | collections.deque)]


def _arrays(buffer: Any) -> Iterator[Array]:
    for value in _attributes(buffer).values():
        for leaf in (containers.keyed(value) or {"": value}).values():
            array = describe(leaf) if type(leaf).__name__ in ("ndarray", "Tensor") else None
            if array is not None and array.shape and array.shape[0] and not array.hidden:
                yield array


def only_appends(buffer: Any) -> bool:
    """After one insert: whether that is now the only item of a list, with no arrays beside it."""
    return max(lengths(buffer), default=0) == 1 and next(_arrays(buffer), None) is None


def is_filled(buffer: Any) -> bool:
    """Whether it seems to hold steps."""
    firsts = (next(_bare(steps), None) for steps in _lists(buffer))
    if any(type(first) is tuple or containers.kind(first) for first in firsts):
        return True
    own = _attributes(buffer)
    cursors = [x for name, x in own.items() if type(x) is int and _CURSOR.fullmatch(name)]
    if 0 in cursors and own.get("full") is not True:
        return False
    # Smaller arrays may be flags that start as ones, or constants such as the discounts of n steps.
    largest = max(_arrays(buffer), key=lambda array: math.prod(array.value.shape), default=None)
    if largest is None or len(largest.value) < _FEWEST_SLOTS or largest.dtype == "string":
        return False
    if largest.device != "cpu":  # to look would be to wait for the device, so this takes the careful view
        return True
    first = largest.value[:2]
    return any(x is not None for x in first.flat) if largest.dtype == "object" else bool(first.any())


def _bare(steps: Any) -> Iterator[Any]:
    return (list if isinstance(steps, list) else collections.deque).__iter__(steps)


def capacities(buffer: Any, method: Any) -> dict[str, int]:
    """The numbers that may be its capacity, by name. There is none if the method chooses which rows to keep."""
    if _CHOOSES.intersection(getattr(getattr(method, "__code__", None), "co_names", ())):
        return {}
    named = {name: x for name, x in _attributes(buffer).items() if _CAPACITY.fullmatch(name)}
    if limits := [x.maxlen for x in _lists(buffer) if isinstance(x, collections.deque) and x.maxlen]:
        named["maxlen"] = max(limits)  # a shorter one holds the last n steps, or recent scores
    return {
        name.lstrip("_"): int(x) for name, x in named.items() if isinstance(x, int | np.integer) and x > 0
    }


def has_slot_for_each_row(buffer: Any, record: Any, capacity: int) -> bool:
    """Whether the storage is `capacity` rows of this record. A slot might instead take a whole episode."""
    slots = {
        _squeezed(array.shape[1:]) for array in _arrays(buffer) if array.shape and array.shape[0] == capacity
    }
    given = [
        array.shape for _, leaf in containers.leaves(record) if (array := describe(leaf)) and array.shape
    ]
    rows = {_squeezed(shape[1:]) for shape in given}
    return bool(rows) and rows <= slots and max(map(len, slots)) == max(map(len, rows))


def _squeezed(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return tuple(size for size in shape if size != 1)


def lengths(buffer: Any) -> list[int]:
    return [(list if isinstance(x, list) else collections.deque).__len__(x) for x in _lists(buffer)]
