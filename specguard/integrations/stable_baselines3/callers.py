"""Finding out whether a rollout buffer is fed through `VecNormalize`.

On-policy algorithms store normalised observations, but build the buffer from the env's own space and never
show it the env. Without looking at its callers, a guard could check no bounds of an observation at all.
"""

from __future__ import annotations

import inspect
from typing import Any

_MOST_FRAMES = 12


def normaliser(buffer: Any) -> Any:
    """The `VecNormalize` of the nearest caller that holds the buffer's algorithm or a vector env, if any."""
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        frame = frame and frame.f_back
        if frame is None:
            break
        if frame.f_globals.get("__name__", "").partition(".")[0] == "specguard":
            continue
        envs = []
        for value in list(frame.f_locals.values()):
            kinds = type(value).__mro__  # isinstance would run the code of proxies
            if BaseAlgorithm in kinds and vars(value).get("rollout_buffer") is buffer:
                return value.get_vec_normalize_env()
            if VecEnv in kinds:
                envs.append(value)
        if envs:
            return next(filter(None, map(unwrap_vec_normalize, envs)), None)
    return None
