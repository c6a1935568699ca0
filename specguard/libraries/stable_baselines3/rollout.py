"""Rollout buffers, plain and dict."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

from specguard.arrays import containers
from specguard.checking import Layout, Leading
from specguard.guarding import Call, intercepts
from specguard.guarding.attachment import attached
from specguard.libraries._owners import is_time_to_search
from specguard.libraries._spaces import FLAG
from specguard.libraries.stable_baselines3.base import Buffer, Converters, Views, as_array, as_stored_reward
from specguard.libraries.stable_baselines3.spaces import as_column
from specguard.libraries.stable_baselines3.wrappers import find_feeder, normaliser_of
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import unbounded
from specguard.spec.widening import also, retyped

_ESTIMATE = Field("float", device="any")
_DEFAULTS = {"episode_start": FLAG, **dict.fromkeys(("value", "log_prob", "advantage", "return"), _ESTIMATE)}


def _float32(field: Field) -> Field:
    return retyped(field, "float32")


class Rollout(Buffer):
    required = ("obs", "action", "reward")
    sampled = {  # noqa: RUF012
        "obs": "observations",
        "action": "actions",
        "value": "old_values",
        "log_prob": "old_log_prob",
        "advantage": "advantages",
        "return": "returns",
    }
    #: The algorithm or the `VecNormalize` that feeds the buffer, once that is known.
    feeder: weakref.ref[Any] | None = None
    #: The parts of the present rollout's observations that are normalised.
    _normalised: frozenset[Path] = frozenset()
    _misfits = 0
    _fed = False

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("advantages are summed over consecutive steps, and a rollout has to be full")
        super().setup(buffer)
        self.follow_feeder()

    def emptied(self) -> None:
        if self.ready:
            self.follow_feeder()  # the model may have another env by now

    def follow_feeder(self) -> None:
        spaces, feeder = self.spaces, self.feeder and self.feeder()
        normalised = spaces.normalised_by(normaliser_of(feeder))
        clip = getattr(feeder, "clip_obs", None)  # no algorithm vouches for a wrapper that was only found
        if normalised not in self.layouts:
            views: Views = {
                "obs": lambda field: spaces.normalised(spaces.observation(field), normalised, clip),
                "action": spaces.policy_action,
                # A truncated episode's last reward has the value of its last state added to it.
                "reward": lambda field: _float32(unbounded(field)),
                "episode_start": lambda field: also(field, "bool"),
                "value": as_column,
                "log_prob": lambda field: field,
            }
            self.layouts[normalised] = self.layout((spaces.envs,), views, _DEFAULTS, inserting=True)
            self.layouts[normalised, "get"] = self._stored_layout(("batch",), normalised, self.sampled)
        if normalised != self._normalised:
            self._normalised, self.shortcuts = normalised, {}

    def _look_for_feeder(self, buffer: Any, obs: Any) -> None:
        self._misfits += 1
        if is_time_to_search(self._misfits) and (feeder := find_feeder(buffer, obs)) is not None:
            self.feeder = weakref.ref(feeder)
            self.follow_feeder()

    def _stored_layout(self, leading: Leading, normalised: frozenset[Path], names: Any) -> Layout:
        spaces = self.spaces

        def observation(field: Field) -> Field:
            return spaces.stored_observation(spaces.normalised(field, normalised))

        special = {
            "obs": observation,
            # Stable-Baselines3 hands actions out as float32, and sb3-contrib as they are stored.
            "action": lambda field: spaces.stored_action(spaces.policy_action(field), "float32"),
            "reward": lambda field: _float32(unbounded(field)),
        }
        views = {name: special.get(name, _float32) for name in names}
        return self.layout(leading, views, _DEFAULTS, inserting=False)

    def find_converters(self) -> Converters:
        spaces = self.spaces
        return {
            "obs": spaces.squeeze_observation if spaces.discrete_parts else None,
            "action": spaces.squeeze_action if spaces.discrete_action else None,
            "reward": as_stored_reward,
            "episode_start": as_array,
            "value": functools.partial(_shaped, spaces.column),
            "log_prob": functools.partial(_shaped, (1,)) if spaces.envs == 1 else None,
        }

    @intercepts
    def add(
        self,
        buffer: Any,
        call: Call,
        obs: Any,
        action: Any,
        reward: Any,
        episode_start: Any,
        value: Any,
        log_prob: Any,
    ) -> Any:
        record = self.record_of(obs, action, reward, episode_start, value, log_prob)
        record = self.as_stored(record, self.layouts[self._normalised])
        self._fed = True
        unknown = self.feeder is None or self.feeder() is None
        if unknown and not self.guard.accepts(record, self.layouts[self._normalised], values=True):
            self._look_for_feeder(buffer, record["obs"])
        self.expect_same_call(call, self.layouts[self._normalised])
        return self.insert(call, record, self.layouts[self._normalised])

    @intercepts
    def get(self, buffer: Any, call: Call) -> Iterator[Any]:
        if self.feeder is None and not self._fed:  # it was filled before it was guarded, or loaded
            self._look_for_feeder(buffer, None)
        layout = self.layouts[self._normalised, "get"]
        return (self.check_batch(batch, layout) for batch in call())

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        self.read_spaces(buffer)
        feeder = getattr(attached(buffer), "feeder", None)
        feeder = (feeder and feeder()) or find_feeder(buffer, None)
        normalised = self.spaces.normalised_by(normaliser_of(feeder))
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
            yield record, self._stored_layout(leading, normalised, tuple(record))


def _shaped(shape: tuple[int, ...], tensor: Any) -> Any:
    """One number for each env, which the buffer takes with any axes of size 1."""
    own = getattr(tensor, "shape", shape)
    return tensor if own == shape or math.prod(own) != shape[0] else tensor.reshape(shape)
