"""Faults in a record's values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import PYTHON, dtypes
from specguard.checking import hints
from specguard.checking.axes import fits
from specguard.checking.limits import Limits, limits_of
from specguard.checking.structure import Leaf
from specguard.report import Path, Violation
from specguard.report.text import listing, quote
from specguard.spec import Field


def judged_as(leaf: Leaf) -> str | None:
    """The dtype in which the leaf's values are compared; None if they cannot be."""
    allowed, array = dtypes.members(leaf.field.dtype or ()), leaf.array
    if array.backend is PYTHON:
        return dtypes.fitting(array.value, allowed)
    if array.dtype in allowed:
        return array.dtype
    # Under the wrong dtype, numbers can still be held against the bounds.
    numbers = array.dtype in dtypes.FLOAT_MAX or array.dtype in dtypes.INT_RANGE
    return array.dtype if numbers and "string" not in allowed else None


def on_host(leaf: Leaf, dtype: str) -> NDArray[Any]:
    if leaf.array.backend is not PYTHON:
        return leaf.array.numpy()
    if dtype in dtypes.FLOAT_MAX:
        return dtypes.rounded(float(leaf.array.value), dtype)
    return np.array(leaf.array.value, object if dtype == "string" else dtype)


def faults(leaves: list[Leaf], unchecked: list[tuple[Path, str]]) -> Iterator[Violation]:
    work = []
    for leaf in leaves:
        dtype = judged_as(leaf)
        if dtype is None or not (limits := limits_of(leaf.field, dtype)).needed:
            continue
        if leaf.array.hidden:
            unchecked.append((leaf.path, leaf.array.hidden))
        elif 0 not in (leaf.array.shape or ()):
            # Bounds given per element mean nothing against another shape.
            fitted = limits.low is None or limits.uniform or _ends_right(leaf)
            work.append(
                (leaf, dtype, limits if fitted else Limits(Field(dtype, finite=leaf.field.finite), dtype))
            )
    digests = _digests(work)
    for position, (leaf, dtype, limits) in enumerate(work):
        try:
            if position in digests and limits.passes(digests[position]):
                continue
            x = on_host(leaf, dtype)
        except Exception as error:  # such as a deleted JAX buffer
            unchecked.append((leaf.path, f"values that could not be read: {type(error).__name__}"))
            continue
        if not limits.passes(x) and not _passes_once_rounded(leaf, dtype, x):
            yield from _explained(leaf, limits, x)


def _passes_once_rounded(leaf: Leaf, dtype: str, x: NDArray[Any]) -> bool:
    """float32(0.1), promoted to float64, is above a bound of 0.1. Its dtype is then its only fault."""
    allowed = dtypes.members(leaf.field.dtype or ())
    if dtype in allowed or not {dtype, allowed[0]} <= dtypes.FLOAT_MAX.keys() or not _ends_right(leaf):
        return False
    return limits_of(leaf.field, allowed[0]).passes(dtypes.rounded(x, allowed[0]))


def _ends_right(leaf: Leaf) -> bool:
    shape, own = leaf.array.shape or (), leaf.field.shape
    return len(shape) >= len(own) and fits(own, shape[len(shape) - len(own) :])


def _digests(work: list[tuple[Leaf, str, Limits]]) -> dict[int, NDArray[Any]]:
    """For tensors on an accelerator, small host arrays that pass if the tensors do: one wait per device."""
    devices: dict[Any, dict[int, tuple[Any, int]]] = {}
    for position, (leaf, _, limits) in enumerate(work):
        array = leaf.array
        if array.device != "cpu":
            axes = (
                len(array.shape or ()) - limits.low.ndim
                if limits.by_extremes and limits.low is not None
                else 0
            )
            devices.setdefault((array.backend, array.device), {})[position] = (array.value, axes)
    digests: dict[int, NDArray[Any]] = {}
    for (backend, _), requests in devices.items():
        digests.update(zip(requests, backend.extremes(list(requests.values())) or (), strict=False))
    return digests


def _explained(leaf: Leaf, limits: Limits, x: NDArray[Any]) -> Iterator[Violation]:
    bad = limits.non_finite(x)
    if bad.any():
        expected, hint, problem = hints.non_finite(leaf.field, bool(np.isnan(x).any()))
        yield _fault("non_finite", leaf, bad, x, hint, problem, expected)
    bad = limits.outside(x)
    if bad.any():
        yield _fault("bounds", leaf, bad, x, hints.BOUNDS, "values out of bounds")


def _fault(
    code: str,
    leaf: Leaf,
    bad: NDArray[np.bool_],
    x: NDArray[Any],
    hint: str,
    problem: str,
    expected: str = "",
) -> Violation:
    index = tuple(int(i) for i in np.unravel_index(int(bad.argmax()), bad.shape))
    value, count = x[index], int(np.count_nonzero(bad))
    value = value.decode("utf-8", "replace") if isinstance(value, bytes) else value
    first = quote(value) if isinstance(value, str) else str(value)
    expected = expected or _allowance(leaf.field, x.shape, index)
    got = first + (f" (first of {count:,})" if count > 1 else "")
    return Violation(code, leaf.path, expected, got, hint, index, problem, _first_value=first)


def _allowance(field: Field, shape: tuple[int, ...], index: tuple[int, ...]) -> str:
    low, high = (
        None if bound is None else np.broadcast_to(np.array(bound, object), shape)[index]
        for bound in (field.min, field.max)
    )
    parts = [] if field.values is None else [f"one of {listing(field.values)}"]
    if low is not None and high is not None:
        parts.append(f"{low} to {high}")
    elif low is not None or high is not None:
        parts.append(f"at most {high}" if low is None else f"at least {low}")
    return ", ".join(parts)
