"""Reading a TensorDict's lazy stack, whose members may differ in their sizes and keys."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Unstacked:
    """An entry that cannot be one tensor: what each member has for it, or None, and the axis along which they lie."""

    __slots__ = ("axis", "rows")

    def __init__(self, rows: list[Any], axis: int) -> None:
        self.rows, self.axis = rows, axis


def is_lazy(x: Any) -> bool:
    return type(x).__name__ == "LazyStackedTensorDict"


def entries(stack: Any, unwrap: Callable[[Any], Any]) -> dict[str, Any]:
    """The entries that any member has. `unwrap` gives what an entry holds."""
    keys = dict.fromkeys(key for member in stack.tensordicts for key in member.keys())  # noqa: SIM118
    return {key: entry(stack, key, unwrap) for key in keys}


def entry(stack: Any, key: str, unwrap: Callable[[Any], Any]) -> Any:
    rows = [entry(m, key, unwrap) if is_lazy(m) else unwrap(m.get(key, None)) for m in stack.tensordicts]
    present = [row for row in rows if row is not None]
    if not present:
        return None
    if len(present) == len(rows):
        try:
            return unwrap(stack.get(key))
        except (RuntimeError, KeyError, ValueError):  # sizes that differ
            pass
    if all(hasattr(row, "batch_size") for row in present):
        # It is a group, which counts as empty in the members that lack it.
        empty = present[0].empty(recurse=False)
        return type(stack)(*(empty if row is None else row for row in rows), stack_dim=stack.stack_dim)
    return Unstacked(rows, stack.stack_dim)
