"""What a checker remembers of earlier steps.

Nothing here is ever changed in place. A check gives a new history, and one assignment commits it, so neither an
insert that fails nor an interrupt can leave it half updated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking.steps import Key, Mask, Steps

#: The key, the dtype and the number of elements per step of each column.
Columns = tuple[tuple[Key, np.dtype[Any], int], ...]


class LastSteps(NamedTuple):
    """A copy of the newest step of some streams."""

    streams: Sequence[int]
    columns: Columns
    #: For each column, its bytes as [stream, elements]; or its items, if they are objects.
    data: tuple[bytes | tuple[Any, ...], ...]

    @classmethod
    def of(cls, steps: Steps, streams: Sequence[int]) -> LastSteps:
        # No rule looks back at a reward, whose type often changes from step to step.
        rows = {key: column[-1] for key, column in steps.columns.items() if key[0] != "reward"}
        columns = tuple((key, row.dtype, row.shape[1]) for key, row in rows.items())
        data = tuple(tuple(row.flat) if row.dtype.hasobject else row.tobytes() for row in rows.values())
        return cls(streams, columns, data)

    def arrays(self) -> dict[Key, NDArray[Any]]:
        """Each column, as [stream, elements]."""
        return {
            key: (np.frombuffer(data, dtype) if type(data) is bytes else np.fromiter(data, object)).reshape(
                len(self.streams), elements
            )
            for (key, dtype, elements), data in zip(self.columns, self.data, strict=True)
        }

    def by_stream(self) -> dict[int, LastSteps]:
        sizes = [len(data) // len(self.streams) for data in self.data]
        return {
            stream: LastSteps(
                (stream,),
                self.columns,
                tuple(
                    data[row * size : (row + 1) * size] for data, size in zip(self.data, sizes, strict=True)
                ),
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
