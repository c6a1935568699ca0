"""Rollout buffers, plain and dict."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.guarding import Port, intercepts
from specguard.guarding.attachment import attached
from specguard.libraries._spaces import FLAG, also, retyped
from specguard.libraries.stable_baselines3.base import FLOAT32, Buffer, as_array, as_stored_reward
from specguard.libraries.stable_baselines3.spaces import as_column
from specguard.libraries.stable_baselines3.wrappers import normaliser
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import unbounded

_ESTIMATE = Field("float", device="any")
_DEFAULTS = {"episode_start": FLAG, **dict.fromkeys(("value", "log_prob", "advantage", "return"), _ESTIMATE)}


def _same(field: Field) -> Field:
    return field


def _float32(field: Field) -> Field:
    return retyped(field, "float32")


class Rollout(Buffer):
    targets = ("stable_baselines3.RolloutBuffer",)
    parameters = ("obs", "action", "reward", "episode_start", "value", "log_prob")
    required = parameters[:3]
    sampled = {  # noqa: RUF012
        "obs": "observations",
        "action": "actions",
        "value": "old_values",
        "log_prob": "old_log_prob",
        "advantage": "advantages",
        "return": "returns",
    }
    #: The parts of the present rollout's observations that are normalised; None until that is looked up.
    _normalised: frozenset[Path] | None = None

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("advantages are summed over consecutive steps, and a rollout has to be full")
        super().setup(buffer)

    def _look_up(self, buffer: Any) -> frozenset[Path]:
        spaces = self.spaces
        normalised = self._normalised = spaces.normalised_by(normaliser(buffer))
        if normalised not in self.ports:
            views = {
                "obs": lambda field: spaces.normalised(spaces.observation(field), normalised),
                "action": spaces.policy_action,
                # A truncated episode's last reward has the value of its last state added to it.
                "reward": lambda field: _float32(unbounded(field)),
                "episode_start": lambda field: also(field, "bool"),
                "value": as_column,
                "log_prob": _same,
            }
            self.ports[normalised] = self.port((spaces.envs,), views, _DEFAULTS, inserting=True)
            self.ports[normalised, "get"] = self._stored_port(("batch",), normalised, "float32", self.sampled)
        self._step = self.ports[normalised]
        return normalised

    def _stored_port(self, leading: Leading, normalised: frozenset[Path], dtype: str, names: Any) -> Port:
        spaces = self.spaces

        def observation(field: Field) -> Field:
            return spaces.stored_observation(spaces.normalised(field, normalised))

        special = {
            "obs": observation,
            "action": lambda field: spaces.stored_action(spaces.policy_action(field), dtype),
            "reward": lambda field: _float32(unbounded(field)),
        }
        views = {name: special.get(name, _float32) for name in names}
        return self.port(leading, views, _DEFAULTS, inserting=False)

    def step(
        self, buffer: Any, obs: Any, action: Any, reward: Any, start: Any, value: Any, log_prob: Any
    ) -> tuple[dict[str, Any], Port]:
        if self._normalised is None:
            self._look_up(buffer)
        spaces = self.spaces
        if spaces.discrete_parts:
            obs = spaces.without_columns(obs)
        if spaces.discrete_action and getattr(action, "shape", None) == spaces.column:
            action = action[:, 0]
        if getattr(reward, "dtype", None) is not FLOAT32:
            reward = as_stored_reward(reward)
        if getattr(value, "shape", None) != spaces.column:
            value = _shaped(value, spaces.column)
        if spaces.envs == 1 and getattr(log_prob, "ndim", None) != 1:
            log_prob = _shaped(log_prob, (1,))
        record = {
            "obs": obs,
            "action": action,
            "reward": reward,
            "episode_start": start if type(start) is np.ndarray else as_array(start),
            "value": value,
            "log_prob": log_prob,
        }
        return record, self._step

    @intercepts
    def get(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        port = self.ports[self._look_up(buffer) if self._normalised is None else self._normalised, "get"]
        return (self.checked(batch, port) for batch in call(*args, **kwargs))

    @intercepts
    def reset(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._normalised = None  # the model may have another env by now
        return call(*args, **kwargs)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        self.read(buffer)
        normalised = getattr(attached(buffer), "_normalised", None)
        if normalised is None:
            normalised = self.spaces.normalised_by(normaliser(buffer))
        record = {
            "obs": buffer.observations,
            "action": buffer.actions,
            "reward": buffer.rewards,
            "value": buffer.values,
            "log_prob": buffer.log_probs,
        }
        leading: Leading = ("rows", buffer.n_envs)
        if buffer.generator_ready:  # `get` has merged the axes of time and env, in all but the rewards
            flat = {"value": buffer.values, "log_prob": buffer.log_probs, "reward": buffer.rewards.T}
            record, leading = record | {name: array.ravel() for name, array in flat.items()}, ("rows",)
        else:
            record = containers.map_leaves(record, lambda _, leaf: leaf[: buffer.size()])
        if buffer.size():
            yield record, self._stored_port(leading, normalised, buffer.actions.dtype.name, tuple(record))


def _shaped(tensor: Any, shape: tuple[int, ...]) -> Any:
    """One number for each env, which the buffer takes with any axes of size 1."""
    own = getattr(tensor, "shape", shape)
    return tensor if own == shape or math.prod(own) != shape[0] else tensor.reshape(shape)
