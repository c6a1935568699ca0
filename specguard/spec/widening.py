"""Fields that allow for what storing does to correct data: other dtypes, wider bounds, rearranged elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import dtypes
from specguard.report import SpecError
from specguard.spec.editing import changed, map_arrays, unbounded
from specguard.spec.field import Field


def retyped(field: Field, *names: str) -> Field:
    """`field` with these dtypes in each array. Bounds that one of them cannot hold go."""

    def one(array: Field) -> Field:
        try:
            return changed(array, dtype=names)
        except SpecError:
            return changed(unbounded(array), dtype=names)

    return map_arrays(field, one)


def also(field: Field, *names: str) -> Field:
    """`field` with these dtypes allowed in each array, after its own."""

    def one(array: Field) -> Field:
        own = array.dtype or ()
        new = [name for name in names if not set(dtypes.members((name,))) <= set(dtypes.members(own))]
        return retyped(array, *own, *new) if new else array

    return map_arrays(field, one)


def rearranged(array: Field, move: Callable[[Any], Any], shape: tuple[int, ...]) -> Field:
    """An array of `shape` with its elements and their bounds laid out as `move` lays out a NumPy array."""
    bounds = {
        key: move(np.broadcast_to(np.array(bound, object), shape)).tolist()
        for key, bound in (("min", array.min), ("max", array.max))
        if isinstance(bound, tuple)
    }
    return changed(array, shape=move(np.broadcast_to(False, shape)).shape, **bounds)


def widened(array: Field, low: Any, high: Any) -> Field:
    """An array whose bounds take in `low` and `high` as well."""
    bounds = {
        key: pick(np.array(bound, float), limit)
        for key, bound, pick, limit in (
            ("min", array.min, np.minimum, low),
            ("max", array.max, np.maximum, high),
        )
        if bound is not None
    }
    return changed(array, **bounds, values=None)


def as_float64(field: Field) -> Field:
    """A reward that is read as float64, whatever it was. float32(0.1) is then a little more than 0.1."""

    def one(array: Field) -> Field:
        low, high = (dtypes.rounded(np.array(bound, float), "float32") for bound in (array.min, array.max))
        values = array.values and [*array.values, *dtypes.rounded(array.values, "float32").tolist()]
        return changed(widened(changed(array, dtype="float64"), low, high), values=values)

    return map_arrays(field, one)


def is_float(field: Field) -> bool:
    return field.dtype is not None and set(dtypes.members(field.dtype)) <= dtypes.FLOAT_MAX.keys()
