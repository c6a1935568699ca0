"""Refusing a source when most of its data would go unchecked, since a pass would then mean little.

Some things are left out on purpose, and do not count: the unfilled rows of a ring buffer, what a spec lets through
with `extra: allow`, what a library adds by itself, and the parts of a checkpoint that are no memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.report import Path
from specguard.report.text import dotted, listing
from specguard.sources.base import SourceError
from specguard.sources.columns import Column
from specguard.spec import Spec
from specguard.spec.editing import at

ALLOW_EXTRA = "to leave it out on purpose, give a spec with `extra: allow`"


def require_most(read: int, left_out: Mapping[str, int], why: str, advice: str) -> None:
    """Raise if more is left out than read. `left_out` gives the size of each part, in the unit of `read`."""
    if (total := sum(left_out.values())) > read:
        names = listing(sorted(left_out, key=lambda name: -left_out[name]))
        share = total * 100 // (total + read)
        raise SourceError(f"{share}% of it would not be checked: {names} ({why}); {advice}")


def is_allowed(spec: Spec | None, path: Path = ("",)) -> bool:
    """Whether the nearest group that the spec declares above `path` has `extra: allow`."""
    if spec is None:
        return False
    above = (at(spec._sized, path[:length]) for length in reversed(range(len(path))))
    parent = next((field for field in above if field is not None), None)
    return parent is not None and parent.extra == "allow"


def requires_no_field(spec: Spec | None) -> bool:
    """Whether the spec accepts a record that has other keys and none of its own."""
    if spec is None or spec.root.extra != "allow":
        return False
    return all(field.optional for field in spec.fields.values())


def none_in_the_spec(stored: Iterable[Path]) -> SourceError:
    names = listing(map(dotted, stored))
    return SourceError(f"none of its arrays ({names}) is in the spec, so nothing was checked")


def size(column: Column) -> int:
    """In bytes. For a column of objects it is an estimate, from the first of them."""
    count = math.prod(column.shape)
    if column.dtype != object or not count:
        return count * column.dtype.itemsize
    return count * _size_of(column.read((slice(0, 1),)[: len(column.shape)]).flat[0])


def _size_of(value: Any) -> int:
    return sum(leaf.nbytes if isinstance(leaf, np.ndarray) else 8 for _, leaf in containers.leaves(value))
