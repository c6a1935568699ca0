"""Many loops insert a vector env's step row by row, so that its envs take turns in one stream."""

from __future__ import annotations

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt, previous

_MOST_ENVS, _ROUNDS = 64, 12


def dealt_out(excerpt: Excerpt) -> Excerpt | None:
    """The excerpt with a stream for each env, if they take strict turns."""
    if excerpt.size[1] > 1 or not excerpt.has_next or excerpt.in_order or not excerpt.cut.ordered:
        return None
    given, promised = excerpt.observation[:1024, 0], excerpt.next_observation[:1024, 0]
    for turns in range(2, min(_MOST_ENVS, len(given) // _ROUNDS) + 1):
        # An observation that is never moved on shows the turns as well.
        if np.mean((given[turns:] == promised[:-turns]) | (given[turns:] == given[:-turns])) > 0.8:
            dealt = excerpt.in_turns(turns)
            kept = dealt.follows_on | (dealt.observation == previous(dealt.observation))
            inside = dealt.linked & ~previous(dealt.ended)
            if inside.any() and kept[inside].mean() > 0.97:
                return dealt
    return None
