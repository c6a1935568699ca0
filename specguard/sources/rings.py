"""Which rows of a ring buffer are filled, and in which order they were written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from specguard.report import Path
from specguard.sources.columns import Column

_CURSORS = ("pos", "position", "ptr", "idx", "index", "cursor", "head")
_SIZES = ("size", "len", "length", "count", "filled")


class Run(NamedTuple):
    """Filled rows that lie side by side."""

    start: int
    stop: int
    #: Whether they continue the previous run, as after a ring buffer's wrap point.
    follows: bool = False


def ring(filled: int, cursor: int, offset: int = 0) -> list[Run]:
    """The rows of a ring buffer, oldest first. `cursor` is where the next one would go."""
    if 0 < cursor < filled:
        return [Run(offset + cursor, offset + filled), Run(offset, offset + cursor, True)]
    return [Run(offset, offset + filled)]


def saved_number(columns: Mapping[Path, Column], names: tuple[str, ...]) -> int | None:
    for path, column in columns.items():
        if (
            len(path) == 1
            and str(path[0]).strip("_") in names
            and not column.shape
            and column.dtype.kind in "biu"
        ):
            return int(column.read(()))
    return None


def saved_cursor(columns: Mapping[Path, Column]) -> int | None:
    """A hand-written memory's write position, if it was saved under one of the usual names."""
    return saved_number(columns, _CURSORS)


def hand_written(columns: Mapping[Path, Column], time_first: bool = True) -> list[Run] | None:
    """The filled rows, where a write position was saved with a size or a `full` flag that agrees with it."""
    lengths = {column.shape[0] for column in columns.values() if column.shape}
    cursor, full = saved_cursor(columns), saved_number(columns, ("full",))
    if time_first:  # flashbax's names, which count along time wherever that axis is
        cursor = saved_number(columns, ("current_index",)) if cursor is None else cursor
        full = saved_number(columns, ("is_full",)) if full is None else full
    if cursor is None or len(lengths) != 1:
        return None
    (capacity,) = lengths
    size = saved_number(columns, _SIZES) if full is None else capacity if full else cursor
    if size is None or not 0 <= cursor <= size <= capacity or size not in (cursor, capacity):
        return None
    return ring(size, cursor)
