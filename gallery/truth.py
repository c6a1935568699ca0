"""Whether a mistake shows in the data, judged against what the envs really did."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gallery.run import Run, TrueStep


def true_steps(run: Run) -> list[TrueStep]:
    return [step for env in run.envs for step in env.history]


def fingerprint(obs: Any) -> int:
    """The same for the same numbers, whatever their container, dtype and shape."""
    if isinstance(obs, Mapping):
        return hash(tuple(fingerprint(obs[key]) for key in sorted(obs)))
    return hash(np.asarray(obs).astype(np.float32).tobytes())


def made_up(run: Run, pairs: Iterable[tuple[Any, Any]], ahead: int = 1) -> bool:
    """Whether any (observation, successor) pair is one that no env went through in up to `ahead` steps."""
    real = set()
    for env in run.envs:
        for at, first in enumerate(env.history):
            for step in env.history[at : at + ahead]:
                real.add((fingerprint(first.obs), fingerprint(step.next_obs)))
                if step.terminated or step.truncated:
                    break
    given = {(fingerprint(obs), fingerprint(next_obs)) for obs, next_obs in pairs}
    if not given:
        raise ValueError("the program stored nothing")
    return not given <= real


def false_terminals(run: Run, terminated: Any) -> bool:
    """Whether more steps are stored as terminated than the envs terminated."""
    return int(np.count_nonzero(np.asarray(terminated))) > sum(step.terminated for step in true_steps(run))


def lost_ends(run: Run, done: Any) -> bool:
    """Whether fewer steps are stored as an episode's last than the envs ended."""
    ends = sum(step.terminated or step.truncated for step in true_steps(run))
    return int(np.count_nonzero(np.asarray(done))) < ends


def same_starts(run: Run) -> bool:
    """Whether all envs went through the same start states, though those vary from episode to episode."""
    starts = [[fingerprint(obs) for obs in env.starts] for env in run.envs if env.history]
    shared = [row[: min(map(len, starts))] for row in starts]
    return len(set(shared[0])) > 1 and all(a == b for a, b in itertools.pairwise(shared))
