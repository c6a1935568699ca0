"""Finding the observation and its successor in the data: one field repeats another from the step before."""

from __future__ import annotations

import itertools
import math

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt, previous
from specguard.report import Path
from specguard.spec.roles import Roles

_MOST_FIELDS, _MOST_STEPS = 16, 1024
#: Other things than observations are handed from step to step too.
_OTHER_WORDS = ("act", "hidden", "rnn", "lstm", "value", "mask", "rew", "time", "step", "index")


def find_successor(excerpt: Excerpt) -> Roles:
    """The roles of the two, if the excerpt lacks them and shows them."""
    if "next_observation" in excerpt.roles or not excerpt.is_start or excerpt.size[0] <= 8:
        return {}
    sizes: dict[Path, int] = {}
    for path, shape in excerpt.cut.arrays:
        sizes[path[:1]] = sizes.get(path[:1], 0) + math.prod(shape or ())
    own, taken = excerpt.roles.get("observation"), set(excerpt.roles.values())
    free = [
        path
        for path in sorted(sizes, key=lambda path: -sizes[path])[:_MOST_FIELDS]
        if path and (path == own or not (path in taken or any(word in str(path[0]) for word in _OTHER_WORDS)))
    ]
    for first, second in itertools.permutations(free, 2):
        if sizes[first] == sizes[second] and own in (None, first) and _repeats(excerpt, first, second):
            return {"observation": first, "next_observation": second}
    return {}


def _repeats(excerpt: Excerpt, first: Path, second: Path) -> bool:
    given, promised = excerpt.fingerprint(first), excerpt.fingerprint(second)
    if given is None or promised is None:
        return False
    given, promised = given[:_MOST_STEPS], promised[:_MOST_STEPS]
    moved = excerpt.column("linked")[:_MOST_STEPS] & (given != previous(given))
    repeats = moved & (given == previous(promised))
    return int(repeats.sum()) >= max(8, 0.7 * int(moved.sum())) and len(np.unique(given)) > 3
