"""What a stream does where its episodes end. An env that resets by itself leaves no break there."""

from __future__ import annotations

import numpy as np

from specguard.checking.evidence.chance import stands_out
from specguard.checking.evidence.excerpt import Excerpt, following, previous
from specguard.checking.steps import Mask

#: A game may flag each lost life and play on, so a few ends without a break show nothing. A time limit needs fewer.
_ENDS, _TIMED_ENDS = 5, 3
#: The shortest time limit that is looked for.
SHORTEST_LIMIT = 10


def unbroken_ends(excerpt: Excerpt, among: Mask | None = None) -> Mask | None:
    """The flagged ends, if there are enough and nearly all of them are followed by a step that starts just there."""
    ended = excerpt.ended
    ends = ended & following(excerpt.linked & ~ended) & ~previous(ended)
    ends = ends if among is None else ends & among
    unbroken, lengths = ends & following(excerpt.follows_on), excerpt.age[ends]
    count = np.count_nonzero(unbroken)
    if count < _TIMED_ENDS or count < 0.9 * len(lengths) or excerpt.has_step_types:
        return None
    timed = np.ptp(lengths) <= 1 and lengths.min() >= SHORTEST_LIMIT
    return unbroken if timed or count >= _ENDS else None


def resets_come_after(excerpt: Excerpt, ends: Mask) -> bool:
    """Whether more of the observation leaps in the step after these ends than in the last step, as in a crash."""
    if excerpt.elements is None or excerpt.has_few_states:
        return False
    moves = np.abs(excerpt.elements[1] - excerpt.elements[0])
    last, after = moves[ends].mean(axis=0), moves[previous(ends)].mean(axis=0)
    return bool(np.count_nonzero(after > 2 * last) > np.count_nonzero(last > 2 * after))


def unflagged_resets(excerpt: Excerpt) -> Mask | None:
    """The steps within which the env is reset at a time limit, with nothing to mark them."""
    # An end flag may be stored with the observation that follows it.
    steps = at_time_limit(excerpt, excerpt.resets & ~following(excerpt.new_episode | excerpt.ended))
    if steps is None or excerpt.is_marked(steps) or excerpt.is_marked(previous(steps)):
        return None
    return steps if excerpt.all_leaps_at(steps) else None


def have_no_reward(excerpt: Excerpt, steps: Mask) -> bool:
    """Whether these steps all have one reward that few others have, as steps have that the env never took."""
    reward = excerpt.value("reward")
    return reward is not None and stands_out(reward == reward[steps][0], steps, 0.95)


def are_fillers(excerpt: Excerpt, steps: Mask) -> bool:
    """Whether these steps, each just after an end, only lead from the last observation to the first."""
    reward, resets = excerpt.value("reward"), excerpt.resets
    if reward is not None and (reward[steps] == reward[steps][0]).mean() < 0.95:
        return False
    # With no next observation, the row after an end may rightly be the reset's own, with no reward.
    if resets[following(steps)].mean() > (max(resets[steps].mean(), 0.5) if excerpt.has_next else 0.3):
        return False
    if np.count_nonzero(excerpt.ended & previous(excerpt.ended)) > np.count_nonzero(steps) / 10:
        return False
    unpaid = excerpt.has_next and have_no_reward(excerpt, steps) and not reward[steps][0]
    # With no next observation, only the reward tells a filler step from a flag that comes a step early.
    return unpaid or (stands_out(resets, steps) and (excerpt.has_next or reward is not None))


def at_time_limit(excerpt: Excerpt, happens: Mask) -> Mask | None:
    """The steps at which a time limit with no flag would strike, if that is where it `happens`.

    The stream must have no break. With one, its resets show in the usual way, and these steps are something else.
    """
    happens, age = happens & ~excerpt.ended & ~previous(excerpt.ended), excerpt.age
    if (excerpt.breaks & ~previous(excerpt.ended)).any() or excerpt.has_step_types:
        return None
    counts = np.bincount(age[happens], minlength=SHORTEST_LIMIT + 1)
    likeliest = np.flatnonzero(counts)[np.argsort(-counts[counts > 0], kind="stable")]
    for limit in likeliest[likeliest >= SHORTEST_LIMIT][:6].tolist():
        # After a flagged end, a filler step adds one to the age of each step.
        for offset in (0, 1):
            after_flag = np.cumsum(excerpt.ended, axis=0) > 0
            steps = (age > 1) & ((age - offset * after_flag) % limit == 0) & ~excerpt.ended
            if np.count_nonzero(steps) >= 4 and stands_out(happens, steps, 0.7):
                return np.asarray(steps)
    return None
