"""A terminated step must have a discount of 0."""

from __future__ import annotations

from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window


class TerminalDiscount(Rule):
    name = "terminal_discount"
    needs = ("terminated", "discount")
    problem = "a non-zero discount on a terminated step"
    hint = (
        "The learner would bootstrap from a state that has no future.\n"
        "Fix: store a discount of 0 on terminated steps. Only truncated steps keep theirs."
    )

    def check(self, window: Window, state: None) -> None:
        terminated, discounted = map(window.now.flag, self.needs)
        if terminated is not None and discounted is not None:
            window.report(self, "discount", terminated & discounted, "0", "a non-zero discount")

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        code.require_unset("terminated")
        return state
