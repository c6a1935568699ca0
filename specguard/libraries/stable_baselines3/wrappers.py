"""Where the observations of Stable-Baselines3's own vector wrappers differ from what their spaces say."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.libraries._classes import is_a
from specguard.libraries._owners import instances
from specguard.libraries._spaces import of_space
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import map_fields
from specguard.spec.widening import is_float, widened

#: Room for the rounding of a trip through `VecNormalize` and back, relative to the size of the bounds.
_ROUNDING = 1e-4


def find_feeder(buffer: Any, obs: Any) -> Any:
    """The algorithm that holds a rollout buffer or, in a loop of the user's own, the `VecNormalize` behind `obs`."""
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecNormalize

    owners = (model for model in instances(BaseAlgorithm) if vars(model).get("rollout_buffer") is buffer)
    return next(owners, None) or next((e for e in instances(VecNormalize) if _has_made(e, obs, buffer)), None)


def normaliser_of(feeder: Any) -> Any:
    return feeder.get_vec_normalize_env() if is_a(feeder, "BaseAlgorithm") else feeder


def _has_made(env: Any, obs: Any, buffer: Any) -> bool:
    """Whether this `VecNormalize` has envs like the buffer's, has seen enough steps, and could have given `obs`."""
    try:
        parts = {(key,): env.obs_rms[key] for key in env.norm_obs_keys or ()} or {(): env.obs_rms}
        seen = min(statistics.count for statistics in parts.values())
        alike = env.num_envs == buffer.n_envs and env.observation_space == buffer.observation_space
        # Of n numbers, none lies more than the root of n standard deviations from their mean.
        most = min(env.clip_obs, seen**0.5) if env.training else env.clip_obs
        fits = obs is None or all(np.abs(containers.get(obs, path)).max() <= most for path in parts)
        return bool(alike and fits and len(env.old_reward) and seen >= buffer.size() * buffer.n_envs)
    except (AttributeError, TypeError, ValueError):
        # It normalises no observations, or these are of another form.
        return False


def with_rounding_room(field: Field) -> Field:
    """`VecNormalize` normalises an episode's last observation, and the algorithm undoes that, inexactly."""

    def one(_: Path, array: Field) -> Field:
        bounds = [np.array(bound, float) for bound in (array.min, array.max) if bound is not None]
        if not is_float(array) or not bounds:
            return array
        room = _ROUNDING * np.nan_to_num(np.abs(bounds[0]) + np.abs(bounds[-1]), posinf=0).clip(1, 1e6)
        return widened(array, bounds[0] - room, bounds[-1] + room)

    return map_fields(field, one)


def with_room_for_frames(array: Field, space: Any) -> Field:
    """`VecFrameStack` lays frames out as a, b, a, b, but their bounds as a, a, b, b, and pads with zeros.

    Bounds that are the Box's own, and repeat in that way, are widened to hold for either order.
    """
    if not is_a(space, "Box") or not (isinstance(array.min, tuple) or isinstance(array.max, tuple)):
        return array
    own = of_space(space, lenient=False)
    if (own.shape, own.min, own.max) != (array.shape, array.min, array.max):
        return array
    for axis in {0, len(space.shape) - 1}:
        size = space.shape[axis]
        for count in (count for count in range(2, size // 2 + 1) if size % count == 0):
            low, high = (np.take(bound, range(0, size, count), axis) for bound in (space.low, space.high))
            if (low.repeat(count, axis) == space.low).all() and (
                high.repeat(count, axis) == space.high
            ).all():
                low, high = (np.concatenate([bound] * count, axis) for bound in (low, high))
                array = widened(array, np.minimum(low, 0), np.maximum(high, 0))
    return array


def is_kept_by_normaliser(space: Any) -> bool:
    """Before Gymnasium 1.0, `NormalizeObservation` keeps the space of the env that it wraps."""
    module = sys.modules.get("gymnasium.wrappers.normalize")
    wrappers = instances(module.NormalizeObservation) if module else []
    return any("env" in vars(wrapper) and wrapper.observation_space is space for wrapper in wrappers)


def is_normalised_image(space: Any) -> bool:
    """`VecNormalize` gives an image such a space, though replay buffers go on getting the raw pixels."""
    if len(space.shape) != 3 or space.dtype != np.float32:
        return False
    top = space.high.flat[0]
    return bool(top > 1 and (space.high == top).all() and (space.low == -top).all())
