"""What a checker remembers of earlier steps.

Nothing here is ever changed in place. A check gives a new history, and one assignment commits it, so neither an
insert that fails nor an interrupt can leave it half updated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import memory
from specguard.checking.steps import Key, Mask, Steps

#: The key, the dtype and the number of elements per step of each column.
Columns = tuple[tuple[Key, np.dtype[Any], int], ...]


class Patched:
    """The bytes of an array [stream, elements] that differs in only a few streams from bytes that are at hand."""

    __slots__ = ("base", "rows", "values")

    def __init__(self, base: bytes, x: NDArray[Any], streams: int) -> None:
        self.base, self.rows = base, memory.differing_rows(x, base, streams)
        self.values = x.reshape(streams, -1)[self.rows]

    def take(self, rows: Any) -> NDArray[Any]:
        """Some streams: a slice, or their numbers in order."""
        if isinstance(rows, np.ndarray) and rows.tobytes() == self.rows.tobytes():
            return self.values
        table = np.frombuffer(self.base, self.values.dtype).reshape(-1, self.values.shape[1])
        rows = np.arange(len(table))[rows] if isinstance(rows, slice) else rows
        taken = table[rows]
        _, among_taken, among_own = np.intersect1d(rows, self.rows, True, True)
        taken[among_taken] = self.values[among_own]
        return taken

    def __bytes__(self) -> bytes:
        return self.take(slice(None)).tobytes()


class LastSteps(NamedTuple):
    """A copy of the newest step of some streams."""

    streams: Sequence[int]
    columns: Columns
    #: For each column, its bytes as [stream, elements]; or its items, if they are objects.
    data: tuple[bytes | Patched | tuple[Any, ...], ...]

    @classmethod
    def of(cls, steps: Steps, streams: Sequence[int]) -> LastSteps:
        # No rule looks back at a reward, whose type often changes from step to step.
        rows = {key: column[-1] for key, column in steps.columns.items() if key[0] != "reward"}
        columns = tuple((key, row.dtype, row.shape[1]) for key, row in rows.items())
        data = tuple(tuple(row.flat) if row.dtype.hasobject else row.tobytes() for row in rows.values())
        return cls(streams, columns, data)

    def rows(self, at: int, rows: Any) -> NDArray[Any]:
        """The column at one place, as [stream, elements], for a slice of the streams or their positions in order."""
        data, (_, dtype, elements) = self.data[at], self.columns[at]
        if isinstance(data, Patched):
            return data.take(rows)
        flat = np.frombuffer(data, dtype) if isinstance(data, bytes) else np.fromiter(data, object)
        return flat.reshape(len(self.streams), elements)[rows]

    def arrays(self) -> dict[Key, NDArray[Any]]:
        return {key: self.rows(at, slice(None)) for at, (key, _, _) in enumerate(self.columns)}

    def by_stream(self) -> dict[int, LastSteps]:
        whole = [bytes(data) if isinstance(data, Patched) else data for data in self.data]
        sizes = [len(data) // len(self.streams) for data in whole]
        return {
            stream: LastSteps(
                (stream,),
                self.columns,
                tuple(data[row * size : (row + 1) * size] for data, size in zip(whole, sizes, strict=True)),
            )
            for row, stream in enumerate(self.streams)
        }


class History(NamedTuple):
    #: The streams of the latest record, unless there has been a gap since.
    last: LastSteps | None
    #: The streams that the latest record did not hold.
    others: Mapping[int, LastSteps]
    #: Each rule's own state, in the order of the checker's rules.
    states: tuple[Any, ...]
    #: How often the buffer had been emptied when this was written.
    era: int

    def advance(self, now: Steps, streams: Sequence[int]) -> tuple[Steps, Mask, History]:
        """The step before each of `now`, whether there is one, and the history that ends with `now`."""
        linked, others = np.ones(now.size, bool), self.others
        if self.last is not None and self.last.streams == streams:
            rows = self.last.arrays()
        else:
            known = {**others, **(self.last.by_stream() if self.last else {})}
            found = [known.pop(stream, None) for stream in streams]
            rows, others = _gather(found), known
            linked[0] = [last is not None for last in found]
        columns = {}
        for key, column in now.columns.items():
            first = rows.get(key) if linked[0].any() else column[0]
            if first is not None and first.shape == column.shape[1:]:
                columns[key] = first[None] if len(column) == 1 else np.concatenate([first[None], column[:-1]])
            elif len(column) > 1 and key[0] != "reward":  # it has changed its size since the last record
                return self._replace(last=None, others={}).advance(now, streams)
        return Steps(columns, now.size), linked, self._replace(last=LastSteps.of(now, streams), others=others)


def _gather(found: list[LastSteps | None]) -> dict[Key, NDArray[Any]]:
    """The columns that all of the streams have alike. A stream with no last step borrows another's."""
    stand_in = next(filter(None, found), None)
    if stand_in is None:
        return {}
    rows = [(last or stand_in).arrays() for last in found]
    return {
        key: np.concatenate([row[key] for row in rows])
        for key, first in rows[0].items()
        if all(key in row and row[key].shape == first.shape for row in rows)
    }
