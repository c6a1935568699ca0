"""The rules that the spec's roles turn on. Each yields the steps that break it, as a [time, stream] mask."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.trajectory.steps import FIRST, LAST, Mask, Steps


class Breach(NamedTuple):
    rule: str
    role: str
    where: Mask
    expected: str
    actual: str
    #: Too little evidence to fail the data.
    weak: bool = False


#: For each rule: the problem, to follow "the field has", and the hint.
WORDING = {
    "done_flags": (
        "episode-end flags that contradict each other",
        "Fix: store done = terminated or truncated.",
    ),
    "terminal_discount": (
        "a non-zero discount on a terminated step",
        "The learner would bootstrap from a state that has no future.\n"
        "Fix: store a discount of 0 on terminated steps. Only truncated steps keep theirs.",
    ),
    "continuity": (
        "steps that do not follow on from each other",
        "Inside an episode, one step's next observation is the following step's observation.\n"
        "Fix: look for a missing `obs = next_obs`, an episode end that is not flagged, or envs sharing one stream.",
    ),
    "auto_reset": (
        "the next episode's first observation in place of the last one",
        "An environment that resets by itself returns the new episode's observation on the last step.\n"
        "Fix: store the final observation from info (`final_obs` or `terminal_observation`).",
    ),
    "step_order": (
        "step types out of order",
        "Each episode runs FIRST, MID ... LAST. Without its LAST step, it merges with the next one.\n"
        "Fix: store the LAST step too, and do not reset the environment in mid-episode.",
    ),
    "episode_ids": (
        "episodes that are interleaved",
        "Flattening [time, env] into one axis mixes the envs' steps, so slices span episodes.\n"
        "Fix: keep the env axis, or put it first before flattening.",
    ),
}


def within_a_step(steps: Steps) -> Iterator[Breach]:
    done, terminated, truncated = map(steps.flag, ("done", "terminated", "truncated"))
    causes = [flag for flag in (terminated, truncated) if flag is not None]
    if done is not None and causes:
        ended = causes[0] | causes[-1]
        yield Breach("done_flags", "done", ended & ~done, "true, as the episode ended", "false")
        if len(causes) == 2:
            yield Breach("done_flags", "done", done & ~ended, "false, like terminated and truncated", "true")
    discounted = steps.flag("discount")
    if terminated is not None and discounted is not None:
        yield Breach("terminal_discount", "discount", terminated & discounted, "0", "a non-zero discount")


def step_order(before: Steps, now: Steps, linked: Mask) -> Iterator[Breach]:
    previous, current = before.scalar("step_type"), now.scalar("step_type")
    if previous is None or current is None:
        return
    merged = linked & (current == FIRST) & (previous != LAST)
    # LAST after LAST is padding.
    headless = linked & (previous == LAST) & (current != FIRST) & (current != LAST)
    yield Breach("step_order", "step_type", merged, "LAST before FIRST", "FIRST in mid-episode")
    yield Breach("step_order", "step_type", headless, "FIRST after LAST", "MID")
    promised = before.scalar("next_step_type")
    if promised is not None:
        other = linked & (promised != current) & (previous != LAST) & ~merged
        yield Breach("step_order", "step_type", other, "the previous next_step_type", "another step type")


def follows_on(before: Steps, now: Steps) -> Mask | None:
    """Whether each step's observation is the previous step's next observation; None if they do not compare."""
    promised, given = before.parts("next_observation"), now.parts("observation")
    shared = [path for path in given if path in promised and promised[path].shape == given[path].shape]
    same = [_equal(promised[path], given[path]).all(axis=2) for path in shared]
    return np.asarray(functools.reduce(operator.and_, same)) if same else None


def _equal(a: NDArray[Any], b: NDArray[Any]) -> Mask:
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return a == b
    if a.dtype != b.dtype:
        narrow = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            a, b = a.astype(narrow), b.astype(narrow)
    same = a == b
    return same if np.count_nonzero(same) == same.size else same | ((a != a) & (b != b))
