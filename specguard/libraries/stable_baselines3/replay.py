"""Replay buffers: plain, dict, n-step and HER."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from specguard.checking import Layout, Order
from specguard.checking.reviewer import MOST_STEPS
from specguard.guarding import Call, intercepts
from specguard.guarding.buffer_rules import capacity
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import strays, without_goal_bounds
from specguard.libraries.stable_baselines3 import saved
from specguard.libraries.stable_baselines3.base import Buffer, Converters, as_array, as_stored_reward
from specguard.libraries.stable_baselines3.spaces import STORED_FLAG, as_column
from specguard.libraries.stable_baselines3.wrappers import with_rounding_room
from specguard.report import Path
from specguard.sources import nesting
from specguard.spec import Field
from specguard.spec.editing import unbounded
from specguard.spec.widening import also, retyped

#: The most bytes in one record of `contents`.
_CHUNK = 2**24


def _has_timeouts(reference: weakref.ref[Any]) -> bool | None:
    """A small buffer may have overwritten them."""
    buffer: Any = reference()
    timeouts = getattr(buffer, "timeouts", None)
    if not isinstance(timeouts, np.ndarray):
        return None
    return True if timeouts.any() else None if buffer.full and len(timeouts) < MOST_STEPS else False


class Replay(Buffer):
    attributes = (*Buffer.attributes, "actions", "optimize_memory_usage")
    required = ("obs", "next_obs", "action", "reward", "done")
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
        self._knows_time_limits = functools.partial(_has_timeouts, weakref.ref(buffer))
        if self._sums or self._relabels:
            why = "its samples are n-step returns" if self._sums else "its samples have relabelled goals"
            self.guard.sample_rules.cannot_trace(why)
        self.expect_actions(scaled=False)

    def expect_actions(self, scaled: bool) -> None:
        """Say whether an algorithm is known to fill the buffer."""
        self.shortcuts.clear()
        self._step, self._last_step = (self._insert_layout(scaled, last) for last in (False, True))

    def _insert_layout(self, scaled: bool, last: bool) -> Layout:
        spaces = self.spaces
        views = {
            "obs": spaces.observation,
            "next_obs": (lambda f: with_rounding_room(spaces.observation(f))) if last else spaces.observation,
            "action": lambda field: spaces.scaled_action(field, scaled),
            "reward": lambda field: retyped(field, "float32"),
            "done": lambda field: also(field, "bool"),
        }
        return self.layout(
            (spaces.envs,), views, {}, inserting=True, knows_time_limits=self._knows_time_limits
        )

    def _sample_layout(self, normalised: frozenset[Path], raw_reward: bool) -> Layout:
        spaces = self.spaces

        def observation(field: Field) -> Field:
            field = without_goal_bounds(field) if self._relabels else field
            return spaces.normalised(spaces.stored_observation(field), normalised)

        views = {
            "obs": observation,
            "next_obs": lambda field: with_rounding_room(observation(field)),
            "action": lambda field: spaces.stored_action(spaces.scaled_action(field, False)),
            "reward": lambda field: as_column(retyped(field if raw_reward else unbounded(field), "float32")),
            "done": lambda _: as_column(STORED_FLAG),
        }
        return self.layout(("batch",), views, {}, inserting=False)

    def find_converters(self) -> Converters:
        observation = self.spaces.squeeze_observation if self.spaces.discrete_parts else None
        return {
            "obs": observation,
            "next_obs": observation,
            "action": self.spaces.squeeze_action if self.spaces.discrete_action else None,
            "reward": as_stored_reward,
            "done": as_array,
        }

    @intercepts
    def add(
        self, buffer: Any, call: Call, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any
    ) -> Any:
        self.expect_same_call(call, self._step)  # a last step has wider bounds
        record = self.as_stored(self.record_of(obs, next_obs, action, reward, done), self._step)
        last = (
            type(record["done"]) is np.ndarray
            and record["done"].ndim == 1
            and True in record["done"].tolist()
        )
        return self.insert(call, record, self._last_step if last else self._step)

    @intercepts
    def extend(self, buffer: Any, call: Call) -> Any:
        """It calls `add` for each row of its arguments."""
        steps = min((len(column) if isinstance(column, Sized) else 0 for column in call.args), default=0)
        rows, room = steps * buffer.n_envs, buffer.buffer_size * buffer.n_envs
        fits = capacity.check(self.guard, rows, room, "ReplayBuffer(buffer_size={}, ...)")
        return self.with_checks(call) if fits else None

    @intercepts
    def sample(self, buffer: Any, call: Call, batch_size: Any = None, env: Any = None) -> Any:
        key = env and (self.spaces.normalised_by(env), not getattr(env, "norm_reward", True))
        if key not in self.layouts:
            normalised, raw_reward = key or (frozenset(), True)
            if normalised:
                self.guard.sample_rules.cannot_trace("its samples are normalised")
            self.layouts[key] = self._sample_layout(normalised, raw_reward and not self._sums)
        return self.check_batch(call(), self.layouts[key])

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        columns, runs, spec = saved.stored_steps(buffer, self.guard.spec, {})
        assert spec is not None
        root = spec._sized
        doubts = None if self.guard.settings.spec else strays(root, "obs", "next_obs")
        order = Order.NONE if buffer.optimize_memory_usage else saved.ORDER
        layout = Layout(("time", buffer.n_envs), lambda _: root, order, doubts=doubts)
        row_size = sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns.values())
        count = max(_CHUNK // max(row_size, 1), 1)
        for run in runs:
            for start in range(run.start, run.stop, count):
                rows = (slice(start, min(start + count, run.stop)),)
                yield (
                    nesting.assemble({path: column.rows(rows) for path, column in columns.items()}, root),
                    layout,
                )
