"""Giving the fields that play a role the values that a timeline calls for."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis import assume
from numpy.typing import NDArray

from specguard.spec import Spec
from specguard.strategies.drafts import Column
from specguard.strategies.episodes import FIRST, LAST, MID, playing
from specguard.strategies.formats import FLOATS, INTEGERS, snapped
from specguard.strategies.timelines import Timeline

#: The share of the way to a random point that an observation moves in one step.
_PACE = 0.03
#: Integers with a smaller range could not move by that little.
_LEAST_RANGE = 100


def write_timeline(
    timeline: Timeline, draft: Any, spec: Spec, random: np.random.Generator, axis: int, rank: int
) -> None:
    """Rewrite the draft in place. It has `rank` leading axes, of which `axis` is time."""

    def put(column: Column, values: NDArray[Any]) -> None:
        view = np.moveaxis(column.values, axis, rank - 1)
        own = view.shape[rank:] if values.ndim > 2 else (1,) * (view.ndim - rank)
        with np.errstate(all="ignore"):
            view[...] = values.reshape(*view.shape[:rank], *own)

    def noise(column: Column) -> NDArray[Any]:
        return column.domain.noise(random, (*timeline.state.shape, *column.values.shape[rank:]))

    if not timeline.state.size:
        return
    streams = np.arange(len(timeline.state))[:, None]
    successors = playing(draft, spec, "next_observation")
    for path, column in playing(draft, spec, "observation").items():
        states = _states(timeline, column, column.values.shape[rank:], random)
        successor = successors.get(path)
        if successor is not None and successor.values.size == column.values.size:
            assume(successor.dtype == column.dtype or {successor.dtype, column.dtype} <= {*FLOATS, *INTEGERS})
            if successor.dtype != column.dtype:
                # Through both dtypes, so that each holds the very same numbers.
                states = _rounded(_rounded(states, successor.dtype), column.dtype)
            put(successor, states[streams, timeline.next_state])
        put(column, states[streams, timeline.state])
    for column in playing(draft, spec, "reward").values():
        rewards = noise(column)
        for _ in range(8):  # so that a real step seldom looks like one with no reward
            rewards = np.where(rewards == 0, noise(column), rewards)
        rewards[~timeline.rewarded] = 0
        put(column, rewards)
    for role, values in _counters_and_flags(timeline).items():
        for column in playing(draft, spec, role).values():
            put(column, values.astype(str) if column.dtype == "string" else values)
    # Bounds such as `max: 3` on an episode's id can leave no room for the run.
    assume(all(c.domain.holds(c.values) for role in spec.roles for c in playing(draft, spec, role).values()))


def _counters_and_flags(timeline: Timeline) -> dict[str, NDArray[Any]]:
    streams, first = len(timeline.state), timeline.step == 0
    step_type = np.where(timeline.ended, LAST, np.where(first, FIRST, MID))
    return {
        "terminated": timeline.terminated,
        "truncated": timeline.truncated,
        "done": timeline.ended,
        "discount": ~timeline.terminated,
        "first": first,
        "step_type": step_type,
        "next_step_type": np.roll(step_type, -1, axis=1),
        "episode_id": timeline.episode * streams + np.arange(streams)[:, None],
        "step_index": timeline.step,
        "timestamp": timeline.step,
    }


def _states(
    timeline: Timeline, column: Column, shape: tuple[int, ...], random: np.random.Generator
) -> NDArray[Any]:
    """[stream, state, ...]: each episode starts anywhere and drifts, where the field's values allow of that."""
    streams = np.arange(len(timeline.starts))[:, None]
    count = int(max(timeline.state.max(), timeline.next_state.max())) + 1
    states = column.domain.noise(random, (len(streams), count, *shape))
    if timeline.shares_starts:
        states[streams, timeline.starts] = states[0, timeline.starts[0]]
    is_wide = (
        column.dtype in INTEGERS and states.size and int(states.max()) - int(states.min()) >= _LEAST_RANGE
    )
    if column.field.values is not None or not (column.dtype in FLOATS or is_wide):
        return states
    is_start = np.zeros(states.shape[:2], bool)
    is_start[streams, timeline.starts] = True
    walk = states.astype(np.float64)
    for at in range(1, count):
        moving = ~is_start[:, at]
        walk[moving, at] = walk[moving, at - 1] + _PACE * (walk[moving, at] - walk[moving, at - 1])
    return _rounded(walk, column.dtype)


def _rounded(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    return snapped(values, dtype) if dtype in FLOATS else np.rint(values)
