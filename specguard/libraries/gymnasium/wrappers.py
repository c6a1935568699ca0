"""What an env's wrappers mean for its data, where its spaces do not say."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.libraries._classes import is_a
from specguard.libraries._spaces import of_space
from specguard.report import SpecError
from specguard.spec import Field
from specguard.spec.editing import unbounded
from specguard.spec.widening import also


def layers(env: Any) -> list[Any]:
    """`env` and the envs inside it, outermost first. Before 1.0, asking a wrapper for their attributes warns."""
    found = [env]
    while is_a(inner := vars(found[-1]).get("env"), "Env", "VectorEnv") and found[-1] is not env.unwrapped:
        found.append(inner)
    return found


def has_wrapper(env: Any, *names: str) -> bool:
    return any(is_a(layer, *names) for layer in layers(env))


def vector_spaces(env: Any, kind: str) -> tuple[Any, Any]:
    """The space of one env and, if it is not simply a batch of that, the space of them all.

    The outermost layer that sets either is the one to believe: a wrapper may set one and leave the other as it was.
    """
    from gymnasium.vector.utils import batch_space

    name = f"{kind}_space"
    owners = (layer for layer in layers(env) if _sets(layer, f"single_{name}"))
    single = getattr(next(owners, env.unwrapped), f"single_{name}")
    for layer in layers(env):
        if _sets(layer, name):
            batched = getattr(layer, name)
            return single, batched if _differ(batched, batch_space(single, count(env))) else None
        if _sets(layer, f"single_{name}"):
            break
    return single, None


def count(env: Any) -> int:
    return next(layer for layer in layers(env) if is_a(layer, "VectorEnv")).num_envs


def _differ(space: Any, other: Any) -> bool:
    """Before 1.0, Boxes of two dtypes may be equal."""
    try:
        return of_space(space, lenient=False) != of_space(other, lenient=False)
    except SpecError:
        return False


def _sets(layer: Any, name: str) -> bool:
    return vars(layer).get(name, vars(layer).get(f"_{name}")) is not None


def past_its_space(env: Any, observation: Field) -> Field:
    """The observations of Gymnasium's own wrappers that change them and keep the space, as some versions do."""
    members = vars(env.unwrapped).get("envs") if is_a(env.unwrapped, "SyncVectorEnv") else None
    for layer in (*layers(env), *(layers(members[0]) if members else ())):
        if is_a(layer, "NormalizeObservation") and layer.observation_space is layer.env.observation_space:
            observation = also(unbounded(observation), "float")
        elif type(layer).__module__ == "gymnasium.wrappers.time_aware_observation":  # before 1.0
            observation = also(observation, "float")
    return observation


def as_array(obs: Any) -> Any:
    """Before 1.0, `FrameStack` returns an object that becomes an array when it is used."""
    return np.asarray(obs) if type(obs).__name__ == "LazyFrames" else obs


@contextlib.contextmanager
def recording(vector: Any, observations: list[Any]) -> Iterator[None]:
    """Note what each env of a `SyncVectorEnv` returns during one call. Before 1.1, it does not keep that itself."""
    envs = vector.envs
    try:
        vector.envs = [_Recorded(env, observations, at) for at, env in enumerate(envs)]
        yield
    finally:
        vector.envs = envs


class _Recorded:
    def __init__(self, env: Any, observations: list[Any], at: int) -> None:
        self._recorded = env, observations, at

    def __getattr__(self, name: str) -> Any:
        env, observations, at = self._recorded

        def method(*args: Any, **kwargs: Any) -> Any:
            result = getattr(env, name)(*args, **kwargs)
            observations[at] = result[0]
            return result

        return method if name in ("reset", "step") else getattr(env, name)
