"""Finding the preallocated arrays of a user's own class, and reading a few of their rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import Array, containers, describe, dtypes
from specguard.expecting.unlisted import attributes
from specguard.report import Path

_MOST_COLUMNS, _MOST_COUNTERS, _LARGEST_ROW = 64, 12, 1 << 22
NUMBERS = ("bool", *dtypes.INT_RANGE, *dtypes.FLOAT_MAX)


def columns(buffer: Any) -> dict[Path, Array]:
    """The buffer's arrays of numbers that have a row for each step, by their place among its attributes."""
    found = {}
    for name, value in _attributes(buffer).items():
        small = isinstance(value, dict | list | tuple) and len(value) <= _MOST_COLUMNS
        for key, inner in [
            ((), value),
            *(((k,), x) for k, x in (containers.children(value) or {} if small else {}).items()),
        ]:
            array = describe(inner) if hasattr(type(inner), "__setitem__") else None
            if array is not None and array.dtype in NUMBERS and not array.hidden and (array.shape or (0,))[0]:
                found[(*name, *key)] = array
    return found


def _attributes(buffer: Any) -> dict[Path, Any]:
    """The buffer's attributes, and then those of the plain objects among them, such as a ring for each field."""
    slots = (name for base in type(buffer).__mro__ for name in vars(base).get("__slots__", ()))
    own = {name: getattr(buffer, name, None) for name in slots if not name.startswith("__")}
    own.update(getattr(buffer, "__dict__", {}))
    found: dict[Path, Any] = {(name,): value for name, value in own.items()}
    for name, value in own.items():
        if not type(value).__module__.startswith("specguard") and not hasattr(type(value), "__array__"):
            inside = None if isinstance(value, dict | list | tuple) else attributes(value)
            found.update({(name, key): inner for key, inner in (inside or {}).items()})
    return found


def as_stored(values: NDArray[Any], column: Array) -> NDArray[Any] | None:
    """The row that assigning `values` would give. None if it would fail."""
    shape = tuple(size or 0 for size in (column.shape or ())[1:])
    with np.errstate(all="ignore"):
        cast = (
            dtypes.rounded(values, column.dtype)
            if column.dtype in dtypes.FLOAT_MAX
            else values.astype(column.dtype)
        )
    while cast.ndim > len(shape) and cast.shape[0] == 1:
        cast = cast[0]
    try:
        return np.broadcast_to(cast, shape)
    except ValueError:
        return None


def is_preallocated(found: dict[Path, Array]) -> bool:
    """Whether some attribute has a row for each step, as opposed to being a list of the steps' own arrays."""
    return any(len(array.shape or ()) > 1 and isinstance(place[-1], str) for place, array in found.items())


def is_named_alike(field: Path, column: Path) -> bool:
    ours, theirs = (str(path[-1] if path else "").strip("_").lower() for path in (field, column))
    stem = theirs.removesuffix("_buf").removesuffix("_buffer").removesuffix("_memory").removesuffix("s")
    return ours.removesuffix("s") == stem or (len(stem) > 2 and ours.startswith(stem) and "_" not in ours)


def read_counters(buffer: Any) -> dict[Path, int]:
    own = _attributes(buffer).items()
    return dict(
        [(name, int(x)) for name, x in own if type(x) is int or isinstance(x, np.integer)][:_MOST_COUNTERS]
    )


def read_rows(found: dict[Path, Array], rows: list[int]) -> dict[tuple[Path, int], NDArray[Any]]:
    result = {}
    for place, column in list(found.items())[:_MOST_COLUMNS]:
        length, *row = (size or 0 for size in column.shape or ())
        for at in {number % length for number in rows} if math.prod(row) <= _LARGEST_ROW else ():
            result[place, at] = np.array(column.backend.to_numpy(column.value[at]))
    return result
