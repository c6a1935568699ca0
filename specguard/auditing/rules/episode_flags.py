"""Where the format says which steps make an episode, the flags in those steps must agree."""

from __future__ import annotations

import numpy as np

from specguard.auditing.rows import Rows
from specguard.auditing.rules.base import NO_EPISODES, Finding, Ids, SourceRule, stretches
from specguard.checking.rules.base import NO_ROLE
from specguard.checking.steps import END_FLAGS

_HINT = (
    "A learner that goes by the flags cuts this episode in two. Any other learns from steps after its end.\n"
    "Fix: split the episode there, or leave it out."
)


class EpisodeFlags(SourceRule):
    name = "episode_bounds"

    def why_idle(self) -> str | None:
        if not self.about.roles.keys() & {*END_FLAGS, "first"}:
            return NO_ROLE
        return None if self.about.in_episodes else NO_EPISODES

    def take(self, rows: Rows, ids: Ids) -> None:
        for role in (*END_FLAGS, "first") if self.about.in_episodes else ():
            path = self.about.roles.get(role)
            if path is None or (x := rows.scalar(path)) is None:
                continue
            flag = x != 0
            if role == "first":
                wrong, expected, actual = flag != (rows.step == 0), "true at step 0 alone", "the opposite"
            elif path[-1] == "is_last":
                wrong, expected, actual = flag != rows.is_last, "true at the last step alone", "the opposite"
            elif role != "done":
                # Recordings often go on for a while after a success, with the flag left set. `done` may even flicker.
                wrong = flag & ~rows.is_last & ~np.roll(flag, -1)
                expected, actual = "no step after it is set", "an episode that goes on"
            else:
                continue
            if wrong.any():
                violation = self.violation(
                    path, "a flag that disagrees with the stored episode", expected, actual, _HINT
                )
                self.found.append(Finding(violation, stretches(rows, ids, wrong)))
