import pickle

import numpy as np
import pytest
import torch
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer

from tests.support.commands import Checked, inferred, statuses_when_damaged

SPEC = """
fields:
  obs: {dtype: float32, shape: [2], min: 1}
  act: int64
  rew: float32
  terminated: bool
  truncated: bool
  obs_next: float32[2]
roles: {observation: obs, next_observation: obs_next, terminated: terminated, truncated: truncated}
"""


def step(n, shape=(2,), **others):
    obs = np.full(shape, n + 1, np.float32)
    flags = {"terminated": False, "truncated": False}
    return Batch(
        {"obs": obs, "act": 1, "rew": 0.5, "obs_next": obs + 1, "info": {"lives": None}, **flags, **others}
    )


def saved(folder, buffer, steps=()):
    for each in steps:
        buffer.add(each)
    buffer.save_hdf5(str(folder / "buffer.h5"))
    return folder / "buffer.h5"


@pytest.mark.parametrize("make", [ReplayBuffer, lambda size: PrioritizedReplayBuffer(size, 0.5, 0.5)])
@pytest.mark.parametrize(("count", "rows"), [(4, 4), (10, 10), (14, 10)])
def test_only_filled_rows_count_and_they_are_read_oldest_first(tmp_path, make, count, rows):
    source = saved(tmp_path, make(10), map(step, range(count)))
    assert Checked(tmp_path, SPEC, source).outcome == rows
    assert set(inferred(tmp_path, source).fields) == {
        "obs",
        "act",
        "rew",
        "terminated",
        "truncated",
        "obs_next",
    }


def test_each_env_of_a_vector_buffer_is_a_ring_of_its_own(tmp_path):
    buffer = VectorReplayBuffer(15, 3)
    for env, count in ((0, 2), (2, 8)):
        for n in range(count):
            buffer.add(Batch.stack([step(n, rew=np.nan if n == 6 else 0.0)]), buffer_ids=[env])
    result = Checked(tmp_path, SPEC, saved(tmp_path, buffer))
    assert (result.rows, result.warnings) == (7, [])
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("non_finite", "rew", [{"row": 11}])]


def test_what_the_buffer_was_told_not_to_keep_is_not_missed(tmp_path):
    buffer = ReplayBuffer(9, stack_num=4, ignore_obs_next=True, save_only_last_obs=True)
    source = saved(tmp_path, buffer, [step(n, (4, 2)) for n in range(3)])
    result = Checked(tmp_path, SPEC.replace("[2]", "[4, 2]"), source)
    assert (result.outcome, result.skipped["obs_next"]) == (3, "not saved with ignore_obs_next")


def test_a_pickled_field_is_read_when_the_spec_declares_it(tmp_path):
    source = saved(
        tmp_path, ReplayBuffer(9), [step(n, info={"task": "lift" if n else "x"}) for n in range(3)]
    )
    spec = SPEC.replace("roles", "  info: {fields: {task: {dtype: string, values: [lift]}}}\nroles")
    assert [(*key, v["rows"]) for key, v in Checked(tmp_path, spec, source).faults.items()] == [
        ("bounds", "info.task", 1)
    ]


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, saved(tmp_path, ReplayBuffer(3), [step(0)]), 30)


def test_an_empty_buffer_is_not_a_pass(tmp_path):
    assert Checked(tmp_path, SPEC, saved(tmp_path, ReplayBuffer(9))).refused("empty")


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
@pytest.mark.parametrize("make", [ReplayBuffer, lambda size: PrioritizedReplayBuffer(size, 0.5, 0.5)])
@pytest.mark.parametrize(("count", "rows"), [(3, 3), (14, 10)])
def test_a_pickled_buffer_reads_as_its_hdf5_file_does(tmp_path, dump, make, count, rows):
    buffer = make(10)
    in_hdf5 = saved(tmp_path, buffer, map(step, range(count)))
    with (tmp_path / "buffer.pkl").open("wb") as file:
        dump(buffer, file)
    assert Checked(tmp_path, SPEC, tmp_path / "buffer.pkl").outcome == rows
    assert dict(inferred(tmp_path, tmp_path / "buffer.pkl").fields) == dict(
        inferred(tmp_path, in_hdf5).fields
    )


def test_a_pickled_vector_buffer_is_read_env_by_env(tmp_path):
    buffer, source = VectorReplayBuffer(12, 3), tmp_path / "buffer.pkl"
    source.write_bytes(pickle.dumps(buffer))
    assert Checked(tmp_path, SPEC, source).refused("empty")
    for n in range(6):
        buffer.add(Batch.stack([step(n), step(n + 50)]), buffer_ids=[0, 2])
    source.write_bytes(pickle.dumps(buffer))
    assert Checked(tmp_path, SPEC, source).outcome == 8
