"""A vector env of Gymnasium 1.x takes a step to reset. That step is no transition, and must not be stored as one."""

from __future__ import annotations

from collections.abc import Iterator

from specguard.checking.evidence import ends as evidence
from specguard.checking.evidence.excerpt import Excerpt, previous
from specguard.checking.rules.base import Finding, Rule, how_many
from specguard.checking.steps import Mask

_LOST_RESET = "With no vector env, look for a reset whose result is not kept:\n  obs, info = env.reset()"


class FillerSteps(Rule):
    name = "filler_steps"
    checks, reviews, across_steps = False, True, True
    needs = ("observation",)
    problem = "a reset stored as if it were a step"
    hint = (
        "Since Gymnasium 1.0, a vector env resets in the step after an episode's end: it ignores the action, pays 0,\n"
        "and leads from the last observation to the first. Unless the learner masks such steps, it learns from them.\n"
        "Fix: leave out each env's step after its end,\n"
        "  keep = ~ended  # store only these envs' steps; at first, no env has ended\n"
        "  ended = terminated | truncated\n"
        'or build the env with autoreset_mode=AutoresetMode.SAME_STEP, and store info["final_obs"] at an end.'
    )

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        if excerpt.observation is None or not excerpt.in_order:
            return
        steps, when = self._after_flags(excerpt), "each just after an episode's end"
        if steps is None and (steps := self._at_time_limit(excerpt)) is not None:
            when = f"one in every {excerpt.age[steps][0]:,}"
        if steps is None or excerpt.is_marked(steps):
            return
        reward = excerpt.value("reward")
        paid = "" if reward is None else f" with {excerpt.name('reward')} {float(reward[steps][0]):g}"
        actual = f"{how_many(steps)}{paid} from the last observation to the first, {when}"
        # Where most steps pay nothing, a real first step may lead to a start state with no reward too.
        is_sure = excerpt.size[1] > 1 or evidence.have_no_reward(excerpt, steps)
        hint = self.hint if is_sure else f"{self.hint}\n{_LOST_RESET}"
        yield self.finding(excerpt.roles["observation"], steps, "steps that the env took", actual, hint)

    def _after_flags(self, excerpt: Excerpt) -> Mask | None:
        ends = evidence.unbroken_ends(excerpt)
        if ends is None or not evidence.are_fillers(excerpt, steps := previous(ends)):
            return None
        reward = excerpt.value("reward")
        unpaid = excerpt.has_next and (reward is None or not reward[steps][0])
        return steps if unpaid or evidence.have_no_reward(excerpt, steps) else None

    def _at_time_limit(self, excerpt: Excerpt) -> Mask | None:
        """Many loops store only `terminated`, so a time limit leaves no flag."""
        steps = evidence.unflagged_resets(excerpt)
        if steps is not None and evidence.have_no_reward(excerpt, steps):
            return steps
        # In a video game, the first frame may be much like the last.
        if (reward := excerpt.value("reward")) is None or not excerpt.has_next or (reward == 0).mean() > 0.1:
            return None
        steps = evidence.at_time_limit(excerpt, reward == 0)
        return steps if steps is not None and excerpt.all_leaps_at(steps) else None
