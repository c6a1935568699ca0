"""`done` must be `terminated or truncated`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import NO_ROLE, Finding, Rule, Window, how_many
from specguard.checking.steps import END_FLAGS
from specguard.report import Path


class DoneFlags(Rule):
    name = "done_flags"
    reviews = True
    needs = ("done",)
    problem = "episode-end flags that contradict each other"
    hint = "Fix: store done = terminated or truncated."

    def why_idle(self) -> str | None:
        has_cause = not self.spec.roles.keys().isdisjoint(("terminated", "truncated"))
        return super().why_idle() or (None if has_cause else "the spec lacks a role that they need")

    def check(self, window: Window, state: None) -> None:
        done, terminated, truncated = map(window.now.flag, END_FLAGS)
        causes = [flag for flag in (terminated, truncated) if flag is not None]
        if done is None or not causes:
            return
        ended = causes[0] | causes[-1]
        window.report(self, "done", ended & ~done, "true, as the episode ended", "false")
        if len(causes) == 2:
            window.report(self, "done", done & ~ended, "false, like terminated and truncated", "true")

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        code.require_unset(*END_FLAGS)
        return state

    def why_no_review(self, roles: Mapping[str, Path]) -> str | None:
        """With two flags alone, a guess cannot tell what `done` stands for."""
        return None if roles.keys() >= set(END_FLAGS) else NO_ROLE

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        done, terminated, truncated = map(excerpt.flag, END_FLAGS)
        if done is None or terminated is None or truncated is None:
            return
        ended, shapes = terminated | truncated, dict(excerpt.cut.arrays)
        # Of several agents, some may terminate and the others be truncated.
        per_agent = any(np.prod(shapes[excerpt.roles[role]] or ()) > 1 for role in END_FLAGS)
        wrong = ended & ~done if per_agent else ended != done
        if np.count_nonzero(wrong) >= 2:
            names = list(map(excerpt.name, END_FLAGS))
            hint = "Code that looks for episode ends in {0} will get them wrong.\nFix:\n  {0} = {1} | {2}".format(
                *names
            )
            actual = f"the opposite, in {how_many(wrong)}"
            yield self.finding(excerpt.roles["done"], wrong, f"{names[1]} or {names[2]}", actual, hint)
