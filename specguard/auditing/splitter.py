"""Cutting a source's chunks into whole episodes, and keeping no more of each row than the rules for sources need."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers
from specguard.auditing.rows import Rows
from specguard.auditing.sticky_flags import StickyFlags
from specguard.checking.steps import END_FLAGS, Mask
from specguard.report import Path
from specguard.sources import Chunk
from specguard.sources.episodes import EpisodeId
from specguard.spec.roles import Roles

#: An array of more elements is judged by a few of them, and by whether it changes as a whole.
_NARROW, _KEPT = 64, 16
#: An episode of more steps is judged in pieces.
_LONGEST = 100_000


class Splitter:
    """Tells which episode each row is in: as the format says, or else by the ids and flags in the rows."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        #: For each episode so far: what it is called, and the number of its first row.
        self.ids: list[EpisodeId] = []
        self.first_rows: list[int] = []
        #: Whether the format or the rows say where episodes end. If not, a run of rows counts as one.
        self.knows_episodes = False
        self._waiting: list[Rows] = []
        self._block: object = None
        self._block_start = 0
        #: The last row's wide arrays, its episode id, and whether it ended an episode.
        self._last: dict[Path, NDArray[Any]] = {}
        self._last_id: Any = None
        self._ended = True
        self._sticky = StickyFlags()

    def take(self, chunk: Chunk, before: int) -> Iterator[Rows]:
        """The episodes that this chunk completes. `before` is the number of its first row."""
        values, repeats = self._condense(chunk)
        number = np.arange(before, before + chunk.rows)
        if chunk.episodes is not None:
            episode, step = self._as_stored(chunk, before)
        else:
            episode, step = self._by_flags(chunk, Rows(values, repeats, (number,) * 3))
        rows = Rows(values, repeats, (episode, step, number))
        is_alike = self._waiting and _shapes(self._waiting[0]) == _shapes(rows)
        rest = int(np.searchsorted(episode, self._waiting[0].episode[0], "right")) if is_alike else 0
        self._waiting += [rows[:rest]] if rest else []
        if rest < len(rows) or sum(map(len, self._waiting)) > _LONGEST or not self.knows_episodes:
            yield from self.flush()
        if rest < len(rows):
            whole = (
                chunk.episodes is not None
                and step[-1] + 1 == chunk.episodes.lengths[episode[-1] - self._block_start]
            )
            last = (
                len(rows) if whole or not self.knows_episodes else int(np.searchsorted(episode, episode[-1]))
            )
            yield from [rows[rest:last]] if rest < last else []
            self._waiting = [rows[last:]] if last < len(rows) else []

    def flush(self) -> Iterator[Rows]:
        waiting, self._waiting = self._waiting, []
        if waiting:
            yield Rows.join(waiting)

    def _condense(self, chunk: Chunk) -> tuple[dict[Path, NDArray[Any]], dict[Path, Mask]]:
        values, repeats, last = {}, {}, {}
        for path, leaf in containers.leaves(chunk.record):
            if not (
                isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" and leaf.shape[:1] == chunk.shape
            ):
                continue
            x = np.asarray(leaf).reshape(len(leaf), math.prod(leaf.shape[1:]))
            if 0 < x.shape[1] <= _NARROW:
                values[path] = x
            elif x.shape[1]:
                values[path] = some = _some_elements(x)
                same = np.concatenate([[False], some[1:, 0] == some[:-1, 0]])
                at = np.flatnonzero(same)
                same[at] = (some[at] == some[at - 1]).all(axis=1)
                at = np.flatnonzero(same)
                same[at] = (x[at] == x[at - 1]).all(axis=1)
                same[0] = chunk.follows and path in self._last and np.array_equal(self._last[path], x[0])
                repeats[path], last[path] = same, x[-1].copy()
        self._last = last
        return values, repeats

    def _as_stored(self, chunk: Chunk, before: int) -> tuple[Any, Any]:
        assert chunk.episodes is not None
        if chunk.episodes is not self._block:
            self._block, self._block_start, self.knows_episodes = chunk.episodes, len(self.ids), True
            self.ids += chunk.episodes.ids
            self.first_rows += (chunk.episodes.starts + before - chunk.origin[0]).tolist()
        at, step = chunk.episodes.locate_run(chunk.origin[0], chunk.origin[0] + chunk.rows)
        return at + self._block_start, step

    def _by_flags(self, chunk: Chunk, rows: Rows) -> tuple[Any, Any]:
        ids, first = (rows.scalar(self._roles.get(role)) for role in ("episode_id", "first"))
        flags = [x for role in END_FLAGS if (x := rows.scalar(self._roles.get(role))) is not None]
        ended = np.any(flags, axis=0) if flags else np.zeros(len(rows), bool)
        if ids is not None and ids.dtype.kind in "iu":
            begins = np.concatenate([[ids[0] != self._last_id], ids[1:] != ids[:-1]])
        else:
            ids, begins = None, np.concatenate([[self._ended], ended[:-1]])
            if flags:
                begins &= ~self._sticky.goes_on(ended, self._signs(rows), chunk.follows)
            if first is not None:
                begins |= first != 0
        begins[0] |= not chunk.follows or not self.ids
        self.knows_episodes |= ids is not None or first is not None or bool(flags)
        self._last_id, self._ended = None if ids is None else ids[-1], bool(ended[-1])
        known, new = len(self.ids), rows.number[begins]
        first_rows = np.concatenate([self.first_rows[-1:] or [0], new])
        self.ids += range(known, known + len(new)) if ids is None else ids[begins].tolist()
        self.first_rows += new.tolist()
        begun = np.cumsum(begins)
        return known - 1 + begun, rows.number - first_rows[begun]

    def _signs(self, rows: Rows) -> dict[str, NDArray[Any]]:
        """For each role that shows whether an episode goes on, its widest array."""
        parts = {
            role: rows.below(self._roles.get(role)) for role in ("step_index", "timestamp", "observation")
        }
        return {
            role: max(own.values(), key=lambda x: (x.dtype.kind == "f", x.shape[1]))
            for role, own in parts.items()
            if own
        }


def _some_elements(x: NDArray[Any]) -> NDArray[Any]:
    """Two runs from within each row. Elements that lie apart would bring the whole array through the cache."""
    starts = (x.shape[1] * share // 5 for share in (1, 3))
    return np.concatenate([x[:, start : start + _KEPT // 2] for start in starts], axis=1)


def _shapes(rows: Rows) -> dict[Path, tuple[int, bool]]:
    return {path: (x.shape[1], path in rows.repeats) for path, x in rows.values.items()}
