"""Weighing the evidence that a last step's next observation comes from the following episode.

That the two observations are equal proves little. In an environment with few states they can be by chance,
and in Gymnasium's next-step mode they always are, because a filler step leads from the last observation to the
first. So a match counts for as much as the observations seen so far make it unlikely.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np

from specguard.trajectory.rules import Breach
from specguard.trajectory.steps import Mask, Steps

#: Observations remembered, to learn whether the environment repeats its states.
_REMEMBERED = 256
#: After this many observations without a repeat, one match is enough.
_VARIED = 8
#: Matches at every episode end before a weak case gets its warning.
_WARN_AFTER = 20
#: The share of those that must have a reward after them, or the jump before them.
_TELLING = 0.6
#: An array of whole numbers counts as varied from this size, as an image does.
_IMAGE = 64


class AutoReset:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._repeats = False
        self._streak = 0
        self._ever_clean = False
        #: Episode ends that matched, those of them that no filler step explains, and whether the state moved.
        self._matches, self._telling, self._moved = 0, 0, False
        #: Whether it is too late for a warning, because one was given or an end did not match.
        self._settled = False

    def judge(self, before: Steps, now: Steps, ends: Mask, same: Mask) -> Iterator[Breach]:
        """`ends` marks the steps that follow a last step, and `same` those that follow on from it."""
        if not np.count_nonzero(ends):
            self._remember(now, 0, now.size[0])
            return
        strong, weak = np.zeros(now.size, bool), np.zeros(now.size, bool)
        done = 0
        for time, stream in np.argwhere(ends).tolist():
            if time >= done:
                self._remember(now, done, time + 1)
                done = time + 1
            # The leap to a start state lies in the last step. With a filler step, it lies in that.
            last, following = (_distance(steps, time, stream) for steps in (before, now))
            # A filler step has no reward, unless the user's code adds one to every step.
            rewarded = self._rewarded(now, time, stream) and not following > 4 * last
            telling = same[time, stream] and (rewarded or last > 2 * following)
            rich = not self._repeats and _is_rich(now, time, stream)
            self._settled |= not same[time, stream]
            if not (rich or self._settled):
                weak[time, stream] = self._adds_up(telling, last > 0)
            if not telling:
                self._streak, self._ever_clean = 0, True
                continue
            self._streak += 1
            sure = rewarded and not self._ever_clean
            needed = (1 if len(self._seen) >= _VARIED else 2) if sure else 3 if not self._ever_clean else 6
            strong[time, stream] = rich and self._streak >= needed
        self._remember(now, done, now.size[0])
        expected, actual = "the episode's last observation", "the following step's observation"
        yield Breach("auto_reset", "next_observation", strong, expected, actual)
        yield Breach(
            "auto_reset", "next_observation", weak, expected, f"{actual}, {_WARN_AFTER} times running", True
        )

    def _adds_up(self, telling: bool, moved: bool) -> bool:
        """Count a match among few states. No single one tells, but in next-step mode few even seem to."""
        self._matches, self._telling = self._matches + 1, self._telling + telling
        self._moved |= moved
        enough = self._matches >= _WARN_AFTER and self._telling >= _TELLING * self._matches
        self._settled = enough and self._moved
        return self._settled

    def _remember(self, steps: Steps, start: int, stop: int) -> None:
        if self._repeats or len(self._seen) >= _REMEMBERED:
            return
        parts = list(steps.parts("observation").values())
        for time in range(start, stop):
            for stream in range(steps.size[1]):
                if self._repeats or len(self._seen) >= _REMEMBERED:
                    return
                mark = zlib.crc32(b"".join(part[time, stream].tobytes() for part in parts))
                self._repeats = mark in self._seen
                self._seen.add(mark)

    @staticmethod
    def _rewarded(steps: Steps, time: int, stream: int) -> bool:
        return any(part[time, stream].any() for part in steps.parts("reward").values())


def _distance(steps: Steps, time: int, stream: int) -> float:
    start, end = steps.parts("observation"), steps.parts("next_observation")
    shared = [path for path in start if path in end and start[path].shape == end[path].shape]
    with np.errstate(all="ignore"):
        return sum(
            float(np.abs(end[p][time, stream] * 1.0 - start[p][time, stream] * 1.0).sum()) for p in shared
        )


def _is_rich(steps: Steps, time: int, stream: int) -> bool:
    rows = [part[time, stream] for part in steps.parts("observation").values()]
    return any(
        (row.dtype.kind == "f" and (row != np.round(row)).any())
        or (row.size >= _IMAGE and len(np.unique(row)) > 2)
        for row in rows
    )
