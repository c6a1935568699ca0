"""An episode that a time limit cuts short is truncated. Stored as terminated, it seems to have had no future."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt, following, previous
from specguard.checking.layout import Order
from specguard.checking.rules.base import NO_ROLE, Finding, Rule, how_many
from specguard.checking.steps import LAST, Mask
from specguard.report import Path

#: A short task may well have one length, so it takes more episodes, and a very short one is left alone.
_EPISODES, _SHORT, _SHORTEST = 5, 50, 16


class TimeLimit(Rule):
    name = "time_limit"
    checks, reviews, across_steps = False, True, True
    problem = "a time limit stored as a termination"
    hint = (
        "The learner takes the last state to have no future, though nothing in the observation says that time is up.\n"
        "Fix: store the env's own terminated, not `terminated or truncated`, and use truncated only to reset:\n"
        "  obs, reward, terminated, truncated, info = env.step(action)\n"
        "A task that truly ends at this length looks the same. There, put the time left in the observation."
    )

    def why_no_review(self, roles: Mapping[str, Path]) -> str | None:
        has_flag = "terminated" in roles or "done" in roles or roles.keys() >= {"next_step_type", "discount"}
        return None if has_flag else NO_ROLE

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        role, flag = _terminations(excerpt)
        truncated = excerpt.flag("truncated")
        if flag is None or not excerpt.in_order or (truncated is not None and truncated.any()):
            return
        lengths = excerpt.age
        limit = int(lengths.max())
        ends = flag & (lengths == limit)
        # A stream's first episode has no filler step, and so may be shorter by one.
        nearly = flag & (lengths < limit) & (lengths >= limit - max(limit // 10, 3))
        others = max(int(nearly.sum()) - excerpt.size[1], 0)
        needed = _EPISODES * (2 if limit < _SHORT else 1) + 3 * others
        if limit < _SHORTEST or np.count_nonzero(ends) < needed:
            return
        told = excerpt.layout.knows_time_limits() if excerpt.layout.knows_time_limits else None
        if told or excerpt.is_marked(ends) or _is_part_of_the_task(excerpt, ends):
            return
        actual = f"{how_many(ends, 'episode')} of {np.count_nonzero(flag):,} that end after exactly {limit:,} steps"
        # A lone `done` may be used only to tell episodes apart.
        is_note = role == "done" and told is None
        problem = "a time limit that cannot be told from a termination" if is_note else ""
        if not is_note and _are_demonstrations(excerpt, flag, ends):
            is_note, problem = True, "episodes of one length that end as terminated"
        expected = "a truncation at a time limit"
        yield self.finding(excerpt.roles[role], ends, expected, actual, problem=problem, is_note=is_note)


def _terminations(excerpt: Excerpt) -> tuple[str, Mask | None]:
    """The role that says where the learner stops bootstrapping, and those steps."""
    if "terminated" in excerpt.roles:
        return "terminated", excerpt.flag("terminated")
    types, discount = excerpt.value("next_step_type"), excerpt.value("discount")
    if types is not None and discount is not None:
        return "discount", (types == LAST) & (discount == 0)
    done = excerpt.flag("done")
    return "done", done if done is None or discount is None else done & (discount == 0)


def _are_demonstrations(excerpt: Excerpt, flag: Mask, ends: Mask) -> bool:
    """Whether saved episodes seem to have been recorded for a fixed time, with a flag that only marks their end.

    They then all have one length. And they are stored one by one, or have no reward but for a success that lasts.
    """
    if (
        excerpt.order is not Order.STORED
        or np.count_nonzero(flag & ~ends & ~following(flag)) > excerpt.size[1]
    ):
        return False
    reward = excerpt.value("reward")
    if reward is None or not following(excerpt.linked)[ends].any():
        return True
    is_paid = reward != 0
    return bool(is_paid.mean() < 0.8 and not (previous(is_paid) & ~is_paid & ~excerpt.starts).any())


def _is_part_of_the_task(excerpt: Excerpt, ends: Mask) -> bool:
    """Whether the episodes end in one state, are paid only at their end, or show the agent a clock."""
    if excerpt.observation is not None:
        last = (excerpt.next_observation if excerpt.has_next else excerpt.observation)[ends]
        earlier = previous(excerpt.observation, 3)[ends]
        if len(np.unique(last)) == 1 and (earlier != last).all():
            return True
    reward = excerpt.value("reward")
    if reward is not None and reward[ends].any() and not reward[~excerpt.ended].any():
        return True
    return _has_clock(excerpt, ends)


def _has_clock(excerpt: Excerpt, ends: Mask) -> bool:
    """Whether an element of the observation is much the same at all these ends, and was clearly not just before.

    That is so for a clock, and for a policy that always falls over in the same way.
    """
    if excerpt.elements is None:
        return False
    last, earlier = (previous(excerpt.elements[0], back)[ends] for back in (0, 3))
    spread = np.maximum(last.std(axis=0), earlier.std(axis=0))
    return bool((np.abs(last.mean(axis=0) - earlier.mean(axis=0)) > 4 * spread + 1e-6).any())
