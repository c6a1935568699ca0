"""Whether something happens at certain steps more often than chance allows."""

from __future__ import annotations

import math

import numpy as np

from specguard.checking.steps import Mask

_UNLIKELY = math.log(1e-4)
#: However rare something has been elsewhere, it is taken to happen at this share of all steps.
_LEAST_RATE = 0.02


def stands_out(happens: Mask, steps: Mask, share: float = 0.6) -> bool:
    """Whether it `happens` at that share of these `steps`, and too often to be explained by its rate at the others."""
    total, hits = int(np.count_nonzero(steps)), int(np.count_nonzero(happens & steps))
    if not hits or hits < share * total or total == steps.size:
        return False
    rate = max((np.count_nonzero(happens) - hits) / (steps.size - total), _LEAST_RATE)
    seen = hits / total
    if seen <= rate:
        return False
    # Chernoff's bound on the tail of the binomial distribution.
    misses = (1 - seen) * math.log((1 - seen) / (1 - rate)) if hits < total else 0
    return -total * (seen * math.log(seen / rate) + misses) < _UNLIKELY
