"""Replay buffers: plain, dict, n-step and HER."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.guarding import Port, intercepts
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import also, retyped, without_goal_bounds
from specguard.libraries.stable_baselines3.base import FLOAT32, Buffer, as_array, as_stored_reward
from specguard.libraries.stable_baselines3.spaces import STORED_FLAG, as_column
from specguard.libraries.stable_baselines3.wrappers import with_rounding_room
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import unbounded

#: The most bytes of observations in one record of `contents`.
_CHUNK = 2**24


class Replay(Buffer):
    targets = ("stable_baselines3.ReplayBuffer",)
    parameters = ("obs", "next_obs", "action", "reward", "done", "infos")
    required = parameters[:5]
    sampled = {  # noqa: RUF012
        "obs": "observations",
        "next_obs": "next_observations",
        "action": "actions",
        "reward": "rewards",
        "done": "dones",
    }

    def setup(self, buffer: Any) -> None:
        self._sums, self._relabels = is_a(buffer, "NStepReplayBuffer"), is_a(buffer, "HerReplayBuffer")
        if self._sums or self._relabels or buffer.optimize_memory_usage:
            self.guard.refuse_drop(
                "it reads each step together with the following ones, so a gap would mislead it"
            )
        super().setup(buffer)
        self._action_dtype = buffer.actions.dtype.name
        self.expect_actions(scaled=False)

    def expect_actions(self, scaled: bool) -> None:
        """Say whether an algorithm is known to fill the buffer."""
        self._step, self._last_step = (self._insert_port(scaled, last) for last in (False, True))

    def _insert_port(self, scaled: bool, last: bool) -> Port:
        spaces = self.spaces
        views = {
            "obs": spaces.observation,
            "next_obs": (lambda f: with_rounding_room(spaces.observation(f))) if last else spaces.observation,
            "action": lambda field: spaces.scaled_action(field, scaled),
            "reward": lambda field: retyped(field, "float32"),
            "done": lambda field: also(field, "bool"),
        }
        return self.port((spaces.envs,), views, {}, inserting=True)

    def _sample_port(self, normalised: frozenset[Path], raw_reward: bool) -> Port:
        spaces = self.spaces

        def observation(field: Field) -> Field:
            field = without_goal_bounds(field) if self._relabels else field
            return spaces.normalised(spaces.stored_observation(field), normalised)

        views = {
            "obs": observation,
            "next_obs": lambda field: with_rounding_room(observation(field)),
            "action": self._stored_action,
            "reward": lambda field: as_column(retyped(field if raw_reward else unbounded(field), "float32")),
            "done": lambda _: as_column(STORED_FLAG),
        }
        return self.port(("batch",), views, {}, inserting=False)

    def _stored_action(self, field: Field) -> Field:
        return self.spaces.stored_action(self.spaces.scaled_action(field, False), self._action_dtype)

    def step(
        self, buffer: Any, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any
    ) -> tuple[dict[str, Any], Port]:
        spaces = self.spaces
        if spaces.discrete_parts:
            obs, next_obs = spaces.without_columns(obs), spaces.without_columns(next_obs)
        if spaces.discrete_action and getattr(action, "shape", None) == spaces.column:
            action = action[:, 0]
        if getattr(reward, "dtype", None) is not FLOAT32:
            reward = as_stored_reward(reward)
        if type(done) is not np.ndarray:
            done = as_array(done)
        last = type(done) is np.ndarray and done.ndim == 1 and True in done.tolist()
        record = {"obs": obs, "next_obs": next_obs, "action": action, "reward": reward, "done": done}
        return record, self._last_step if last else self._step

    @intercepts
    def sample(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        batch = call(*args, **kwargs)
        env = kwargs.get("env", args[1] if len(args) > 1 else None)
        key = env and (self.spaces.normalised_by(env), not getattr(env, "norm_reward", True))
        port = self.ports.get(key)
        if port is None:
            normalised, raw_reward = key or (frozenset(), True)
            port = self.ports[key] = self._sample_port(normalised, raw_reward and not self._sums)
        return self.checked(batch, port)

    @intercepts
    def reset(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.guard.forget()
        return call(*args, **kwargs)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Port]]:
        self.read(buffer)
        self._action_dtype, spaces = buffer.actions.dtype.name, self.spaces

        def last_observation(field: Field) -> Field:
            return with_rounding_room(spaces.stored_observation(field))

        shared = buffer.optimize_memory_usage
        views = {
            "obs": last_observation if shared else spaces.stored_observation,
            "next_obs": last_observation,
            "action": self._stored_action,
            "reward": lambda field: retyped(field, "float32"),
            "done": lambda _: STORED_FLAG,
        }
        port = self.port(("rows", spaces.envs), views, {}, inserting=False)
        row_size = sum(leaf[0].nbytes for _, leaf in containers.leaves(buffer.observations))
        count = max(_CHUNK // max(row_size, 1), 1)
        for start in range(0, buffer.size(), count):
            rows = np.arange(start, min(start + count, buffer.size()))
            following = (rows + 1) % buffer.buffer_size if shared else rows
            record = {
                "obs": _taken(buffer.observations, rows),
                "next_obs": _taken(buffer.observations if shared else buffer.next_observations, following),
                "action": buffer.actions[rows],
                "reward": buffer.rewards[rows],
                "done": buffer.dones[rows],
            }
            yield record, port


def _taken(observations: Any, rows: Any) -> Any:
    return containers.map_leaves(observations, lambda _, leaf: leaf[rows])
