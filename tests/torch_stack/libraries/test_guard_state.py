"""What a guard remembers, needs and looks at, with the real libraries."""

import gc
import pickle
import weakref

import gymnasium
import numpy as np
import pytest
import tianshou.data as ts
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.replay_buffers import MultiAgentReplayBuffer
from stable_baselines3 import PPO
from stable_baselines3.common import buffers as sb3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensordict import TensorDict
from torchrl import data as rl

from specguard import Spec, SpecWarning, ValidationError, guard, stats
from specguard.testing import assert_buffer_conforms
from tests.support.commands import Checked

SPACES = Box(0, 1, (3,)), Discrete(2)


class Memory(list):
    def push(self, value):
        self.append(value)


@pytest.mark.parametrize("shape", [(), (25,), (1, 4), (64,)])
def test_a_tensor_with_its_graph_is_refused_under_no_grad_by_a_warm_guard(shape):
    memory = guard(Memory(), Spec({"value": {"dtype": "float32", "shape": shape}}), insert="push")
    for _ in range(5):
        memory.push(torch.zeros(shape))
    hidden = torch.zeros(shape, requires_grad=True) * 2
    with torch.no_grad(), pytest.raises(ValidationError, match="autograd"):
        memory.push(hidden)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.rand(1, 4)[:, 0],
        lambda: torch.zeros(()).expand(1),
        lambda: torch.zeros(1, dtype=torch.complex64).conj().imag,
        lambda: torch.rand(1, 4, dtype=torch.bfloat16)[:, 0],
    ],
)
def test_a_view_of_any_stride_is_stored_and_watched(make):
    memory, view = guard(Memory(), Spec({"value": "float[1]"}), insert="push"), make()
    for value in (make(), make(), make(), view, view):
        memory.push(value)
    view += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(view)
    with pytest.raises(ValidationError, match="batch_axis"):
        memory.push(torch.nested.nested_tensor([torch.zeros(1)]))


def test_a_tensor_may_be_changed_once_torchrl_has_emptied_its_list():
    buffer, hidden = guard(rl.ReplayBuffer(storage=rl.ListStorage(9))), torch.ones(2)
    buffer.add({"hidden": hidden})
    buffer.empty()
    buffer.add({"hidden": hidden.zero_()})
    assert len(buffer) == 1


def test_a_call_that_one_policys_fault_drops_counts_for_none():
    buffer = guard(MultiAgentReplayBuffer(9), Spec({"obs": "float32"}), on_violation="drop")
    batches = {name: SampleBatch(obs=np.full(1, value, "f")) for name, value in (("a", 0), ("b", np.nan))}
    with pytest.warns(SpecWarning, match="dropped"):
        buffer.add(MultiAgentBatch(batches, 1))
    assert (len(buffer), stats(buffer).inserts, stats(buffer).rejected) == (0, 0, 1)


class TestWhatALibraryMustHave:
    def test_a_renamed_method_is_reported_and_the_others_are_still_guarded(self, monkeypatch):
        for cls in (ts.ReplayBuffer, ts.ReplayBufferManager):
            monkeypatch.delattr(cls, "update")
        with pytest.warns(SpecWarning, match=r"ReplayBuffer has no update\(\)"):
            buffer = guard(ts.ReplayBuffer(9))
        with pytest.raises(ValidationError, match="non_finite"):
            buffer.add(ts.Batch(obs=np.nan, act=0, rew=0, terminated=False, truncated=False))

    def test_an_attribute_that_it_cannot_do_without_is_named(self):
        buffer = sb3.ReplayBuffer(9, *SPACES, "cpu")
        del buffer.optimize_memory_usage
        with pytest.raises(TypeError, match="no optimize_memory_usage"):
            guard(buffer)
        assert type(buffer) is sb3.ReplayBuffer

    def test_a_subclass_may_rename_a_parameter(self):
        class Renamed(ts.ReplayBuffer):
            def add(self, step, ids=None):
                return super().add(step, ids)

        with pytest.raises(ValidationError, match="non_finite"):
            guard(Renamed(9)).add(step=ts.Batch(obs=np.nan, act=0, rew=0, terminated=False, truncated=False))

    def test_a_subclass_may_have_a_parameter_of_its_own_in_the_place_of_an_optional_one(self):
        class Weighted(ts.ReplayBuffer):
            def add(self, batch, priority=1.0, **options):
                return super().add(batch, **options)

        buffer, step = guard(Weighted(9)), ts.Batch(obs=1.0, act=0, rew=0, terminated=False, truncated=False)
        buffer.add(step, 0.5)
        buffer.add(step, priority=0.5)
        assert stats(buffer).inserts == 2


def pendulums():
    return DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")])


def rollout_buffer(envs):
    return guard(sb3.RolloutBuffer(50, envs.observation_space, envs.action_space, "cpu"))


def add_to_rollout(buffer, obs, action=0.5, reward=0.25):
    rest = np.full((1, 1), action, "f"), np.full(1, reward, "f"), np.zeros(1, bool)
    buffer.add(obs, *rest, torch.zeros(1, 1), torch.zeros(1))


class TestTheCallersVariables:
    @pytest.mark.parametrize("value", [9, 1e6])
    @pytest.mark.parametrize("steps", [None, 0, 3])
    def test_an_unrelated_vec_normalize_excuses_nothing(self, steps, value):
        evaluation = VecNormalize(pendulums())
        if steps is not None:
            evaluation.reset()
        for _ in range(steps or 0):
            evaluation.step(np.zeros((1, 1), "f"))
        with pytest.raises(ValidationError, match="bounds"):
            add_to_rollout(rollout_buffer(evaluation), np.full((1, 3), value, "f"))

    @pytest.mark.parametrize("scale", [1, 0.1], ids=["rewards as they come", "scaled rewards and actions"])
    def test_a_loop_that_stores_the_observation_before_each_step_raises_no_alarm(self, scale):
        envs = VecNormalize(pendulums())
        envs.seed(0)
        buffer, obs = rollout_buffer(envs), envs.reset()
        for action in np.linspace(-2, 2, 40, dtype="f"):
            following, reward, *_ = envs.step(np.full((1, 1), action))
            add_to_rollout(buffer, obs, action * scale, reward[0] * scale)
            obs = following
        assert np.abs(buffer.observations[..., :2]).max() > 1.5
        with pytest.raises(ValidationError, match="bounds"):
            add_to_rollout(buffer, obs + 99)

    def test_a_guarded_class_under_a_model_raises_no_alarm_after_a_freeze(self):
        options = {"rollout_buffer_class": guard(sb3.RolloutBuffer), "n_steps": 64, "n_epochs": 1, "seed": 0}
        model = PPO("MlpPolicy", VecNormalize(pendulums()), **options)
        gc.freeze()
        try:
            model.learn(64)
        finally:
            gc.unfreeze()
        assert stats(model.rollout_buffer).inserts == 64

    def test_none_is_kept_alive(self):
        buffer, demonstrations = rollout_buffer(pendulums()), np.zeros(9)
        alive = weakref.ref(demonstrations)
        with pytest.raises(ValidationError):
            add_to_rollout(buffer, np.full((1, 3), 99, "f"))
        del demonstrations
        gc.collect()
        assert alive() is None


def in_sb3(steps, file):
    buffer = sb3.ReplayBuffer(16, *SPACES, "cpu")
    for obs, then in steps:
        buffer.add(obs[None], then[None], np.zeros(1, int), np.zeros(1), np.zeros(1), [{}])
    file.write_bytes(pickle.dumps(buffer))
    return buffer, "next_obs", {"action": "int64", "reward": "float32"}


def in_tianshou(steps, file):
    buffer = ts.VectorReplayBuffer(32, 2)
    for obs, then in steps:
        flags = dict.fromkeys(("terminated", "truncated"), np.zeros(2, bool))
        buffer.add(ts.Batch(obs=[obs, obs / 2], obs_next=[then, then / 2], act=[0, 0], rew=[0, 0], **flags))
    buffer.save_hdf5(file)
    others = {"act": "int64", "rew": "float32", "terminated": "bool", "truncated": "bool"}
    return buffer, "obs_next", others


def in_torchrl(steps, file):
    buffer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(16))
    for obs, then in steps:
        buffer.add(TensorDict({"obs": obs, "next_obs": then, "done": False}, []))
    buffer.dumps(file)
    return buffer, "next_obs", {}


@pytest.mark.parametrize("store", [in_sb3, in_tianshou, in_torchrl])
@pytest.mark.parametrize("count", [9, 25], ids=["filling", "wrapped around"])
@pytest.mark.parametrize("stale", [False, True], ids=["right", "obs is never advanced"])
def test_the_assertion_and_the_command_agree_on_a_stored_buffer(store, count, stale, tmp_path):
    walk = np.random.default_rng(0).random((count + 1, 3), "f")
    buffer, following, others = store(
        [(walk[0 if stale else t], walk[t + 1]) for t in range(count)], tmp_path / "saved"
    )
    spec = Spec(
        {"obs": "float32[3]", following: "float32[3]", "done": "bool", **others},
        roles={"observation": "obs", "next_observation": following, "done": "done"},
    )
    result = Checked(tmp_path, spec, tmp_path / "saved")
    assert (list(result.faults), result.warnings) == ([("trajectory", "obs")] * stale, [])
    if stale:
        with pytest.raises(AssertionError, match="do not follow on"):
            assert_buffer_conforms(buffer, spec)
    else:
        assert_buffer_conforms(buffer, spec)
