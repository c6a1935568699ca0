"""The envs that Gymnasium lacks without further packages: small images, goals, and a true finite horizon."""

from __future__ import annotations

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import AddRenderObservation, TimeLimit, TransformObservation


class Room(gym.Env):
    """Walk to the green square, seen from above in 32 x 32 colour. Only arriving is rewarded."""

    _MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        cells = self.np_random.choice(64, 2, replace=False)
        self._agent, self._goal = np.stack(np.divmod(cells, 8), axis=1)
        self._floor = self.np_random.integers(20, 70, (8, 8, 1)).repeat(3, axis=2).astype(np.uint8)
        return self._picture(), {}

    def step(self, action: Any) -> Any:
        self._agent = np.clip(self._agent + self._MOVES[int(action)], 0, 7)
        arrived = bool((self._agent == self._goal).all())
        return self._picture(), float(arrived), arrived, False, {}

    def _picture(self) -> Any:
        cells = self._floor.copy()
        cells[tuple(self._goal)], cells[tuple(self._agent)] = (30, 200, 30), (220, 40, 40)
        return cells.repeat(4, axis=0).repeat(4, axis=1)


class Reach(gym.Env):
    """Move a point to a goal, with a sparse reward. The observation is the position and then the goal.

    With `in_place`, it hands out its own state array, as bindings of simulators often do.
    """

    def __init__(self, fixed_start: bool = False, in_place: bool = False) -> None:
        self.observation_space = spaces.Box(-1, 1, (4,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._fixed_start, self._in_place, self._state = fixed_start, in_place, np.zeros(4, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._state[:] = (-0.2, -0.2, 0.2, 0.1) if self._fixed_start else self.np_random.uniform(-0.5, 0.5, 4)
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self._state[:2] = np.clip(self._state[:2] + 0.1 * np.asarray(action), -1, 1)
        arrived = self.has_arrived(self._state)
        return self._observe(), float(arrived), arrived, False, {}

    @staticmethod
    def has_arrived(obs: Any) -> bool:
        return bool(np.linalg.norm(obs[:2] - obs[2:]) < 0.1)

    def _observe(self) -> Any:
        return self._state if self._in_place else self._state.copy()


class Shop(gym.Env):
    """Order stock each day. Given a `season`, the task itself ends after that many days."""

    def __init__(self, season: int | None = None) -> None:
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(5)
        self._season = season

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._day, self._stock = 0, self.np_random.uniform(0, 10)
        return np.array([self._stock, 0], np.float32), {}

    def step(self, action: Any) -> Any:
        demand = self.np_random.gamma(2.0)
        sold = min(demand, self._stock + action)
        self._day, self._stock = self._day + 1, self._stock + action - sold
        obs = np.array([self._stock, demand], np.float32)
        return obs, float(2 * sold - action), self._day == self._season, False, {}


def room() -> Any:
    return TimeLimit(Room(), 30)


def reach(fixed_start: bool = False, in_place: bool = False) -> Any:
    return TimeLimit(Reach(fixed_start, in_place), 30)


def cartpole_pixels() -> Any:
    """CartPole as Gymnasium draws it, cropped and shrunk to 40 x 75 in colour."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = AddRenderObservation(gym.make("CartPole-v1", render_mode="rgb_array"))
    space = spaces.Box(0, 255, (40, 75, 3), np.uint8)
    return TransformObservation(env, lambda frame: frame[160:320:4, 150:450:4].copy(), space)
