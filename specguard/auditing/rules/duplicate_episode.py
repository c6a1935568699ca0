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
        #: Each episode that has real values or images, with their fingerprint.
        self._episodes: list[tuple[int, Stretch]] = []
        self._why_idle: str | None = NO_EPISODES

    def why_idle(self) -> str | None:
        return None if self._episodes else self._why_idle

    def take(self, rows: Rows, ids: Ids) -> None:
        if ids is None:
            return
        self._why_idle, roles = "among few states, episodes may be alike by chance", self.about.roles
        other = {*self.about.added, *(roles.get(role) for role in _COUNTERS), ("index",)}
        arrays: dict[Path, Any] = rows.below(roles.get("observation")) | rows.below(roles.get("action"))
        arrays = arrays or {path: x for path, x in rows.values.items() if other.isdisjoint((path, path[:1]))}
        if not any(map(is_rich, arrays.values())):
            return
        # Real values that agree at some steps agree at all.
        some = np.flatnonzero((rows.step % _EVERY == 0) | rows.is_last | ~rows.follows)
        mixed, starts = _mixed([x[some] for x in arrays.values()]), np.flatnonzero(~rows.follows[some])
        moves = np.logical_or.reduceat(rows.follows[some] & (mixed != np.roll(mixed, 1)), starts)
        prints = np.add.reduceat(mixed * (2 * rows.step[some] + 1).astype(np.uint64), starts)
        lengths = np.diff(rows.starts, append=len(rows))
        kept = moves & (lengths >= _SHORTEST) & (rows.step[rows.starts] == 0)
        columns = (prints, rows.episode[rows.starts], rows.number[rows.starts], lengths)
        self._episodes += [
            (fingerprint, Stretch(ids[episode], 0, number, length))
            for fingerprint, episode, number, length in zip(*(x[kept].tolist() for x in columns), strict=True)
        ]

    def merge(self, later: Any) -> None:
        self._episodes += later._episodes
        self._why_idle = later._why_idle

    def findings(self) -> Iterator[Finding]:
        firsts = dict[tuple[int, int], Stretch]()
        pairs = [
            (own, firsts.setdefault((fingerprint, own.length), own)) for fingerprint, own in self._episodes
        ]
        if copies := [(own, first) for own, first in pairs if own is not first]:
            actual = "episode {} as a copy of episode {}".format(
                *(escape(each.episode) for each in copies[0])
            )
            violation = self.violation(
                (), "an episode that is there twice", "each episode once", actual, _HINT
            )
            yield Finding(violation, [own for own, _ in copies])


def _mixed(arrays: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """A fingerprint of each row."""
    mixed = np.zeros(len(arrays[0]), np.uint64)
    for x in arrays:
        words = np.ascontiguousarray(x, np.float32).view(np.uint32)
        own = np.einsum("rw,w->r", words, weights(words.shape[1]), dtype=np.uint64, casting="unsafe")
        mixed = mixed * np.uint64(1_000_003) + own
    return mixed
