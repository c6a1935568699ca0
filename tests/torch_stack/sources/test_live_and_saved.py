"""One spec guards a buffer while it fills, and then passes its saved form."""

import gymnasium as gym
import pytest
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tianshou.algorithm.algorithm_base import RandomActionPolicy
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from torchrl import collectors
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv

import specguard
from tests.support.commands import Checked, inferred


def pendulum():
    return make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 9})


@pytest.mark.parametrize(
    ("algorithm", "make_env"),
    [
        (DQN, lambda: make_vec_env("CartPole-v1", 2)),
        (DQN, lambda: make_vec_env("FrozenLake-v1", 2)),
        (DQN, lambda: make_vec_env(lambda: FakeImageEnv(screen_height=8, screen_width=9, n_channels=3), 2)),
        (SAC, pendulum),
        (SAC, lambda: VecNormalize(pendulum())),
        (SAC, lambda: VecFrameStack(pendulum(), 2)),
    ],
    ids=["plain", "discrete", "channel-last", "scaled", "normalised", "stacked"],
)
def test_stable_baselines3(tmp_path, algorithm, make_env):
    env = make_env()
    obs, action = specguard.as_spec(env.observation_space), specguard.as_spec(env.action_space)
    fields = {"obs": obs, "next_obs": obs, "action": action, "reward": "float32", "done": "bool"}
    roles = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}
    spec = specguard.Spec({**fields, "terminated": "bool"}, roles=roles)
    model = specguard.guard(algorithm("MlpPolicy", env, buffer_size=60, learning_starts=10**6, seed=0), spec)
    model.learn(80).save_replay_buffer(tmp_path / "buffer.pkl")
    assert Checked(tmp_path, spec, tmp_path / "buffer.pkl").outcome == 60


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_tianshou(tmp_path, name):
    env = gym.make(name)
    obs, action = specguard.as_spec(env.observation_space), specguard.as_spec(env.action_space)
    flags = {"terminated": "bool", "truncated": "bool"}
    roles = {"observation": "obs", "next_observation": "obs_next", **{flag: flag for flag in flags}}
    spec = specguard.Spec(
        {"obs": obs, "obs_next": obs, "act": action, "rew": "float32", **flags}, roles=roles
    )
    buffer = specguard.guard(VectorReplayBuffer(60, 2), spec)
    envs = DummyVectorEnv([lambda: gym.make(name, max_episode_steps=9)] * 2)
    envs.seed(0)
    Collector(RandomActionPolicy(env.action_space), envs, buffer).collect(
        n_step=80, reset_before_collect=True, random=True
    )
    buffer.save_hdf5(str(tmp_path / "buffer.h5"))
    assert Checked(tmp_path, spec, tmp_path / "buffer.h5").outcome == 60


def test_torchrl_with_a_spec_inferred_from_an_earlier_run(tmp_path):
    def run(buffer, folder):
        env = GymEnv("CartPole-v1")
        env.set_seed(0)
        for batch in collectors.Collector(env, frames_per_batch=40, total_frames=120):
            buffer.extend(batch)
        buffer.dumps(folder)
        return folder

    spec = inferred(
        tmp_path, run(TensorDictReplayBuffer(storage=LazyTensorStorage(100)), tmp_path / "a"), "--roles"
    )
    guarded = specguard.guard(TensorDictReplayBuffer(storage=LazyTensorStorage(100)), spec)
    assert Checked(tmp_path, spec, run(guarded, tmp_path / "b")).outcome == 100
    assert len(spec.roles) == 8
