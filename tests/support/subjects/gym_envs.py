"""Small Gymnasium environments."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Noise(gymnasium.Env):
    """Observations drawn from its space. Episodes end at random, or are cut off at the seventh step."""

    def __init__(self, observation_space=None, action_space=None, reward=0.5):
        self.observation_space = spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.reward, self.steps = reward, 0

    def observe(self):
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observe(), {"fresh": True}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.reward, bool(self.np_random.random() < 0.1), self.steps >= 7, {"n": 1}


class Reach(Noise):
    """A goal-conditioned env whose goals lie in a smaller Box than the places that it gets to."""

    def __init__(self):
        place, goal = spaces.Box(-1, 1, (2,)), spaces.Box(-0.1, 0.1, (2,))
        parts = {"observation": spaces.Box(-1, 1, (3,)), "achieved_goal": place, "desired_goal": goal}
        super().__init__(spaces.Dict(parts), spaces.Box(-1, 1, (2,)), reward=-1.0)

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired).sum(-1) > 0.1).astype(np.float64)


class Scripted(gymnasium.Env, gymnasium.utils.EzPickle):
    """Returns whatever its `obs` is set to."""

    action_space, obs = spaces.Discrete(3), None

    def __init__(self, observation_space):
        gymnasium.utils.EzPickle.__init__(self, observation_space)
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 1, False, False, {}


class ScriptedVector(gymnasium.vector.VectorEnv):
    num_envs, single_action_space, obs = 2, spaces.Discrete(3), None

    def __init__(self, observation_space):
        self.single_observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, actions):
        return self.obs, np.ones(2), np.zeros(2, bool), np.zeros(2, bool), {}
