"""Episode ids that leave a stream and come back."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.trajectory.rules import Breach
from specguard.trajectory.steps import Mask, Steps

#: Open episodes remembered per stream, which is the most envs whose interleaving is noticed.
_REMEMBERED = 1024


class EpisodeIds:
    """A collector that writes a run of steps from each env in turn is fine. Single steps in turn are not."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        #: Per stream, the episodes that were left open, and whether each had run for a single step.
        self._open: dict[int, dict[Any, bool]] = {}
        self._streak: dict[int, int] = {}
        self._single: dict[int, bool] = {}

    def judge(self, before: Steps, now: Steps, linked: Mask, streams: list[int]) -> Breach | None:
        previous, current = before.scalar("episode_id"), now.scalar("episode_id")
        if previous is None or current is None:
            return None
        changed, ended = linked & (previous != current), before.ended()
        bad = np.zeros(now.size, bool)
        for time, column in np.argwhere(changed).tolist():
            stream = streams[column]
            left = self._open.setdefault(stream, {})
            single = (
                changed[time - 1, column] or not linked[time - 1, column]
                if time
                else self._single.get(stream, True)
            )
            if not ended[time, column]:
                left[previous[time, column]] = bool(single)
                if len(left) > _REMEMBERED:
                    del left[next(iter(left))]
            was_single = left.pop(current[time, column], None)
            streak = self._streak[stream] = self._streak.get(stream, 0) + 1 if was_single and single else 0
            bad[time, column] = was_single is not None if self._strict else streak >= 2
        self._single.update(zip(streams, (changed[-1] | ~linked[-1]).tolist(), strict=True))
        return Breach("episode_ids", "episode_id", bad, "each episode in one run", "an id that came back")
