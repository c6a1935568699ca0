"""Stable-Baselines3's buffers."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from stable_baselines3.common.vec_env import DummyVecEnv

import specguard
from specguard import Field, Spec
from tests.support.conformance import Subject
from tests.support.subjects.gym_envs import Reach

ENVS = 2
ACTIONS = spaces.Discrete(3)


class Replay(Subject):
    leading = (ENVS,)
    can = frozenset({"pickle", "save", "declares", "drop", "sample", "contents", "rows"})

    def cls(self):
        return buffers.ReplayBuffer

    def nested(self, obs):
        """The whole observation, around the part that the suite varies."""
        return obs

    def observation(self, obs):
        return obs

    def space(self, obs):
        return specguard.export(Spec(self.observation(obs)), to="gymnasium")

    def build(self, cls, obs):
        return cls(40, self.space(obs), ACTIONS, device="cpu", n_envs=ENVS)

    def spec(self, obs):
        obs, action = self.observation(obs), Field("int64", min=0, max=2)
        return Spec({"obs": obs, "next_obs": obs, "action": action, "reward": "float32", "done": "bool"})

    def record(self, obs):
        return {
            "obs": self.nested(obs),
            "next_obs": self.nested(obs.copy()),
            "action": np.ones(ENVS, np.int64),
            "reward": np.ones(ENVS, np.float32),
            "done": np.ones(ENVS, bool),
        }

    def insert(self, buffer, record):
        buffer.add(**record, infos=[{}] * ENVS)

    def held(self, buffer):
        stored = buffer.observations[self.path[1]] if self.path[1:] else buffer.observations
        return stored[: buffer.size()].reshape(-1, *stored.shape[2:])

    def sample(self, buffer):
        return buffer.sample(4)

    def saved_and_loaded(self, buffer, obs, folder):
        save_to_pkl(folder / "buffer.pkl", buffer)
        return load_from_pkl(folder / "buffer.pkl")


class NStep(Replay):
    can = Replay.can - {"drop"}

    def cls(self):
        return buffers.NStepReplayBuffer


class InADict:
    path = ("obs", "observation")

    def nested(self, obs):
        goal = np.ones((ENVS, 2), np.float32)
        return {"observation": obs, "achieved_goal": goal, "desired_goal": goal.copy()}

    def observation(self, obs):
        return Field(fields={"observation": obs, "achieved_goal": "float32[2]", "desired_goal": "float32[2]"})


class DictReplay(InADict, Replay):
    def cls(self):
        return buffers.DictReplayBuffer


class Her(DictReplay):
    can = NStep.can

    def cls(self):
        return HerReplayBuffer

    def build(self, cls, obs):
        return cls(40, self.space(obs), ACTIONS, DummyVecEnv([Reach]), device="cpu", n_envs=ENVS)


class Rollout(Replay):
    can = NStep.can

    def cls(self):
        return buffers.RolloutBuffer

    def record(self, obs):
        return {
            "obs": self.nested(obs),
            "action": np.ones((ENVS, 1), np.int64),
            "reward": np.ones(ENVS, np.float32),
            "episode_start": np.zeros(ENVS, bool),
            "value": torch.zeros(ENVS, 1),
            "log_prob": torch.zeros(ENVS),
        }

    def insert(self, buffer, record):
        buffer.add(*record.values())

    def sample(self, buffer):
        # A rollout is read once it is full, so it ends here.
        buffer.buffer_size, buffer.full = buffer.pos or buffer.buffer_size, True
        for name, value in list(vars(buffer).items()):
            if isinstance(value, np.ndarray):
                setattr(buffer, name, value[: buffer.buffer_size])
        if isinstance(buffer.observations, dict):
            buffer.observations = {key: x[: buffer.buffer_size] for key, x in buffer.observations.items()}
        return next(buffer.get())


class DictRollout(InADict, Rollout):
    def cls(self):
        return buffers.DictRolloutBuffer
