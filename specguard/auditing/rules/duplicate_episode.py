"""One episode twice: it weighs double in training, and may lie in both the training set and the test set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays.devices import weights
from specguard.auditing.rows import Rows
from specguard.auditing.rules.base import NO_EPISODES, About, Finding, Ids, SourceRule, Stretch, is_rich
from specguard.report import Path
from specguard.report.text import escape
from specguard.sources.episodes import EpisodeId

_SHORTEST, _EVERY = 3, 8
_COUNTERS = ("episode_id", "step_index", "timestamp")
_HINT = (
    "It weighs double in training, and may lie in both the training set and the test set.\n"
    "Fix: leave out the copies. A fixed seed with a policy that never explores gives them too."
)


class DuplicateEpisode(SourceRule):
    name = "duplicate_episode"

    def __init__(self, about: About) -> None:
        super().__init__(about)
        #: Each episode that has real values or images, in four lists: its fingerprint, length, first row and id.
        self._prints, self._lengths, self._first_rows = list[int](), list[int](), list[int]()
        self._ids: list[EpisodeId] = []
        self._why_idle: str | None = NO_EPISODES

    def why_idle(self) -> str | None:
        return None if self._ids else self._why_idle

    def take(self, rows: Rows, ids: Ids) -> None:
        if ids is None:
            return
        self._why_idle, roles = "among few states, episodes may be alike by chance", self.about.roles
        other = {*self.about.added, *(roles.get(role) for role in _COUNTERS), ("index",)}
        arrays: dict[Path, Any] = rows.below(roles.get("observation")) | rows.below(roles.get("action"))
        arrays = arrays or {path: x for path, x in rows.values.items() if other.isdisjoint((path, path[:1]))}
        if not any(map(is_rich, arrays.values())):
            return
        # Real values hardly agree by chance, so every eighth step and the last are enough to compare.
        lengths = np.diff(rows.starts, append=len(rows))
        counts = (lengths + 2 * _EVERY - 2) // _EVERY
        starts = np.cumsum(counts) - counts
        steps = (np.arange(starts[-1] + counts[-1]) - np.repeat(starts, counts)) * _EVERY
        steps[starts + counts - 1] = lengths - 1
        some = steps + np.repeat(rows.starts, counts)
        mixed = _mixed([x.take(some, axis=0) for x in arrays.values()])
        moves = np.minimum.reduceat(mixed, starts) != np.maximum.reduceat(mixed, starts)
        prints = np.add.reduceat(mixed * (2 * steps + 1).astype(np.uint64), starts)
        kept = moves & (lengths >= _SHORTEST) & (rows.step[rows.starts] == 0)
        self._prints += prints[kept].tolist()
        self._lengths += lengths[kept].tolist()
        self._first_rows += rows.number[rows.starts[kept]].tolist()
        self._ids += map(ids.__getitem__, rows.episode[rows.starts[kept]].tolist())

    def merge(self, later: Any) -> None:
        self._prints += later._prints
        self._lengths += later._lengths
        self._first_rows += later._first_rows
        self._ids += later._ids
        self._why_idle = later._why_idle

    def findings(self) -> Iterator[Finding]:
        firsts = dict[tuple[int, int], int]()
        keys = enumerate(zip(self._prints, self._lengths, strict=True))
        if copies := {at: first for at, key in keys if (first := firsts.setdefault(key, at)) != at}:
            actual = "episode {} as a copy of episode {}".format(
                *(escape(self._ids[at]) for at in next(iter(copies.items())))
            )
            violation = self.violation(
                (), "an episode that is there twice", "each episode once", actual, _HINT
            )
            yield Finding(
                violation,
                [Stretch(self._ids[at], 0, self._first_rows[at], self._lengths[at]) for at in copies],
            )


def _mixed(arrays: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """A fingerprint of each row."""
    mixed = np.zeros(len(arrays[0]), np.uint64)
    for x in arrays:
        words = np.ascontiguousarray(x, np.float32).view(np.uint32)
        own = np.einsum("rw,w->r", words, weights(words.shape[1]), dtype=np.uint64, casting="unsafe")
        mixed = mixed * np.uint64(1_000_003) + own
    return mixed
