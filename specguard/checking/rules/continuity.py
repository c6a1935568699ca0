"""Inside an episode, each step must start where the one before ended."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

import numpy as np

from specguard.checking import fast
from specguard.checking.layout import Order
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import Mask, comparable

#: Breaks in a row that neither a reset nor a ring buffer's wrap point explains.
_RUN = 3
#: For each stream whose latest steps were breaks, how many.
Runs = Mapping[int, int]
#: Where the order is guessed there is one stream, and its keys are these: the breaks in a row, and by how many the
#: steps that followed on outnumber the breaks.
_BREAKS, _LEAD = -1, -2
_EXPECTED = "the previous step's next observation"


class Continuity(Rule):
    name = "continuity"
    needs = ("observation", "next_observation")
    across_steps = True
    problem = "steps that do not follow on from each other"
    hint = (
        "Inside an episode, one step's next observation is the following step's observation.\n"
        "Fix: look for a missing `obs = next_obs`, an episode end that is not flagged, or envs sharing one stream."
    )
    start = {}  # noqa: RUF012

    def check(self, window: Window, state: Runs) -> Runs:
        if window.follows_on is None:
            return state
        inside = window.linked & ~window.before.ended
        if (episode := window.now.scalar("episode_id")) is not None:
            inside &= episode == window.before.scalar("episode_id")
        broken = inside & ~window.follows_on
        if window.order is Order.GUESSED:
            return self._check_in_guessed_order(window, state, inside, broken)
        if not (state or np.count_nonzero(broken)):
            return state
        # The breaks since the last step that followed on. Episode ends neither count nor interrupt.
        total = np.cumsum(broken, axis=0) + [state.get(stream, 0) for stream in window.streams]
        run = total - np.maximum.accumulate(np.where(inside & ~broken, total, 0), axis=0)
        sure = window.now.knows_every_end()
        strong = broken if sure and window.order is Order.SEQUENCE else broken & (run >= _RUN)
        if window.order is not Order.LIVE and strong.any():
            strong = broken
        window.report(self, "observation", strong, _EXPECTED, "other values")
        if sure and window.order is Order.STORED:
            actual = "other values, as after a reset or at a ring buffer's wrap point"
            window.report(self, "observation", broken & ~strong, _EXPECTED, actual, weak=True)
        runs = {**state, **dict(zip(window.streams, run[-1].tolist(), strict=True))}
        return {stream: count for stream, count in runs.items() if count}

    def _check_in_guessed_order(self, window: Window, state: Runs, inside: Mask, broken: Mask) -> Runs:
        """Breaks count only after steps that mostly followed on, or where the observation stays as it was."""
        repeated = functools.reduce(operator.and_, window.now.repeats(window.before), broken)
        run, lead, strong = state.get(_BREAKS, 0), state.get(_LEAD, 0), np.zeros_like(broken)
        for time, stream in np.argwhere(inside).tolist():
            run, lead = (run + 1, lead - 1) if broken[time, stream] else (0, lead + 1)
            strong[time, stream] = run >= _RUN and (lead > 0 or repeated[time, stream])
        window.report(self, "observation", strong, _EXPECTED, "other values")
        return {_BREAKS: run, _LEAD: lead}

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        code.require(f"not {state}")
        for path, (promised, given) in comparable(code.steps, code.steps).items() if code.before else ():
            if promised.dtype != given.dtype:
                raise fast.Unsupported
            code.require(f"{code.now['observation', path]} == {code.before['next_observation', path]}")
        return state

    def after_gap(self, state: Runs) -> Runs:
        return {}
