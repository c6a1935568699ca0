"""What a check knows about the call, beyond the spec."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from specguard.report import Path, SpecError
from specguard.spec import spelling

Leading = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Context:
    #: The axes in front of each field's own shape: a size, a name (one size in all fields) or None (any).
    leading: Leading = ()
    #: (Python type, dtype) pairs: what the storage makes of a plain scalar, if not the spec's dtype.
    scalars: tuple[tuple[type, str], ...] = ()
    #: Keys that a library adds by itself. They are checked if the spec declares them, and passed over if not.
    ignore: frozenset[Path] = frozenset()
    #: Whether any field may be absent or None, as in a step that is still open.
    partial: bool = False
    #: Whether a tensor that holds its graph is a fault. It is for data about to be stored.
    autograd: bool = True


def parse_leading(leading: Any) -> Leading:
    try:
        return () if leading is None else spelling.shape(leading)
    except SpecError as error:
        raise ValueError(f"leading: {error.problem}") from None
