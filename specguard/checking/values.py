"""Faults in a record's values."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import PYTHON, devices, dtypes
from specguard.arrays.devices import Later
from specguard.arrays.ragged import Locator
from specguard.checking import hints, witnesses
from specguard.checking.axes import fits
from specguard.checking.limits import Limits, limits_of
from specguard.checking.structure import Leaf
from specguard.report import Path, Violation
from specguard.report.text import listing, quote
from specguard.spec import Field

_OUT_OF_BOUNDS = "values out of bounds"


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


def _work(leaves: list[Leaf], unchecked: list[tuple[Path, str]]) -> Iterator[tuple[Leaf, str, Limits]]:
    """The leaves that have values to read, each with the dtype and the limits by which they are judged."""
    for leaf in leaves:
        dtype = judged_as(leaf)
        if dtype is None or not (limits := limits_of(leaf.field, dtype)).needed:
            continue
        if leaf.array.hidden:
            unchecked.append((leaf.path, leaf.array.hidden))
        elif 0 not in (leaf.array.shape or ()):
            # Bounds given per element mean nothing against another shape.
            if not (limits.low is None or limits.uniform or _ends_right(leaf)):
                limits = Limits(Field(dtype, finite=leaf.field.finite), dtype)
            if limits.needed:
                yield leaf, dtype, limits


def faults(
    leaves: list[Leaf], unchecked: list[tuple[Path, str]], deferred: bool = False
) -> Iterator[Violation]:
    """An array on an accelerator is copied to the host only if it has a fault. With `deferred`, it is left out."""
    work = list(_work(leaves, unchecked))
    on_device = {at: on for at, (leaf, _, _) in enumerate(work) if (on := devices.reductions(leaf.array))}
    passed = set(on_device) if deferred else set()
    if on_device and not deferred:
        with contextlib.suppress(RuntimeError, TypeError):  # the device may lack an operation for this dtype
            found = devices.settle(
                [witnesses.find(work[at][0].array, work[at][2], on) for at, on in on_device.items()]
            )
            passed = {at for at, witness in zip(on_device, found, strict=True) if witness is None}
    for position, (leaf, dtype, limits) in enumerate(work):
        if position in passed:
            continue
        try:
            x = on_host(leaf, dtype)
        except Exception as error:  # such as a deleted JAX buffer
            unchecked.append((leaf.path, f"values that could not be read: {type(error).__name__}"))
            continue
        if not limits.passes(x) and not _passes_once_rounded(leaf, dtype, x):
            yield from _explained(leaf, limits, x)


class LateFault(NamedTuple):
    violation: Violation
    #: One step of the field: zeros, and the bad value in its place.
    step: NDArray[Any]


def later(leaves: list[Leaf]) -> list[Later[LateFault | None]]:
    """What `faults` leaves out with `deferred`. By then the arrays are gone, so each names one bad element."""
    return [
        witnesses.find(leaf.array, limits, on).then(
            functools.partial(
                _late_fault,
                replace(leaf, array=replace(leaf.array, value=None), rows=None),
                limits,
                leaf.rows.locator() if leaf.rows else tuple,
            )
        )
        for leaf, _, limits in _work(leaves, [])
        if (on := devices.reductions(leaf.array))
    ]


def _late_fault(
    leaf: Leaf, limits: Limits, locate: Locator, witness: witnesses.Witness | None
) -> LateFault | None:
    if witness is None:
        return None
    index, value, shape = witness.index, witness.value, tuple(size or 0 for size in leaf.array.shape or ())
    if limits.non_finite(value):
        code, (expected, hint, problem) = "non_finite", hints.non_finite(leaf.field, bool(np.isnan(value)))
    elif limits.uniform and _passes_once_rounded(leaf, leaf.array.dtype, value):
        return None
    else:
        code, expected, hint, problem = (
            "bounds",
            _allowance(leaf.field, shape, index),
            hints.BOUNDS,
            _OUT_OF_BOUNDS,
        )
    start = max(len(shape) - len(leaf.field.shape), 0)
    step = np.zeros(shape[start:], value.dtype)
    step[index[start:]] = value
    return LateFault(Violation(code, leaf.path, expected, str(value[()]), hint, locate(index), problem), step)


def _passes_once_rounded(leaf: Leaf, dtype: str, x: NDArray[Any]) -> bool:
    """float32(0.1), promoted to float64, is above a bound of 0.1. Its dtype is then its only fault."""
    allowed = dtypes.members(leaf.field.dtype or ())
    if dtype in allowed or not {dtype, allowed[0]} <= dtypes.FLOAT_MAX.keys() or not _ends_right(leaf):
        return False
    return limits_of(leaf.field, allowed[0]).passes(dtypes.rounded(x, allowed[0]))


def _ends_right(leaf: Leaf) -> bool:
    shape, own = leaf.array.shape or (), leaf.field.shape
    return len(shape) >= len(own) and fits(own, shape[len(shape) - len(own) :])


def _explained(leaf: Leaf, limits: Limits, x: NDArray[Any]) -> Iterator[Violation]:
    bad = limits.non_finite(x)
    if bad.any():
        expected, hint, problem = hints.non_finite(leaf.field, bool(np.isnan(x).any()))
        yield _fault("non_finite", leaf, bad, x, hint, problem, expected)
    bad = limits.outside(x)
    if bad.any():
        yield _fault("bounds", leaf, bad, x, hints.BOUNDS, _OUT_OF_BOUNDS)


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
