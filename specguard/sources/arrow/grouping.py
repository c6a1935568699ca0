"""From batches of rows to whole episodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.sources.arrow.arrays import BadRows
from specguard.sources.base import SourceError
from specguard.sources.episodes import EpisodeId, Found

MOST_EPISODE_BYTES = 4 << 30


def runs(ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The value of each run of equal ids, and where it starts."""
    starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
    return ids[starts], starts


def joined(tables: Iterable[Any]) -> Any:
    """The batches of one episode as one table. None if there are none."""
    import pyarrow as pa

    held, size = list[Any](), 0
    for table in tables:
        size += table.nbytes if held else 0
        _check_size(size)
        held.append(table)
    return pa.concat_tables(held) if len(held) > 1 else next(iter(held), None)


def whole_episodes(tables: Iterable[Any], name: str, most: int) -> Iterator[tuple[Any, list[Any], list[int]]]:
    """Tables of up to `most` episodes, with their ids and lengths. The column `name` holds the ids."""
    held, ids, lengths, size = list[Any](), list[Any](), list[int](), 0
    for table in tables:
        own, starts = runs(_ids(table[name], ids[-1] if ids else None))
        more_ids, more_lengths = own.tolist(), np.diff(starts, append=table.num_rows).tolist()
        if ids and ids[-1] == more_ids[0]:
            more_ids.pop(0)
            lengths[-1] += more_lengths.pop(0)
        held, ids, lengths = [*held, table], ids + more_ids, lengths + more_lengths
        size = 0 if len(ids) > 1 else size + table.nbytes
        _check_size(size)
        if len(ids) > 1:  # the last one may go on in the next batch
            whole = joined(held)
            yield from _cut(whole, ids[:-1], lengths[:-1], most)
            held, ids, lengths = [whole.slice(whole.num_rows - lengths[-1])], ids[-1:], lengths[-1:]
    if held:
        yield joined(held), ids, lengths


def _ids(column: Any, before: Any) -> NDArray[Any]:
    """A row with no id stays in the episode of the row before it."""
    if column.null_count:
        import pyarrow.compute as pc

        column = pc.fill_null_forward(column)
        column = pc.fill_null_backward(column).fill_null(-1) if before is None else column.fill_null(before)
    return column.to_numpy()


def _cut(
    table: Any, ids: list[Any], lengths: list[int], most: int
) -> Iterator[tuple[Any, list[Any], list[int]]]:
    start = 0
    for first in range(0, len(ids), most):
        own = lengths[first : first + most]
        yield table.slice(start, sum(own)), ids[first : first + most], own
        start += sum(own)


def _check_size(size: int) -> None:
    if size > MOST_EPISODE_BYTES:
        raise SourceError(f"one episode takes more than {MOST_EPISODE_BYTES >> 30} GB, and is read whole")


def by_episode(bad: Iterable[BadRows], ids: Sequence[EpisodeId], lengths: Sequence[int]) -> Iterator[Found]:
    for violation, rows in bad:
        starts = np.cumsum(lengths) - lengths
        owners, firsts = runs(np.searchsorted(starts, rows, "right") - 1)
        for owner, own in zip(owners, np.split(rows, firsts[1:]), strict=True):
            yield Found(violation, episode=ids[owner], steps=(own - starts[owner]).tolist())
