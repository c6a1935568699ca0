"""Where a buffer's own layout and the user's spec cannot both hold."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from specguard.arrays import dtypes
from specguard.report import Path
from specguard.report.text import dotted
from specguard.spec import Field
from specguard.spec.editing import is_empty
from specguard.spec.field import ANY, child, children


def contradictions(given: Field, declared: Field, path: Path = ()) -> Iterator[str]:
    """One line for each field. A spec may be tighter or looser than the layout without contradicting it."""
    if is_empty(given) and is_empty(declared):
        return
    if given.kind != declared.kind or (given.kind == "array" and not _overlap(given, declared)):
        yield f"{dotted(path)}: the spec says {_shown(given)}, the buffer {_shown(declared)}"
        return
    ours, theirs = children(given), children(declared)
    for key, field in ours.items():
        if (other := child(declared, key)) is not None:
            yield from contradictions(field, other, (*path, key))
        elif key is not ANY and not (field.optional or is_empty(field) or declared.extra == "allow"):
            yield f"{dotted((*path, key))}: the spec says {field}, the buffer has no such field"
    for key, field in theirs.items():
        if key in ours or key is ANY:
            continue
        if given.each is not None:
            yield from contradictions(given.each, field, (*path, key))
        elif not (field.optional or is_empty(field) or given.extra == "allow"):
            yield f"{dotted((*path, key))}: the spec has no such field, the buffer says {field}"


def _overlap(a: Field, b: Field) -> bool:
    sizes = zip(a.shape, b.shape, strict=False)
    if len(a.shape) != len(b.shape) or any(
        isinstance(x, int) and isinstance(y, int) and x != y for x, y in sizes
    ):
        return False
    pairs = [
        (low, high) for low, high in ((a.min, b.max), (b.min, a.max)) if low is not None and high is not None
    ]
    apart = any(np.min(low) > np.max(high) for low, high in pairs)
    return not apart and bool(set(dtypes.members(a.dtype or ())) & set(dtypes.members(b.dtype or ())))


def _shown(field: Field) -> str:
    ends = [
        (word, pick(bound))
        for word, pick, bound in (("from", np.min, field.min), ("to", np.max, field.max))
        if bound is not None
    ]
    return " ".join([str(field), *(f"{word} {end}" for word, end in ends)])
