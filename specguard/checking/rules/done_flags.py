"""`done` must be `terminated or truncated`."""

from __future__ import annotations

from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import END_FLAGS


class DoneFlags(Rule):
    name = "done_flags"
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
