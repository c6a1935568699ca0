import json

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import (
    CompressedListStorage,
    FlatStorageCheckpointer,
    H5StorageCheckpointer,
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    NestedStorageCheckpointer,
    ReplayBuffer,
    TensorDictMaxValueWriter,
    TensorDictReplayBuffer,
)

from tests.support.commands import Checked, contents, inferred, statuses_when_damaged

SPEC = """
fields:
  observation: {dtype: float32, shape: [1], min: 1}
  next: {fields: {observation: "float32[1]", reward: "float32[1]", done: "bool[1]"}}
roles: {observation: observation, next_observation: next.observation, done: next.done}
"""


def steps(*batch):
    """Observations count up from 1 along the last axis, so an unfilled row is out of bounds."""
    count = torch.arange(1.0, torch.Size(batch).numel() + 1).reshape(*batch, 1)
    after = {"observation": count + 1, "reward": torch.zeros_like(count), "done": count < 0}
    return TensorDict({"observation": count, "next": after}, batch)


def dumped(folder, buffer):
    buffer.dumps(folder / "dump")
    return folder / "dump"


def state_dict(folder, buffer):
    torch.save(buffer.state_dict(), folder / "state.pt")
    return folder / "state.pt"


def filled(storage, data, **options):
    buffer = TensorDictReplayBuffer(storage=storage, **options)
    for part in data.chunk(2, dim=-1):
        buffer.extend(part)
    return buffer


@pytest.fixture(params=[dumped, state_dict])
def save(request):
    return request.param


@pytest.mark.parametrize("storage", [LazyTensorStorage, LazyMemmapStorage])
@pytest.mark.parametrize(
    ("ndim", "batch", "rows"),
    [(1, (7,), 7), (1, (27,), 20), (2, (2, 4), 8), (2, (2, 13), 20), (2, (1, 4), 4)],
)
def test_only_filled_rows_count_and_they_are_read_oldest_first(tmp_path, save, storage, ndim, batch, rows):
    source = save(tmp_path, filled(storage(20, ndim=ndim), steps(*batch)))
    before = contents(source)
    assert Checked(tmp_path, SPEC, source).outcome == rows
    assert contents(source) == before
    assert list(inferred(tmp_path, source).fields) == ["observation", "next"]


def test_rows_that_are_whole_trajectories_have_a_time_axis(tmp_path, save):
    data = steps(4, 5)
    data["next", "reward"][2, 3] = torch.nan
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10))
    buffer.extend(data)
    result = Checked(tmp_path, SPEC, save(tmp_path, buffer))
    assert (result.rows, [v["first"] for v in result.faults.values()]) == (20, [[{"row": 2, "time": 3}]])


def test_a_writer_that_ranks_rows_keeps_no_order(tmp_path):
    data = steps(9)[torch.tensor([4, 0, 7, 2, 8, 5, 1, 6, 3])]
    buffer = filled(LazyTensorStorage(20), data, writer=TensorDictMaxValueWriter(rank_key="observation"))
    assert Checked(tmp_path, SPEC, dumped(tmp_path, buffer)).outcome == 9


def test_a_list_storage_reads_from_its_state_dict(tmp_path):
    assert Checked(tmp_path, SPEC, state_dict(tmp_path, filled(ListStorage(5), steps(7)))).outcome == 5


def test_pytrees_bare_tensors_and_memory_mapped_tensordicts_are_read(tmp_path, tmp_path_factory):
    for data, spec in [
        ({"a": (torch.zeros(3), torch.zeros(3, 2))}, "fields: {a: {items: [float32, 'float32[2]']}}"),
        (torch.zeros(3, 2), "dtype: float32[2]"),
    ]:
        buffer = ReplayBuffer(storage=LazyTensorStorage(10))
        buffer.extend(data)
        assert Checked(tmp_path, spec, dumped(tmp_path_factory.mktemp("buffer"), buffer)).outcome == 3
    TensorDict({"a/b": torch.zeros(4), "": torch.zeros(4)}, [4]).memmap(tmp_path / "td")
    assert list(inferred(tmp_path, tmp_path / "td").fields) == ["a/b", ""]


def test_a_dump_that_lacks_what_its_metadata_claims_is_refused(tmp_path):
    source = dumped(tmp_path, filled(LazyTensorStorage(20), steps(7)))
    metadata = source / "storage" / "storage_metadata.json"
    metadata.write_text(json.dumps({**json.loads(metadata.read_text()), "len": 21}))
    assert Checked(tmp_path, SPEC, source).refused("outside the 20")
    (source / "storage" / "observation.memmap").write_bytes(bytes(8))
    assert Checked(tmp_path, SPEC, source).refused("'observation' is cut short")
    (source / "storage" / "observation.memmap").unlink()
    assert Checked(tmp_path, SPEC, source).refused("no file for 'observation'")


def test_an_empty_buffer_is_not_a_pass(tmp_path):
    buffer = filled(LazyTensorStorage(20), steps(7))
    buffer.empty()
    assert Checked(tmp_path, SPEC, dumped(tmp_path, buffer)).refused("empty")


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, save):
    assert 2 in statuses_when_damaged(
        tmp_path, SPEC, save(tmp_path, filled(LazyTensorStorage(9), steps(7))), 100
    )


def test_a_saved_tensordict_has_the_leading_axes_of_its_batch_size(tmp_path):
    rollout = TensorDict({"obs": torch.zeros(2, 5, 3)}, [2, 5])
    rollout["obs"][1, 4, 0] = torch.nan
    torch.save(rollout, tmp_path / "rollout.pt")
    rollout.memmap(tmp_path / "rollout")
    for name in ("rollout.pt", "rollout"):
        faults = Checked(tmp_path, "fields: {obs: 'float32[3]'}", tmp_path / name).faults
        assert [(*key, v["first"]) for key, v in faults.items()] == [
            ("non_finite", "obs", [{"row": 1, "time": 4}])
        ]


@pytest.mark.parametrize("kind", [FlatStorageCheckpointer, NestedStorageCheckpointer, H5StorageCheckpointer])
def test_the_dump_of_another_checkpointer_is_refused_by_name(tmp_path, kind):
    buffer = filled(LazyTensorStorage(20), steps(8), checkpointer=kind())
    assert Checked(tmp_path, SPEC, dumped(tmp_path, buffer)).refused(kind.__name__)


def test_a_compressed_storage_and_a_whole_buffer_object_are_refused_by_name(tmp_path):
    buffer = ReplayBuffer(storage=CompressedListStorage(20))
    buffer.extend(torch.ones(4, 3))
    for save in (state_dict, dumped):
        assert Checked(tmp_path, SPEC, save(tmp_path, buffer)).refused("CompressedListStorage")
    torch.save(filled(LazyTensorStorage(20), steps(8)), tmp_path / "whole.pt")
    assert Checked(tmp_path, SPEC, tmp_path / "whole.pt").refused("save it with dumps")


@pytest.mark.parametrize(
    ("batch", "times", "rows"),
    [
        ((7,), 1, 7),
        ((15,), 2, 20),
        ((20,), 1, 20),
        ((2, 3), 3, 18),
        ((2, 5), 1, 10),
        ((2, 10), 1, 20),
        ((2, 2, 2), 1, 8),
    ],
)
def test_the_axes_of_a_pytree_are_told_from_its_length(tmp_path, batch, times, rows):
    buffer = ReplayBuffer(storage=LazyTensorStorage(20, ndim=len(batch)))
    for _ in range(times):
        buffer.extend({"x": torch.ones(*batch, 2)})
    spec = "fields: {x: {dtype: 'float32[2]', min: 1}}"
    assert Checked(tmp_path, spec, dumped(tmp_path, buffer)).outcome == rows
