"""Automatic guards on the real libraries of the torch side."""

import pickle
import textwrap

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.replay_buffers import MultiAgentReplayBuffer
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import buffers
from tensordict import TensorDict
from tianshou.data import Batch, ReplayBuffer, VectorReplayBuffer
from torchrl.data import LazyTensorStorage, ReplayBufferEnsemble, TensorDictReplayBuffer

import specguard
from tests.support.sessions import RUN, completed, counts, guarding


def dqn():
    return DQN("MlpPolicy", "CartPole-v1", buffer_size=200, learning_starts=20, seed=0, device="cpu")


def steps(count, reward=1.0):
    obs, flags = np.zeros((count, 3), np.float32), np.zeros(count, bool)
    rewards, act = np.full(count, reward), np.zeros(count, np.int64)
    return Batch(obs=obs, act=act, rew=rewards, terminated=flags, truncated=flags, obs_next=obs + 1)


def test_sb3_trains_to_the_same_weights_and_saves_files_that_need_no_specguard(tmp_path):
    plain = dqn().learn(60)
    with guarding() as rows:
        model = dqn().learn(60)
        model.save_replay_buffer(tmp_path / "buffer.pkl")
        model.load_replay_buffer(tmp_path / "buffer.pkl")
        model.learn(8)
        again = dqn().learn(60)
        PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1, device="cpu").learn(8)
    assert all(map(torch.equal, plain.policy.parameters(), again.policy.parameters()))
    assert sum(row.count("insert") for row in rows if row.name == "ReplayBuffer") == 128
    assert counts(rows)[-1] == ("RolloutBuffer", 8, 1)
    assert b"specguard" not in (tmp_path / "buffer.pkl").read_bytes()
    assert type(model.replay_buffer) is buffers.ReplayBuffer


def test_a_model_that_the_program_guards_is_listed_once():
    with guarding() as rows:
        specguard.guard(dqn()).learn(8)
    assert [row.count("insert") for row in rows] == [8]


def test_a_spec_that_contradicts_the_buffer_is_raised_where_it_is_built():
    with (
        guarding(spec=specguard.Spec({"obs": "float32[9]"})),
        pytest.raises(specguard.SpecError, match="obs"),
    ):
        dqn()


def test_a_subclass_that_is_saved_by_value_takes_no_session_along():
    with guarding():

        class Own(buffers.ReplayBuffer):
            def __init__(self):
                super().__init__(4, gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2))

        saved = cloudpickle.dumps(Own)
    assert b"specguard" not in saved


def test_torchrl_buffers_are_guarded_also_as_members_of_an_ensemble():
    with guarding() as rows:
        members = [TensorDictReplayBuffer(storage=LazyTensorStorage(10)) for _ in range(2)]
        ensemble = ReplayBufferEnsemble(*members, batch_size=4)
        for member in members:
            member.extend(TensorDict({"obs": torch.zeros(5, 3)}, [5]))
        assert ensemble.sample()["obs"].shape[-1] == 3
        with pytest.raises(specguard.ValidationError, match="shape"):
            members[0].extend(TensorDict({"obs": torch.zeros(5, 1)}, [5]))
        assert b"specguard" not in pickle.dumps(members[0])
    assert [(row.buffers, row.count("insert")) for row in rows] == [(2, 2)]


def test_the_parts_of_a_tianshou_vector_buffer_are_not_listed_even_when_it_is_loaded(tmp_path):
    with guarding() as rows:
        buffer = VectorReplayBuffer(20, 2)
        buffer.add(steps(2), buffer_ids=[0, 1])
        buffer.sample(2)
        loaded = pickle.loads(pickle.dumps(buffer))
        loaded.add(steps(2), buffer_ids=[0, 1])
        with pytest.raises(specguard.ValidationError, match="non_finite"):
            loaded.add(steps(2, np.nan), buffer_ids=[0, 1])
    assert counts(rows) == [("VectorReplayBuffer", 1, 1), ("VectorReplayBuffer", 1, 0)]


def test_a_tianshou_buffer_that_is_read_from_hdf5_is_guarded(tmp_path):
    buffer = ReplayBuffer(5)
    buffer.add(steps(1)[0])
    buffer.save_hdf5(str(tmp_path / "buffer.h5"))
    with guarding() as rows:
        ReplayBuffer.load_hdf5(str(tmp_path / "buffer.h5")).add(steps(1)[0])
    assert counts(rows) == [("ReplayBuffer", 1, 0)]


def test_the_buffers_that_rllib_builds_for_each_policy_are_not_listed():
    with guarding() as rows:
        buffer = MultiAgentReplayBuffer(capacity=10)
        buffer.add(SampleBatch(obs=np.zeros((2, 3), np.float32), rewards=np.zeros(2, np.float32)))
        buffer.sample(2)
    assert counts(rows) == [("MultiAgentReplayBuffer", 1, 1)]


def test_run_finds_a_fault_in_an_unedited_script_and_imports_nothing_more(tmp_path):
    script = """
        import sys
        assert "torch" not in sys.modules
        import gymnasium
        from stable_baselines3 import DQN
        assert not {"torchrl", "tianshou", "ray", "jax"} & sys.modules.keys()

        rewards = iter([1.0] * 11 + [float("nan")])
        env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: next(rewards))
        DQN("MlpPolicy", env, buffer_size=100).learn(12)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    done = completed(*RUN, tmp_path / "train.py")
    assert done.returncode == 1
    assert "ReplayBuffer (train.py:10): 11 inserts, 0 samples, 1 rejected (non_finite 1)" in done.stderr
