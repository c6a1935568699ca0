import collections
import os
import pickle

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import specguard
from specguard.arrays.dtypes import NAMES
from tests.support.commands import Checked, inferred, statuses_when_damaged
from tests.support.memories_on_disk import ListMemory, Transition

SPEC = "fields: {state: 'uint8[4, 6, 6]', action: {dtype: int64, max: 3}, next_state: 'uint8[4, 6, 6]'}"


def frames(*leading):
    return torch.zeros(*leading, 4, 6, 6, dtype=torch.uint8)


def columns(rows=5):
    return {"state": frames(rows), "action": torch.arange(rows), "next_state": frames(rows)}


def steps():
    return [Transition(frames(), torch.tensor(n), frames()) for n in range(5)]


def memory():
    result = specguard.guard(ListMemory(9), specguard.loads(SPEC), insert="push", values=False)
    for step in steps():
        result.push(*step)
    return result


def saved(folder, value, **options):
    torch.save(value, folder / "memory.pt", **options)
    return folder / "memory.pt"


@pytest.mark.parametrize(
    "make",
    [
        columns,
        steps,
        memory,
        lambda: collections.OrderedDict(columns()),
        lambda: {name: tensor.numpy() for name, tensor in columns().items()},
        lambda: {**columns(9), "size": 5, "position": 5, "device": torch.device("cpu"), "game": "Pong"},
        lambda: collections.deque(steps(), 100),
        lambda: {
            "model": torch.nn.Linear(2, 2).state_dict(),
            "memory": {"columns": columns(9), "pos": 5, "size": 5},
        },
        lambda: tuple(columns().values()),
        lambda: TensorDict(columns(), [5]),
    ],
)
def test_a_hand_written_memory_reads_in_each_form_that_people_save(tmp_path, make):
    source = saved(tmp_path, make())
    result = Checked(tmp_path, SPEC, source)
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("bounds", "action", [{"row": 4}])]
    assert result.rows == 5
    assert "uint8[4, 6, 6]" in specguard.dumps(inferred(tmp_path, source))


@pytest.mark.parametrize(
    "dtype",
    [name for name in NAMES if name not in ("string", "float", "int")],
)
def test_every_dtype_keeps_its_name(tmp_path, dtype):
    source = saved(tmp_path, {"x": torch.ones(3, 2, dtype=getattr(torch, dtype))})
    assert str(inferred(tmp_path, source).fields["x"]) == f"{dtype}[2]"


def test_a_view_shows_its_own_values_and_not_its_storages(tmp_path):
    whole = torch.zeros(6, 5)
    whole[0], whole[3, 4] = torch.nan, torch.inf
    source = saved(tmp_path, {"x": whole[1:].t()[::2], "p": torch.nn.Parameter(torch.zeros(1).expand(3))})
    result = Checked(tmp_path, "fields: {x: 'float32[5]', p: float32}", source)
    assert [(v["index"], v["rows"], v["actual"]) for v in result.faults.values()] == [([2, 2], 1, "inf")]


def test_nothing_that_the_file_names_is_called(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert Checked(tmp_path, SPEC, saved(tmp_path, {**columns(), "x": MakesFolder()})).refused("allow-list")
    assert not (tmp_path / "ran").exists()


def test_forms_that_are_not_read_say_what_to_do(tmp_path):
    old = saved(tmp_path, columns(), _use_new_zipfile_serialization=False)
    assert Checked(tmp_path, SPEC, old).refused("torch.save it again")
    for value in (columns(), steps()):
        (tmp_path / "plain.pkl").write_bytes(pickle.dumps(value))
        assert Checked(tmp_path, SPEC, tmp_path / "plain.pkl").refused("torch.save")


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, saved(tmp_path, {**columns(), "n": np.zeros(5)}), 150)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_that_is_negated_lazily_is_read_negated(tmp_path, dtype):
    source = saved(tmp_path, {"x": torch.ones(4, dtype=getattr(torch, dtype))._neg_view()})
    assert Checked(tmp_path, f"fields: {{x: {{dtype: {dtype}, max: -1}}}}", source).outcome == 4


def test_a_file_saved_without_checksums_is_read(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        source = saved(tmp_path, columns(4))
    finally:
        torch.serialization.set_crc32_options(True)
    assert Checked(tmp_path, SPEC, source).outcome == 4
