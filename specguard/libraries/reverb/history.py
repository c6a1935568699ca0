"""Reading the columns that an item takes from a trajectory writer's history."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.arrays import describe
from specguard.spec import Field


def field_of(column: Any) -> Field:
    array = describe(np.zeros((), column.dtype))
    dtype = "string" if array is None or array.dtype == "object" else array.dtype
    return Field(dtype, column.shape if column.is_squeezed else (None, *column.shape[1:]))


def values(column: Any, reads: bool, bounded: bool) -> Any:
    """The column's values where they matter, since reading them means decompressing; else only its form."""
    dtype = np.dtype(column.dtype)
    if reads and (dtype.kind in "fcV" or (bounded and dtype.kind in "iub")):
        return column.numpy()
    return np.broadcast_to(np.zeros((), "S1" if dtype.kind == "O" else dtype), column.shape)
