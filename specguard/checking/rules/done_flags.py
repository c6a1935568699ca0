"""`done` must be `terminated or truncated`, for each agent where each has its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import NO_ROLE, Finding, Rule, Window, how_many
from specguard.checking.steps import ALL, END_FLAGS, Flags, Mask, all_agents_have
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
        done, *others = map(window.now.flags, END_FLAGS)
        causes = [flags for flags in others if flags]
        for path, flag in done.items() if causes else ():
            own = [x for flags in causes if (x := flags.matching(path, flag)) is not None]
            must = may = functools.reduce(operator.or_, own, np.zeros_like(flag))
            if done.is_shared and len(own) < len(causes):
                # One `done` for several agents may mean that all have ended, or that any has.
                must = all_agents_have(causes)[..., None]
                may = np.any([x.any(axis=2) for flags in causes for x in flags.values()], axis=0)[..., None]
            elif not done.is_shared and (len(own) < 2 or all(flags.is_shared for flags in causes)):
                may = flag
            elif path:
                may = may | _has_team_ended(causes, path)[..., None]
            # An array may repeat for each agent what holds for the team, so that only warns.
            doubtful = done.is_repeated() & (must != must[..., :1]).any(axis=2, keepdims=True)
            # So does a `done` that may have stayed set, in the place that an array keeps for an agent that has left.
            is_padded = np.asarray(flag.shape[2] > 1)
            for wrong, weak, expected, actual in (
                (must & ~flag, doubtful, "true, as the episode ended", "false"),
                (flag & ~may & (len(causes) == 2), is_padded, "false, like terminated and truncated", "true"),
            ):
                window.report_agents(self, "done", path, wrong, weak, expected, actual)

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
        per_agent = any(np.prod(shapes.get(excerpt.roles[role], (2,)) or ()) > 1 for role in END_FLAGS)
        wrong = ended & ~done if per_agent else ended != done
        if np.count_nonzero(wrong) >= 2:
            names = list(map(excerpt.name, END_FLAGS))
            hint = "Code that looks for episode ends in {0} will get them wrong.\nFix:\n  {0} = {1} | {2}".format(
                *names
            )
            actual = f"the opposite, in {how_many(wrong)}"
            yield self.finding(excerpt.roles["done"], wrong, f"{names[1]} or {names[2]}", actual, hint)


def _has_team_ended(causes: list[Flags], path: Path) -> Mask:
    """What else may set the `done` at `path`: `__all__` for an agent, and all agents for `__all__`."""
    if path == ALL:
        causes = [Flags({key: flag for key, flag in flags.items() if key != ALL}) for flags in causes]
    return all_agents_have([flags for flags in causes if flags]) if any(causes) else np.zeros((1, 1), bool)
