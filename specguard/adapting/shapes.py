"""The `axes`, `transpose` and `reshape` adapters: the one shape that the data can mean, if there is just one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from specguard.arrays import Array, Shape
from specguard.checking import Leading
from specguard.checking.axes import fits
from specguard.checking.structure import Leaf
from specguard.report import Path
from specguard.report.text import brackets

_MOST_AXES = 12


class Reading(NamedTuple):
    """A way to bring one array to the spec: a permutation, if any, then a reshape."""

    shape: Shape
    adapters: tuple[str, ...] = ()
    order: tuple[int, ...] | None = None

    def apply(self, array: Array, value: Any) -> Any:
        if self.order is not None:
            value = array.backend.permute(value, self.order)
        return value if self.adapters == ("transpose",) else array.backend.reshape(value, self.shape)


def choose(
    leaves: list[Leaf], leading: Leading, allow: frozenset[str]
) -> tuple[dict[Path, Reading], dict[Path, str]]:
    """The reading of each leaf that needs one, and the reason for each that has none or several."""
    options = {leaf.path: _readings(leaf, leading, allow) for leaf in leaves if leaf.array.shape is not None}

    def lead(reading: Reading) -> Shape:
        """The sizes that all fields must share."""
        return tuple(size for dim, size in zip(leading, reading.shape, strict=False) if isinstance(dim, str))

    leads = [set(map(lead, readings)) for readings in options.values() if readings]
    shared = set.intersection(*leads) if leads else set()
    chosen, refusals = {}, {}
    for path, readings in options.items():
        agreeing = [reading for reading in readings if lead(reading) in shared]
        if any(not reading.adapters for reading in readings):
            continue
        if len(agreeing) == 1:
            chosen[path] = agreeing[0]
        elif agreeing:
            refusals[path] = f"it could be read as {' or as '.join(brackets(r.shape) for r in agreeing[:2])}"
        elif readings:
            refusals[path] = "it would take broadcasting to give it the other fields' leading axes"
        else:
            refusals[path] = "it would take broadcasting, dropping or reordering values to give it that shape"
    return chosen, refusals


def _readings(leaf: Leaf, leading: Leading, allow: frozenset[str]) -> list[Reading]:
    shape, own = leaf.array.shape or (), leaf.field.shape
    if fits((*leading, *own), shape):
        return [Reading(shape)]
    found = [Reading(new, ("axes",)) for new in _with_ones(shape, leading, own)] if "axes" in allow else []
    if not found and "transpose" in allow and len(own) >= 3 and len(shape) >= 3:
        found = list(_transposed(shape, leading, own, "axes" in allow))
    if not found and "reshape" in allow:
        found = list(_reshaped(shape, leading, own))
    return found


def _with_ones(shape: Shape, leading: Leading, own: Leading) -> list[Shape]:
    """The shapes that fit and differ from `shape` only in axes of size 1."""
    rank = len(leading)
    if len(shape) >= rank + len(own):  # no axis is missing, so the first ones are the leading ones, and stay
        rest = _spread(shape[rank:], own) if fits(leading, shape[:rank]) else []
        return [(*shape[:rank], *new) for new in rest]
    return [new for new in _spread(shape, (*leading, *own)) if _contains(new, shape)]


def _spread(shape: Shape, pattern: Leading) -> list[Shape]:
    sizes = [size for size in shape if size != 1]
    if len(pattern) > _MOST_AXES:
        return []
    results = []
    for places in itertools.combinations(range(len(pattern)), len(sizes)):
        placed = dict(zip(places, sizes, strict=True))
        new = tuple(placed.get(axis, 1) for axis in range(len(pattern)))
        if fits(pattern, new):
            results.append(new)
    return results


def _contains(longer: Shape, shape: Shape) -> bool:
    """Whether `longer` comes from `shape` by adding axes alone."""
    remaining = iter(longer)
    return all(size in remaining for size in shape)


def _transposed(shape: Shape, leading: Leading, own: Leading, with_axes: bool) -> Iterator[Reading]:
    *front, a, b, c = range(len(shape))
    for order in ((*front, b, c, a), (*front, c, a, b)):
        moved = tuple(shape[axis] for axis in order)
        if not fits(own[-3:], moved[-3:]):
            continue
        if fits((*leading, *own), moved):
            yield Reading(moved, ("transpose",), order)
        elif with_axes:
            for new in _with_ones(moved[:-3], leading, own[:-3]):
                yield Reading((*new, *moved[-3:]), ("transpose", "axes"), order)


def _reshaped(shape: Shape, leading: Leading, own: Leading) -> Iterator[Reading]:
    lead, rest = shape[: len(leading)], shape[len(leading) :]
    sizes = [[size for size in side if isinstance(size, int)] for side in (own, rest)]
    known = [len(side) for side in sizes] == [len(own), len(rest)]
    flat_and_shaped = min(len(own), len(rest)) == 1 < max(len(own), len(rest))
    if fits(leading, lead) and known and flat_and_shaped and math.prod(sizes[0]) == math.prod(sizes[1]):
        yield Reading((*lead, *sizes[0]), ("reshape",))
