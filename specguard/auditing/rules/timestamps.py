"""Within an episode, a clock or a counter goes up by the same amount at each step."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.rows import Rows, are_zero
from specguard.auditing.rules.base import Finding, Ids, SourceRule, Stretch, stretches
from specguard.checking.evidence.excerpt import median
from specguard.checking.rules.base import NO_ROLE

#: In seconds. LeRobot refuses to load a dataset whose timestamps are further from its frame rate.
_TOLERANCE = 1e-4
_HINT = (
    "Steps were dropped, repeated or put out of order, so frames and actions no longer line up.\n"
    "Fix: leave these episodes out, or record them again."
)
_START_HINT = (
    "The episode may have been trimmed, or cut from a longer one. Its frames then no longer line up with its rows.\n"
    "Fix: count from 0 again in each episode."
)


class Timestamps(SourceRule):
    name = "timestamps"

    def why_idle(self) -> str | None:
        return None if self.about.roles.keys() & {"timestamp", "step_index"} else NO_ROLE

    def take(self, rows: Rows, ids: Ids) -> None:
        for role in ("timestamp", "step_index"):
            x = rows.scalar(self.about.roles.get(role))
            if x is None or x.dtype == bool or not rows.follows.any():
                continue
            x = x.astype(np.int64) if x.dtype.kind == "u" else x
            if self.about.fps:
                self._check_starts(role, rows, ids, x)
                if self._keeps_the_rate(role, rows, x):
                    continue
            gaps = np.diff(x, prepend=x[:1]).astype(np.float64)
            inside = rows.follows & np.isfinite(gaps)
            if not self.about.in_episodes and role == "step_index":  # an episode may have ended with no flag
                inside &= x > x[rows.starts].max()
            elif not self.about.in_episodes:  # its clock then goes back all the way, and not just a little
                elapsed = x - np.repeat(x[rows.starts], np.diff(rows.starts, append=len(rows)))
                inside &= (gaps >= 0) | ((ids is not None) & (elapsed > -gaps))
            wrong, usual = self._judge(role, x, gaps, inside)
            if wrong.any() and not self.about.in_episodes:  # an unfilled tail is left to `unwritten_rows`
                wrong &= ~are_zero(list(rows.values.values())) | (gaps != 0)
            if wrong.any():
                at = int(np.argmax(wrong))
                problem = f"a {'clock' if role == 'timestamp' else 'counter'} that jumps or repeats"
                expected = f"steps of {usual:.6g}" + f", at {self.about.fps or 0:g} fps" * self._has_rate(
                    role
                )
                actual = _both(x[at - 1], x[at])
                violation = self.violation(self.about.roles[role], problem, expected, actual, _HINT)
                self.found.append(Finding(violation, stretches(rows, ids, wrong)))

    def _keeps_the_rate(self, role: str, rows: Rows, x: NDArray[Any]) -> bool:
        """A quick test that accepts nothing that `_judge` would not."""
        if role == "timestamp" and x.dtype.kind != "f":
            return False
        usual, room = (1 / (self.about.fps or 1), _TOLERANCE) if role == "timestamp" else (1, 0)
        gaps = x[1:] - x[:-1]
        gaps[rows.starts[1:] - 1] = usual
        return bool(usual - room <= gaps.min().item() and gaps.max().item() <= usual + room)

    def _check_starts(self, role: str, rows: Rows, ids: Ids, x: NDArray[Any]) -> None:
        """With a declared rate, frames are looked up by these values, which count from the episode's start."""
        room = 1.5 / (self.about.fps or 1) if role == "timestamp" else 0
        if (late := rows.starts[(rows.step[rows.starts] == 0) & (np.abs(x[rows.starts]) > room)]).size:
            problem = f"a {'clock' if role == 'timestamp' else 'counter'} that does not start at 0"
            violation = self.violation(
                self.about.roles[role], problem, "0 at step 0", f"{x[late[0]]:.6g}", _START_HINT
            )
            self.found.append(Finding(violation, [Stretch.at(rows, ids, row) for row in late.tolist()]))

    def _has_rate(self, role: str) -> bool:
        return role == "timestamp" and bool(self.about.fps)

    def _judge(
        self, role: str, x: NDArray[Any], gaps: NDArray[Any], inside: NDArray[Any]
    ) -> tuple[Any, float]:
        """The rows that come after a wrong gap, and the right one."""
        if self._has_rate(role) and x.dtype.kind == "f":
            usual = 1 / (self.about.fps or 1)
            return inside & (np.abs(gaps - usual) > _TOLERANCE + 2 * np.spacing(np.abs(x))), usual
        if self.about.fps and role == "step_index":
            return inside & (gaps != 1), 1
        some = gaps[inside][:2048]
        usual = float(median(some)) if len(some) else 0.0
        # A real clock jitters. One that is never steady, as in shuffled rows, has no rate to hold it to.
        if not usual > 0 or np.mean(np.abs(some - usual) < usual / 4) < 0.75:
            return np.zeros_like(inside), usual
        return inside & (
            gaps != usual if role == "step_index" else (gaps <= 0) | (gaps > 1.75 * usual)
        ), usual


def _both(before: Any, after: Any) -> str:
    """With enough digits to tell them apart, as a clock that counts from 1970 needs."""
    form = "d" if isinstance(after, np.integer) else ".6g" if abs(after) < 1000 else ".3f"
    return f"{before:{form}} and then {after:{form}}"
