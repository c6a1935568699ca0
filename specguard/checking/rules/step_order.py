"""Step types must run FIRST, MID ... LAST."""

from __future__ import annotations

from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import FIRST, LAST, MID


class StepOrder(Rule):
    name = "step_order"
    needs = ("step_type",)
    across_steps = True
    problem = "step types out of order"
    hint = (
        "Each episode runs FIRST, MID ... LAST. Without its LAST step, it merges with the next one.\n"
        "Fix: store the LAST step too, and do not reset the environment in mid-episode."
    )

    def check(self, window: Window, state: None) -> None:
        previous, current = window.before.scalar("step_type"), window.now.scalar("step_type")
        if previous is None or current is None:
            return
        merged = window.linked & (current == FIRST) & (previous != LAST)
        # LAST after LAST is padding.
        headless = window.linked & (previous == LAST) & (current != FIRST) & (current != LAST)
        window.report(self, "step_type", merged, "LAST before FIRST", "FIRST in mid-episode")
        window.report(self, "step_type", headless, "FIRST after LAST", "MID")
        promised = window.before.scalar("next_step_type")
        if promised is not None:
            other = window.linked & (promised != current) & (previous != LAST) & ~merged
            window.report(self, "step_type", other, "the previous next_step_type", "another step type")

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        if ("step_type", ()) in code.before:
            code.require_same_episode()
            code.require(f"{code.now['step_type', ()]} == {code.all_equal('step_type', MID)}")
        return state
