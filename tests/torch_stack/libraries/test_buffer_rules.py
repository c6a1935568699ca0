"""Priorities, capacity, unwritten rows and the origin of samples, in each library."""

import contextlib

import numpy as np
import pytest
import tianshou.data as ts
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import replay_buffers as rllib
from stable_baselines3.common import buffers as sb3
from tensordict import TensorDict
from torchrl import data as rl

from specguard import SpecWarning, ValidationError, guard, stats
from tests.support.rings import episodes, quiet

NAN, INF = float("nan"), float("inf")


@contextlib.contextmanager
def bad_priority(code):
    with pytest.raises(ValidationError) as caught:
        yield
    assert [(fault.rule, fault.code) for fault in caught.value.report.violations] == [("priorities", code)]


def too_many(rows, capacity):
    return pytest.warns(SpecWarning, match=f"at most {capacity} rows? +got {rows} rows")


def unwritten():
    return pytest.warns(SpecWarning, match="rows that were never written")


def assert_traced_in_silence(buffer, sample):
    with quiet():
        for _ in range(4):
            sample()
    assert "sample_origin" in stats(buffer).coverage.rules
    assert not [note for note in stats(buffer).notes if "sample_origin" in note]


def why_untraced(buffer):
    return stats(buffer).coverage.idle["sample_origin"]


# Stable-Baselines3.


def sb3_rows(count):
    return [
        [*(np.array([value]) for value in (s, s2, a, r, done)), [{}]] for s, a, r, s2, done in episodes(count)
    ]


def sb3_buffer(count, kind=sb3.ReplayBuffer, size=100, **options):
    buffer = guard(kind(size, Box(-9, 9, (3,)), Discrete(3), "cpu", **options), trace_samples=True)
    for row in sb3_rows(count):
        buffer.add(*row)
    return buffer


@pytest.mark.parametrize("once", [False, True], ids=["plain", "optimize_memory_usage"])
def test_sb3_samples_are_traced(once):
    buffer = sb3_buffer(20, optimize_memory_usage=once, handle_timeout_termination=False)
    assert_traced_in_silence(buffer, lambda: buffer.sample(200))
    buffer.actions[:] = np.roll(buffer.actions, 1, 0)
    with pytest.warns(SpecWarning, match="have another step's"):
        buffer.sample(64)


def test_sb3_n_step_samples_are_not_traced():
    buffer = sb3_buffer(20, sb3.NStepReplayBuffer, n_steps=3)
    with quiet():
        buffer.sample(64)
    assert "n-step" in why_untraced(buffer)


def test_sb3_marked_as_full_too_soon():
    buffer = sb3_buffer(5)
    buffer.full = True
    with unwritten():
        buffer.sample(64)


def test_sb3_extend_counts_its_rows_and_checks_each():
    buffer = sb3_buffer(0, size=5)
    with too_many(7, 5):
        buffer.extend(*zip(*sb3_rows(1), strict=True))
    assert stats(buffer).inserts == 7


# Tianshou.


def tianshou(buffer, count, **options):
    buffer = guard(buffer, **options)
    for s, a, r, s2, done in episodes(count):
        buffer.add(ts.Batch(obs=s, act=a, rew=r, obs_next=s2, terminated=done, truncated=False))
    return buffer


@pytest.mark.parametrize("form", [np.array, lambda x: torch.tensor(x, requires_grad=True)])
def test_tianshou_takes_signed_errors_but_not_nan(form):
    buffer = tianshou(ts.PrioritizedReplayBuffer(8, 0.6, 0.4), 1)
    buffer.update_weight(np.arange(2), form([-2.0, 0.0]))
    total = buffer.weight.reduce()
    for value in (NAN, -INF):
        with bad_priority("non_finite"):
            buffer.update_weight(np.arange(2), new_weight=form([1.0, value]))
    assert buffer.weight.reduce() == total


def test_tianshou_buffers_with_no_priorities_gain_no_method():
    assert not hasattr(guard(ts.ReplayBuffer(8)), "update_weight")


def test_tianshou_update_from_a_larger_buffer():
    with too_many(14, 8):
        guard(ts.ReplayBuffer(8)).update(tianshou(ts.ReplayBuffer(20), 2))


def test_tianshou_rows_past_the_last():
    buffer = tianshou(ts.ReplayBuffer(20), 2)
    with unwritten():
        buffer[np.arange(buffer.maxsize)]


@pytest.mark.parametrize("once", [False, True], ids=["plain", "ignore_obs_next"])
def test_tianshou_samples_are_traced(once):
    buffer = tianshou(ts.ReplayBuffer(100, ignore_obs_next=once), 20, trace_samples=True)
    assert_traced_in_silence(buffer, lambda: buffer.sample(200))
    buffer.obs[:10] += 1
    with pytest.warns(SpecWarning, match="never went in"):
        buffer.sample(200)


def test_tianshou_frame_stacks_are_not_traced():
    buffer = tianshou(ts.ReplayBuffer(100, stack_num=3), 5, trace_samples=True)
    with quiet():
        buffer.sample(32)
    assert "frame stacks" in why_untraced(buffer)


# TorchRL.


def tensordict(count, flags=True):
    s, a, r, s2, done = (torch.tensor(np.array(column)) for column in zip(*episodes(count), strict=True))
    following = {"observation": s2, "reward": r[:, None], "done": done[:, None] & flags}
    ids = torch.arange(len(s)) // 7
    return TensorDict({"observation": s, "action": a, "next": following, "traj_id": ids}, [len(s)])


@pytest.mark.parametrize(
    ("storage", "shape", "rows"),
    [
        (lambda: rl.LazyTensorStorage(10), (14,), 14),
        (lambda: rl.ListStorage(10), (14,), 14),
        (lambda: rl.LazyTensorStorage(10, ndim=2), (2, 7), 14),
        (lambda: rl.LazyTensorStorage(10), (2, 7), None),
        (lambda: rl.LazyTensorStorage(13, ndim=2), (2, 7), None),
    ],
)
def test_torchrl_capacity(storage, shape, rows):
    buffer = guard(rl.ReplayBuffer(storage=storage()))
    with too_many(rows, 10) if rows else quiet():
        buffer.extend(tensordict(2).reshape(shape))
    assert (len(buffer) == 10) == bool(rows)


def test_torchrl_writer_that_keeps_the_best_has_no_limit():
    writer = rl.TensorDictMaxValueWriter(rank_key="action")
    buffer = guard(rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(4), writer=writer))
    with quiet():
        buffer.extend(tensordict(2))
    assert len(buffer) == 4


def test_torchrl_storage_made_of_zeros_counts_as_full():
    buffer = guard(rl.ReplayBuffer(storage=rl.TensorStorage(tensordict(10).zero_())))
    buffer.extend(tensordict(2))
    with unwritten():
        buffer.sample(64)


@pytest.mark.filterwarnings("ignore:Calling update_priority")
def test_torchrl_sampler_with_no_priorities_takes_any():
    buffer = guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(20)))
    buffer.update_priority(buffer.extend(tensordict(1)), NAN)
    assert stats(buffer).rejected == 0


@pytest.mark.parametrize("key", ["traj_id", "run"])
def test_torchrl_slices_cut_by_the_wrong_key_join_episodes(key):
    sampler = rl.SliceSampler(slice_len=4, traj_key=key)
    buffer = guard(rl.ReplayBuffer(storage=rl.LazyTensorStorage(100), sampler=sampler), trace_samples=True)
    data = tensordict(10, flags=False).set("run", torch.zeros(70, dtype=torch.long))
    buffer.extend(data)
    if key == "traj_id":
        assert_traced_in_silence(buffer, lambda: buffer.sample(200))
    else:
        with pytest.warns(SpecWarning, match="another episode"):
            buffer.sample(200)


def test_torchrl_transformed_or_rewritten_steps_are_not_traced():
    transformed, rewritten = (
        guard(rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(100)), trace_samples=True) for _ in "ab"
    )
    transformed.append_transform(lambda data: data.set("observation", data["observation"] * 2))
    with quiet():
        transformed.extend(tensordict(9)), rewritten.extend(tensordict(9))
        rewritten[:7] = tensordict(1).set("observation", torch.rand(7, 3))
        transformed.sample(64), rewritten.sample(64)
    assert "transformed" in why_untraced(transformed) and "did not go in" in why_untraced(rewritten)


# RLlib.


def batch(count, **more):
    columns = map(np.array, zip(*episodes(count), strict=True))
    names = ("obs", "actions", "rewards", "new_obs", "terminateds")
    return SampleBatch(dict(zip(names, columns, strict=True), **more))


def episode(seed):
    s, a, r, s2, _ = map(list, zip(*episodes(1, seed=seed), strict=True))
    return SingleAgentEpisode(
        observations=[*s, s2[-1]], actions=a, rewards=r, terminated=True, len_lookback_buffer=0
    )


@pytest.mark.parametrize(("value", "code"), [(NAN, "non_finite"), (INF, "non_finite"), (-1.0, "bounds")])
def test_rllib_priorities(value, code):
    buffer = guard(rllib.PrioritizedReplayBuffer(20))
    for step in batch(1).timeslices(1):
        buffer.add(step, weight=2.0)
    with bad_priority(code):
        buffer.add(step, weight=value)
    with bad_priority(code):
        buffer.update_priorities([0, 1], [1.0, value])
    assert len(buffer) == 7 and buffer._it_sum.sum() == 14


def test_rllib_multi_agent_buffer_takes_signed_errors_but_no_negative_weights():
    buffer = guard(rllib.MultiAgentPrioritizedReplayBuffer(20))
    buffer.add(MultiAgentBatch({"a": batch(1, weights=np.ones(7))}, 7))
    buffer.update_priorities({"a": ([0, 1], np.array([-1.0, 1.0]))})
    with bad_priority("non_finite"):
        buffer.update_priorities({"a": ([0, 1], np.array([NAN, 1.0]))})
    with bad_priority("bounds"):
        buffer.add(MultiAgentBatch({"a": batch(1, weights=-np.ones(7))}, 7))


def test_rllib_episode_buffer_raises_negative_priorities_itself():
    buffer = guard(rllib.PrioritizedEpisodeReplayBuffer(100))
    with bad_priority("bounds"):
        buffer.add(episode(0), -1.0)
    buffer.add(episode(0))
    buffer.sample(2)
    with bad_priority("non_finite"):
        buffer.update_priorities(np.array([NAN, 1.0]))
    buffer.update_priorities(np.array([-1.0, 1.0]))


def test_rllib_subclass_may_take_the_absolute_value():
    class OfErrors(rllib.PrioritizedReplayBuffer):
        def update_priorities(self, idxes, priorities):
            super().update_priorities(idxes, np.abs(priorities))

    buffer = guard(OfErrors(20))
    buffer.add(batch(1))
    buffer.update_priorities([0], [-3.0])
    assert buffer._max_priority == 3


def test_rllib_capacity():
    with too_many(14, 10):
        guard(rllib.ReplayBuffer(10)).add(batch(2))
    with too_many(14, 10):
        guard(rllib.MultiAgentReplayBuffer(10)).add(batch(2))
    with too_many(14, 10):
        guard(rllib.EpisodeReplayBuffer(10)).add([episode(0), episode(1)])
    with quiet():
        guard(rllib.ReservoirReplayBuffer(10)).add(batch(2))
        guard(rllib.ReplayBuffer(10, "fragments")).add(batch(2))
        guard(rllib.EpisodeReplayBuffer(5)).add(episode(0))


def test_rllib_samples_are_traced():
    buffer = guard(rllib.ReplayBuffer(100), trace_samples=True)
    buffer.add(data := batch(9))
    assert_traced_in_silence(buffer, lambda: buffer.sample(64))
    data["obs"][:7] += 1  # the buffer holds views of the caller's arrays
    with pytest.warns(SpecWarning, match="changed in place"):
        buffer.sample(200)


def test_rllib_episode_buffer_says_which_rules_are_idle():
    buffer = guard(rllib.EpisodeReplayBuffer(100), trace_samples=True)
    buffer.add(episode(0))
    assert "an RLlib episode has no next observation" in stats(buffer).coverage.idle["continuity"]
    assert "rules across steps are idle" in stats(buffer).notes[0] and "episodes" in why_untraced(buffer)
