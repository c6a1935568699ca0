"""What a program is handed: which form to take, its envs, and the guard."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym

import specguard


class TrueStep(NamedTuple):
    obs: Any
    next_obs: Any
    terminated: bool
    truncated: bool


class Run:
    """One run of one form of a program. With `options` of None, the buffer is left bare."""

    def __init__(self, faulty: bool, seed: int, options: Mapping[str, Any] | None) -> None:
        self.faulty, self.seed, self._options = faulty, seed, options
        self.envs: list[Recorded] = []
        #: The steps taken so far, in all envs together.
        self.steps = 0

    def guard(self, buffer: Any, **options: Any) -> Any:
        """`specguard.guard`, with no spec."""
        return buffer if self._options is None else specguard.guard(buffer, **options, **self._options)

    def env(self, source: str | Callable[..., Any], **arguments: Any) -> Any:
        """A Gymnasium env, by its id or from a function. Its action space is seeded."""
        env = Recorded(
            gym.make(source, **arguments) if isinstance(source, str) else source(**arguments), self
        )
        env.action_space.seed(1000 * self.seed + len(self.envs) + 500)
        self.envs.append(env)
        return env

    def vector(self, source: str | Callable[..., Any], count: int, mode: str, **arguments: Any) -> Any:
        """Parallel envs. `mode` is "NextStep", Gymnasium's default, or "SameStep"."""
        envs = gym.vector.SyncVectorEnv([lambda: self.env(source, **arguments)] * count, autoreset_mode=mode)
        envs.action_space.seed(1000 * self.seed + 499)
        return envs


class Recorded(gym.Wrapper):
    """Keeps copies of what an env really did, and hands on the env's own objects."""

    def __init__(self, env: Any, run: Run) -> None:
        super().__init__(env)
        self._run, self._obs = run, None
        self.starts: list[Any] = []
        self.history: list[TrueStep] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = copy.deepcopy(obs)
        self.starts.append(self._obs)
        return obs, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        before, self._obs = self._obs, copy.deepcopy(result[0])
        self.history.append(TrueStep(before, self._obs, bool(result[2]), bool(result[3])))
        self._run.steps += 1
        return result
