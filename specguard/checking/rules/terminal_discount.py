"""A terminated step must have a discount of 0."""

from __future__ import annotations

from collections.abc import Iterator

from specguard.checking.evidence.excerpt import Excerpt
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Finding, Rule, Window, how_many
from specguard.checking.steps import all_agents_have


class TerminalDiscount(Rule):
    name = "terminal_discount"
    reviews = True
    needs = ("terminated", "discount")
    problem = "a non-zero discount on a terminated step"
    hint = (
        "The learner would bootstrap from a state that has no future.\n"
        "Fix: store a discount of 0 on terminated steps. Only truncated steps keep theirs."
    )

    def check(self, window: Window, state: None) -> None:
        terminated, discounted = map(window.now.flags, self.needs)
        for path, flag in discounted.items() if terminated else ():
            # A discount that agents share is 0 once all of them have terminated.
            ended = (
                all_agents_have([terminated])[..., None]
                if discounted.is_shared
                else terminated.matching(path, flag)
            )
            if ended is not None:
                doubtful = discounted.is_repeated() & ~ended.all(axis=2, keepdims=True)
                window.report_agents(
                    self, "discount", path, ended & flag, doubtful, "0", "a non-zero discount"
                )

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        code.require_unset("terminated")
        return state

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        """A learner that is given both may well multiply the discount by the flag, so this is only a note."""
        terminated, discount = excerpt.flag("terminated"), excerpt.value("discount")
        if terminated is not None and discount is not None and (wrong := terminated & (discount != 0)).any():
            actual = f"{float(discount[wrong][0]):g}, in {how_many(wrong)}"
            yield self.finding(excerpt.roles["discount"], wrong, "0", actual, is_note=True)
