"""Shapes: telling a batching fault from a fault in the step's own shape.

One field alone is often ambiguous: `[1]` for a scalar may be a batch of one, or a stray axis. So the fields
whose shape can be read in only one way go first, and the others follow their lead.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specguard.arrays import PYTHON, Shape
from specguard.arrays.ragged import Index
from specguard.checking import hints
from specguard.checking.layout import Leading
from specguard.checking.structure import Leaf
from specguard.report import Violation
from specguard.report.text import brackets, dotted, quote


def fits(pattern: Sequence[Any], shape: Shape) -> bool:
    """Whether `shape` has the rank and the fixed sizes of `pattern`."""
    return len(pattern) == len(shape) and all(
        size is None or not isinstance(dim, int) or dim == size
        for dim, size in zip(pattern, shape, strict=True)
    )


def faults(leaves: list[Leaf], leading: Leading) -> Iterator[Violation]:
    rank = len(leading)
    shaped = [(leaf, shape) for leaf in leaves if (shape := leaf.shape) is not None]
    right = [(leaf, shape) for leaf, shape in shaped if len(shape) == rank + len(leaf.field.shape)]
    wrong = [(leaf, shape) for leaf, shape in shaped if len(shape) != rank + len(leaf.field.shape)]
    batch = _bind([(leading, shape[:rank]) for _, shape in right])
    sizes = _bind([(leaf.field.shape, shape[rank:]) for leaf, shape in right])
    bound = _filled(leading, batch)
    for leaf, shape in right:
        lead, own = shape[:rank], shape[rank:]
        if not fits(leading, lead):
            yield _batch_fault(leaf, leading, lead)
        elif not fits(bound, lead):
            problem = f"leading axes that differ from the other fields' {brackets(bound)}"
            yield _fault("batch_axis", leaf, bound, hints.DISAGREE, problem)
        if not fits(leaf.field.shape, own):
            yield _shape_fault(leaf, bound, own)
        elif not fits(expected := _filled(leaf.field.shape, sizes), own):
            name = next(
                d for d, size in zip(leaf.field.shape, own, strict=True) if sizes.get(d, size) != size
            )
            problem = f"another size for axis {quote(name)}, which is {sizes[name]} elsewhere"
            yield _fault("shape", leaf, bound, hints.NAMED_AXIS, problem, expected)
    if any(leaf.rows is not None for leaf, _ in right):
        yield from _uneven_faults(right, leading)
    if wrong:
        yield from _rank_faults(wrong, leading, bound, alone=not right)


def _uneven_faults(right: list[tuple[Leaf, Shape]], leading: Leading) -> Iterator[Violation]:
    """An axis that differs between rows must have no fixed size, and agree row by row with others of its name."""
    uses: dict[tuple[bool, str], list[tuple[Leaf, int]]] = {}
    for leaf, shape in right:
        for axis, dim in enumerate((*leading, *leaf.field.shape)):
            if isinstance(dim, str) and (shape[axis] is not None or leaf.rows is not None):
                uses.setdefault((axis < len(leading), dim), []).append((leaf, axis))
            elif isinstance(dim, int) and shape[axis] is None and leaf.rows is not None:
                odd = next(((at, size) for at, size in leaf.rows.sizes(axis).items() if size != dim), None)
                if odd is not None:
                    yield _row_fault(leaf, leading, axis, odd, hints.UNEVEN, "rows that differ in size")
    for (_, name), users in uses.items():
        # Those with one size go first, and have been compared with each other.
        users.sort(key=lambda use: (use[0].shape or ())[use[1]] is None)
        first, along = users[0]
        for leaf, axis in users[1:]:
            rows = leaf.rows
            if rows is None or rows.shape[axis] is not None:
                continue
            if first.rows is not None and axis == along and rows.has_rows_of(first.rows):
                continue
            if (odd := _first_difference(_sizes(first, along), rows.sizes(axis))) is not None:
                problem = f"another size for axis {quote(name)} than {dotted(first.path)}"
                yield _row_fault(leaf, leading, axis, odd, hints.NAMED_AXIS_IN_ROWS, problem)


def _sizes(leaf: Leaf, axis: int) -> Mapping[Index, int]:
    size = (leaf.shape or ())[axis]
    return leaf.rows.sizes(axis) if size is None and leaf.rows is not None else {(): size or 0}


def _first_difference(known: Mapping[Index, int], sizes: Mapping[Index, int]) -> tuple[Index, int] | None:
    """Two sizes are of the same row if the position of one begins with that of the other."""
    depth = min(map(len, (*known, *sizes)), default=0)
    wanted = {at[:depth]: size for at, size in known.items()}
    return next(((at, size) for at, size in sizes.items() if wanted.get(at[:depth], size) != size), None)


def _row_fault(
    leaf: Leaf, leading: Leading, axis: int, odd: tuple[Index, int], hint: str, problem: str
) -> Violation:
    fault = _fault("batch_axis" if axis < len(leading) else "shape", leaf, leading, hint, problem)
    return dataclasses.replace(fault, actual=f"{fault.actual}, with a row of {odd[1]}", index=odd[0])


def _rank_faults(
    wrong: list[tuple[Leaf, Shape]], leading: Leading, bound: Leading, alone: bool
) -> Iterator[Violation]:
    rank = len(leading)
    leads = [_lead(leaf, shape) for leaf, shape in wrong]
    sure = {lead for (leaf, _), lead in zip(wrong, leads, strict=True) if lead is not None and _telling(leaf)}
    unanimous = alone and len(set(leads)) == 1
    for (leaf, shape), lead in zip(wrong, leads, strict=True):
        own = leaf.field.shape
        if lead is None:
            cut = len(shape) - len(own)
            if cut >= 0 and shape[:cut] in sure:  # batched like the others, and misshapen too
                yield _batch_fault(leaf, leading, shape[:cut])
                yield _shape_fault(leaf, bound, shape[cut:])
            elif rank and (hint := hints.flattened_batch(leading, own, shape)):
                yield _fault("shape", leaf, bound, hint, "the wrong shape")
            else:
                yield _shape_fault(leaf, bound, shape[rank:])
            continue
        has_leading = fits(bound, shape[:rank])
        end = rank + len(own)
        # [N, 1] for [N], whether N is a leading axis or the field's own.
        stray_ones = (rank > 0 or (end > 0 and shape[0] != 1)) and set(shape[end:]) <= {1}
        stray_ones = stray_ones and has_leading and (len(shape) < end or fits(own, shape[rank:end]))
        if lead in sure or not has_leading or (unanimous and not stray_ones):
            yield _batch_fault(leaf, leading, lead)
        else:
            yield _shape_fault(leaf, bound, shape[rank:])


def _lead(leaf: Leaf, shape: Shape) -> Shape | None:
    """The axes in front, if the shape ends in the field's own."""
    cut = len(shape) - len(leaf.field.shape)
    return shape[:cut] if cut >= 0 and fits(leaf.field.shape, shape[cut:]) else None


def _telling(leaf: Leaf) -> bool:
    """Whether the field's own shape is distinct enough to be recognised at the end of another."""
    return any(isinstance(dim, int) and dim != 1 for dim in leaf.field.shape)


def _bind(pairs: list[tuple[Sequence[Any], Shape]]) -> dict[Any, int]:
    """The size of each axis name: the commonest, and among equals the first."""
    votes: dict[str, Counter[int]] = {}
    for pattern, shape in pairs:
        for dim, size in zip(pattern, shape, strict=True):
            if isinstance(dim, str) and size is not None:
                votes.setdefault(dim, Counter())[size] += 1
    return {name: counts.most_common(1)[0][0] for name, counts in votes.items()}


def _filled(pattern: Sequence[Any], sizes: dict[Any, int]) -> Leading:
    return tuple(sizes.get(dim, dim) for dim in pattern)


def _batch_fault(leaf: Leaf, leading: Leading, lead: Shape) -> Violation:
    extra = len(lead) - len(leading)
    if extra == 1 and (not leading or 1 in lead):
        size = 1 if leading else lead[0]
        problem = "an extra leading axis" + ("" if size is None else f" of size {size}")
    elif extra > 0:
        problem = f"leading axes {brackets(lead)}, which is {extra} too many"
    elif extra < 0:
        problem = "a leading axis missing"
    else:
        problem = f"leading axes {brackets(lead)} in place of {brackets(leading)}"
    return _fault("batch_axis", leaf, leading, hints.batch_axis(leading, lead), problem)


def _shape_fault(leaf: Leaf, leading: Leading, own: Shape) -> Violation:
    whole = (*leading, *leaf.field.shape)
    hint = hints.shape(leaf.field.shape, own, batched=bool(whole))
    return _fault("shape", leaf, leading, hint, "the wrong shape")


def _fault(
    code: str, leaf: Leaf, leading: Leading, hint: str, problem: str, own: Leading | None = None
) -> Violation:
    shape = (*leading, *(leaf.field.shape if own is None else own))
    expected = "|".join(leaf.field.dtype or ()) + brackets(shape)
    got = leaf.array.dtype + ("" if leaf.array.backend is PYTHON else brackets(leaf.shape or ()))
    return Violation(code, leaf.path, expected, got, hint, None, problem)
