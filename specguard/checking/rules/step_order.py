"""Step types must run FIRST, MID ... LAST."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt, previous
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Finding, Rule, Window, how_many
from specguard.checking.steps import FIRST, LAST, MID


class StepOrder(Rule):
    name = "step_order"
    needs = ("step_type",)
    reviews = across_steps = True
    problem = "step types out of order"
    hint = (
        "Each episode runs FIRST, MID ... LAST. Without its LAST step, it merges with the next one.\n"
        "Fix: store the LAST step too, and do not reset the environment in mid-episode."
    )

    def check(self, window: Window, state: None) -> None:
        earlier, current = window.before.scalar("step_type"), window.now.scalar("step_type")
        if earlier is None or current is None:
            return
        merged = window.linked & (current == FIRST) & (earlier != LAST)
        # LAST after LAST is padding.
        headless = window.linked & (earlier == LAST) & (current != FIRST) & (current != LAST)
        window.report(self, "step_type", merged, "LAST before FIRST", "FIRST in mid-episode")
        window.report(self, "step_type", headless, "FIRST after LAST", "MID")
        promised = window.before.scalar("next_step_type")
        if promised is not None:
            other = window.linked & (promised != current) & (earlier != LAST) & ~merged
            window.report(self, "step_type", other, "the previous next_step_type", "another step type")

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        if ("step_type", ()) in code.before:
            code.require_same_episode()
            code.require(f"{code.now['step_type', ()]} == {code.all_equal('step_type', MID)}")
        return state

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        """A reset now and then, as for an evaluation, gets a note. Episodes that all lack their end get a warning."""
        types = excerpt.value("step_type")
        if types is None or not np.isin(types, (FIRST, MID, LAST)).all() or not excerpt.in_order:
            return
        firsts = excerpt.linked & (types == FIRST)
        merged = firsts & (previous(types) == MID)
        if (promised := excerpt.value("next_step_type")) is not None and not (types == LAST).any():
            is_habit = (promised == LAST).any() and np.count_nonzero(merged) >= 3
        else:
            is_habit = np.count_nonzero(merged) >= 3 and not (types == LAST).any()
        if merged.any():
            actual = f"FIRST in mid-episode, {how_many(merged, 'time')}"
            yield self.finding(
                excerpt.roles["step_type"], merged, "LAST before FIRST", actual, is_note=not is_habit
            )
