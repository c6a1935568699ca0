"""What the converters for all libraries share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import describe, dtypes
from specguard.report import SpecError
from specguard.spec import Field, spelling
from specguard.spec.field import children, place_in_file


def bounded(dtype: Any, shape: Any, low: Any, high: Any, **keys: Any) -> Field:
    """An array field, without bounds that only say "no bound": infinity, or the dtype's own limit."""
    (name,) = spelling.dtype_names(dtype)
    least, most = _finite_limits(name)
    for key, bound, is_open, limit in (("min", low, operator.le, least), ("max", high, operator.ge, most)):
        array = None if bound is None else describe(bound) or describe(np.asarray(bound))
        if array is not None and not np.all(is_open(array.numpy().astype(object), limit)):
            keys[key] = array.numpy()
    return Field(name, shape, **keys)


def _finite_limits(dtype: str) -> tuple[Any, Any]:
    edge = dtypes.FLOAT_MAX.get(dtype)
    return (-edge, edge) if edge else dtypes.INT_RANGE.get(dtype, (0, 1))


def one_dtype(field: Field, target: str) -> str:
    names = dtypes.members(field.dtype or ())
    if len(names) != 1:
        refuse(target, "a field with more than one dtype")
    return names[0]


def bounds(field: Field, dtype: str) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The field's bounds as two arrays, with `values` widened to their range; None if it has none."""
    low, high = field.min, field.max
    if field.values is not None and dtype != "string":
        low, high = min(field.values) if low is None else low, max(field.values) if high is None else high
    if (low is None and high is None) or (
        dtype == "bool" and not np.any(low) and np.all(np.array(high) != 0)
    ):
        return None
    least, most = dtypes.limits(dtype)
    host = dtypes.on_host(dtype)
    return (
        np.array(least if low is None else low, object).astype(host),
        np.array(most if high is None else high, object).astype(host),
    )


def each_child(field: Field, write: Callable[[Field], Any]) -> dict[Any, Any]:
    written = {}
    for key, child in children(field).items():
        with spelling.under(*place_in_file(field, key)):
            written[key] = write(child)
    return written


def refuse(target: str, what: str) -> NoReturn:
    raise SpecError(f"{target} cannot express {what}")
