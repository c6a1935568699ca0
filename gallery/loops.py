"""The correct pieces of a collection loop, for programs whose mistake lies elsewhere."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


def play(env: Any, steps: int, seed: int) -> Iterator[tuple[Any, Any, Any, Any, bool, bool]]:
    """(obs, action, reward, next_obs, terminated, truncated) under random actions."""
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        yield obs, action, reward, next_obs, terminated, truncated
        obs = env.reset()[0] if terminated or truncated else next_obs


def reached(returned: Any, info: dict[str, Any]) -> Any:
    """The observations that a vector env's step led to, where it has already reset some of its envs."""
    next_obs = returned.copy()
    for index in np.flatnonzero(info.get("_final_obs", [])):
        next_obs[index] = info["final_obs"][index]
    return next_obs


def play_vector(envs: Any, steps: int, seed: Any) -> Iterator[tuple[Any, Any, Any, Any, Any, Any]]:
    """`play` for a vector env that resets in the same step."""
    obs, _ = envs.reset(seed=seed)
    for _ in range(steps):
        action = envs.action_space.sample()
        returned, reward, terminated, truncated, info = envs.step(action)
        yield obs, action, reward, reached(returned, info), terminated, truncated
        obs = returned
