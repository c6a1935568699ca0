"""Small parallel environments."""

import numpy as np
import pettingzoo
from gymnasium import spaces

from specguard import Field, Spec
from tests.support.conformance import Subject


class Scripted(pettingzoo.ParallelEnv):
    """Its agent `a` sees whatever `obs` is set to. `result`, if set, changes what a step returns."""

    metadata = {"name": "scripted"}  # noqa: RUF012

    def __init__(self, space=None, actions=None):
        self.possible_agents, self.agents = ["a", "b"], ["a", "b"]
        self.spaces = {"a": space or spaces.Box(-1, 1, (2,)), "b": spaces.Discrete(4)}
        self.actions = actions or spaces.Discrete(3)
        self.obs, self.result, self.seen, self.taken = np.zeros(2, np.float32), None, [], []

    def observation_space(self, agent):
        return self.spaces[agent]

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": self.obs, "b": 1}, {"a": {}, "b": {}}

    def step(self, actions):
        self.taken.append(actions)
        flags = [dict.fromkeys(self.agents, False) for _ in range(2)]
        result = [{"a": self.obs, "b": 1}, {"a": 0, "b": np.float32(1)}, *flags, {"a": {}, "b": {}}]
        if self.result:
            self.result(result)
        return tuple(result)


class ParallelEnvSubject(Subject):
    """What an env holds is the observations that have reached the program."""

    path = ("next_obs", "a")
    can = frozenset({"pickle", "declares"})

    def cls(self):
        return Scripted

    def build(self, cls, obs):
        low, high = (-100, 100) if obs.dtype != ("uint8",) else (0, 255)
        return cls(spaces.Box(low, high, obs.shape, obs.dtype[0]))

    def spec(self, obs):
        return Spec({"next_obs": Field(fields={"a": obs}, each="int")})

    def record(self, obs):
        return {"next_obs": {"a": obs}}

    def insert(self, env, record):
        env.obs = record["next_obs"]["a"]
        env.seen.append(env.step({"a": 0, "b": 1})[0]["a"].copy())

    def held(self, env):
        return env.seen
