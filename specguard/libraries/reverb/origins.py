"""Which fields of a step a column may have been cut from, in an item that is not made of whole steps."""

from __future__ import annotations

import numpy as np

from specguard.arrays import dtypes
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import changed
from specguard.spec.field import walk
from specguard.spec.spelling import strictness


def origins(column: Field, path: Path, step: Field, split: bool = False) -> dict[Path, Field]:
    """The field of the column's own name if that fits, or else all that do. `split` is for one row of a column."""
    kinds = set(dtypes.members(column.dtype or ()))
    found = {
        at: field
        for at, field in walk(step)
        if field.kind == "array"
        and kinds.intersection(dtypes.members(field.dtype or ()))
        and any(
            _agree(shape, column.shape)
            for shape in (field.shape, field.shape[1:] if split else (None, *field.shape))
        )
    }
    return {path: found[path]} if path in found else found


def with_values(column: Field, fields: list[Field]) -> Field:
    """The column, allowing the values that any of `fields` allows."""
    if not fields:
        return column
    first = fields[0]
    if all(field == first for field in fields) and len(column.shape) >= len(first.shape):
        time = len(column.shape) - len(first.shape)
        own = zip(first.shape, column.shape[time:], strict=True)
        shape = (*column.shape[:time], *(size if isinstance(size, int) else other for size, other in own))
        return changed(first, shape=shape, optional=False, device=None)
    lows, highs = [field.min for field in fields], [field.max for field in fields]
    return changed(
        column,
        min=None if None in lows else min(np.min(low).item() for low in lows),  # type: ignore[arg-type]
        max=None if None in highs else max(np.max(high).item() for high in highs),  # type: ignore[arg-type]
        finite=min((field.finite for field in fields), key=strictness),
    )


def _agree(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    return len(a) == len(b) and all(
        x == y for x, y in zip(a, b, strict=True) if isinstance(x, int) and isinstance(y, int)
    )
