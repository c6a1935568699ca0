"""In each library, an ordinary step with roles on takes a handful of Python calls."""

import numpy as np
import pytest
import tianshou.data as ts
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.replay_buffers import ReplayBuffer as RllibBuffer
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from tensordict import TensorDict
from torchrl import data as rl
from torchrl.envs.transforms import RewardScaling

from specguard import Spec, ValidationError, guard
from tests.support.calls import ROLES, assert_ordinary_steps_take_a_handful

SPACES = Box(0, 1, (3,)), Discrete(2)
OBS = "float32[3]"


def spec_of(obs, next_obs, reward, done, **others):
    fields = {obs: OBS, next_obs: OBS, reward: "float32", done: "bool", **others}
    return Spec(fields, roles=dict(zip(ROLES, (obs, next_obs, reward, done), strict=True)))


def test_sb3_replay():
    buffer = guard(ReplayBuffer(20, *SPACES, "cpu", n_envs=2), spec_of(*ROLES.values(), action="int64"))
    rest = np.ones(2, int), np.ones(2, "f"), np.zeros(2, bool), [{}, {}]
    assert_ordinary_steps_take_a_handful(lambda obs, then: buffer.add(obs, then, *rest), 2)


def test_sb3_rollout():
    buffer = guard(RolloutBuffer(20, *SPACES, "cpu", n_envs=2), spec_of(*ROLES.values(), action="int64"))
    rest = np.ones((2, 1), int), np.ones(2, "f"), np.zeros(2, bool), torch.ones(2, 1), torch.ones(2)
    assert_ordinary_steps_take_a_handful(lambda obs, _: buffer.add(obs, *rest), 2)


def test_tianshou():
    spec = spec_of("obs", "obs_next", "rew", "done", act="int64", terminated="bool", truncated="bool")
    buffer, no = guard(ts.VectorReplayBuffer(40, 2), spec), np.zeros(2, bool)
    rest = {"act": np.ones(2, int), "rew": np.ones(2), "terminated": no, "truncated": no, "policy": {}}
    assert_ordinary_steps_take_a_handful(
        lambda obs, then: buffer.add(ts.Batch(obs=obs, obs_next=then, **rest), buffer_ids=np.arange(2)), 2
    )


def tensordict(obs, then, reward=1.0):
    leading = obs.shape[:-1]
    rest = {"reward": torch.full(leading, reward), "done": torch.zeros(leading, dtype=torch.bool)}
    return TensorDict({"obs": torch.tensor(obs), "next_obs": torch.tensor(then), **rest}, leading)


@pytest.mark.parametrize("storage", [rl.LazyTensorStorage, rl.ListStorage])
@pytest.mark.parametrize(("method", "leading"), [("add", ()), ("extend", (1,))])
def test_torchrl(storage, method, leading):
    buffer = guard(rl.ReplayBuffer(storage=storage(20)), spec_of(*ROLES.values()))
    assert_ordinary_steps_take_a_handful(lambda *step: getattr(buffer, method)(tensordict(*step)), *leading)


def test_torchrl_notices_a_transform_that_is_added_later():
    fields = {**spec_of(*ROLES.values()).fields, "reward": {"dtype": "float32", "max": 1}}
    buffer = guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(20)), Spec(fields))
    assert_ordinary_steps_take_a_handful(lambda *step: buffer.add(tensordict(*step)))
    buffer.append_transform(RewardScaling(5.0, 1.0, in_keys=["reward"]), invert=True)
    with pytest.raises(ValidationError, match="bounds"):
        buffer.add(tensordict(np.zeros(3, "f"), np.ones(3, "f")))


@pytest.mark.parametrize("more", [{}, {"eps_id": np.array([7])}], ids=["plain", "fragments"])
def test_rllib(more):
    buffer = guard(RllibBuffer(20), spec_of("obs", "new_obs", "rewards", "terminateds"))
    rest = {"rewards": np.ones(1, "f"), "terminateds": np.zeros(1, bool), "infos": [{}], **more}
    assert_ordinary_steps_take_a_handful(
        lambda obs, then: buffer.add(SampleBatch(obs=obs, new_obs=then, **rest)), 1
    )
