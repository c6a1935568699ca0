"""Holding an array on an accelerator to its limits. If any element breaks them, one of a few witnesses does."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import Array
from specguard.arrays.devices import Later, Reductions
from specguard.checking.limits import Limits

#: A longer list of allowed values is searched, not compared one by one.
_FEW_VALUES = 8
_CONSTANTS: weakref.WeakKeyDictionary[Limits, dict[Hashable, list[Any]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Witness:
    index: tuple[int, ...]
    #: An array with no axes.
    value: NDArray[Any]


def find(array: Array, limits: Limits, on: Reductions) -> Later[Witness | None]:
    """An element that breaks the limits, and a NaN if there is one. The array must not be empty."""
    try:
        return _on_device(array, limits, on)
    except (RuntimeError, TypeError):  # the device lacks an operation for this dtype, or the memory
        found = _on_host(array.numpy(), limits)
        return Later(on, (), lambda: found)


def _on_host(x: NDArray[Any], limits: Limits) -> Witness | None:
    if limits.passes(x):
        return None
    nans = np.isnan(x) if limits.no_nan else np.False_
    bad = nans if nans.any() else limits.non_finite(x) | limits.outside(x)
    index = tuple(map(int, np.unravel_index(bad.argmax(), x.shape))) if x.shape else ()
    return Witness(index, np.array(x[index]))


def _on_device(array: Array, limits: Limits, on: Reductions) -> Later[Witness | None]:
    x, shape, dtype = on.plain(array.value), array.shape, array.dtype

    def witness(value: NDArray[Any], position: NDArray[Any]) -> Witness:
        index = np.unravel_index(int(position), shape) if shape else ()  # type: ignore[arg-type]
        return Witness(tuple(map(int, index)), on.restored(value, dtype))

    def of_extremes(least: Any, at_least: Any, greatest: Any, at_greatest: Any) -> Witness | None:
        pairs = ((least, at_least), (greatest, at_greatest))
        bad = [witness(value, at) for value, at in pairs if not limits.passes(on.restored(value, dtype))]
        return min(bad, key=lambda found: found.index, default=None)

    flat = x.reshape(-1)
    if limits.by_extremes and limits.uniform:
        return Later(on, (*on.extreme(flat, False), *on.extreme(flat, True)), of_extremes)
    worst, position = on.extreme(_badness(x, limits, on).reshape(-1), True)
    parts = worst, on.element(flat, position), position
    return Later(on, parts, lambda worst, value, position: witness(value, position) if worst else None)


def _badness(x: Any, limits: Limits, on: Reductions) -> Any:
    """For each element: 0 if it is fine, and more for a NaN than for any other fault."""
    xp, (low, high, impossible, allowed) = on.xp, _constants(limits, x, on)
    bad = [x < low, x > high] if low is not None else []
    if impossible is not None:
        bad.append(xp.broadcast_to(impossible != 0, x.shape))
    if allowed is not None:
        bad.append(~_is_among(x, allowed, xp) & (x == x))  # NaN is left to `finite`
    if limits.finite:
        bad.append(xp.isinf(x))
    scores = [on.cast(functools.reduce(operator.or_, bad), "uint8")] if bad else []
    if limits.no_nan:
        scores.append(on.cast(xp.isnan(x), "uint8") * 2)
    return functools.reduce(operator.or_, scores)


def _is_among(x: Any, allowed: Any, xp: Any) -> Any:
    """`isin` may wait for the device. `allowed` is sorted."""
    if len(allowed) <= _FEW_VALUES:
        return (x[..., None] == allowed).any(-1)
    nearest = xp.searchsorted(allowed, x.flatten() * 1).clip(max=len(allowed) - 1)
    return allowed[nearest].reshape(x.shape) == x


def _constants(limits: Limits, like: Any, on: Reductions) -> list[Any]:
    known, key = _CONSTANTS.setdefault(limits, {}), (on, on.place(like))
    if key not in known:
        allowed = None if limits.allowed is None else np.sort(limits.allowed)
        host = limits.low, limits.high, limits.impossible, allowed
        known[key] = [None if values is None else on.constant(values, like) for values in host]
    return known[key]


def find_nan(array: Array, on: Reductions) -> Later[tuple[int, ...] | None]:
    """The index of the first NaN. The array must not be empty."""
    shape: Any = array.shape
    found = on.extreme(on.cast(on.xp.isnan(on.plain(array.value)), "uint8").reshape(-1), True)
    return Later(on, found, lambda any_, at: tuple(map(int, np.unravel_index(at, shape))) if any_ else None)
