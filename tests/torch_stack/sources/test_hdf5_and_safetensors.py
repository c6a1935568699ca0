import os

import h5py
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import specguard
from specguard.auditing import scan
from specguard.sources import Request, child_process, hdf5_direct
from tests.support.commands import FIXTURES, Checked, command, contents, inferred, statuses_when_damaged

ROVER = FIXTURES / "rover.yaml"
D4RL = "fields: {observations: 'float32[3]', actions: 'float32[2]', rewards: float32, terminals: bool}"


def as_hdf5(folder, data, **options):
    with h5py.File(folder / "data", "w") as file:
        for name, array in data.items():
            file.create_dataset(name, data=array, **(options if np.ndim(array) else {}))
    return folder / "data"


def as_gzip_hdf5(folder, data):
    return as_hdf5(folder, data, compression="gzip")


def as_safetensors(folder, data):
    safetensors.numpy.save_file(data, folder / "data", metadata={"run": "7"})
    return folder / "data"


def rover(name):
    with np.load(FIXTURES / name) as data:
        return dict(data)


@pytest.mark.parametrize("save", [as_hdf5, as_gzip_hdf5, as_safetensors])
def test_the_same_arrays_give_the_same_faults_as_in_an_npz(tmp_path, save):
    def faults(source):
        return {key: {**v, "source": ""} for key, v in Checked(tmp_path, ROVER, source).faults.items()}

    source = save(tmp_path, rover("rover_bad.npz"))
    before = contents(source)
    assert faults(source) == faults(FIXTURES / "rover_bad.npz")
    assert contents(source) == before
    assert Checked(tmp_path, ROVER, save(tmp_path, rover("rover_good.npz"))).outcome == 200
    assert set(inferred(tmp_path, source).fields["observation"].fields) == {"camera", "angles"}
    source.write_bytes(source.read_bytes()[:-100])
    assert Checked(tmp_path, ROVER, source).refused("cut short" if save is as_safetensors else "truncated")


@pytest.mark.parametrize("options", [{}, {"chunks": (70_000, 1)}, {"dtype": ">f4"}])
def test_a_long_dataset_gives_the_same_rows_however_it_is_laid_out(tmp_path, options):
    values = np.zeros((400_000, 3), np.float32)
    values[[0, 350_001, -1], 2] = np.nan
    source = as_hdf5(tmp_path, {"x": values}, **options)
    faults = Checked(tmp_path, "fields: {x: 'float32[3]'}", source).faults
    if "dtype" in options:
        assert faults["dtype", "x"]["actual"] == "big-endian float32"
    else:
        assert faults["non_finite", "x"]["first"] == [{"row": 0}, {"row": 350_001}, {"row": 399_999}]


def test_damaged_safetensors_end_with_a_verdict_or_one_line(tmp_path):
    source = as_safetensors(tmp_path, {name: x[:3] for name, x in rover("rover_good.npz").items()})
    assert 2 in statuses_when_damaged(tmp_path, ROVER.read_text(), source, 150)


def test_damaged_hdf5_ends_with_a_verdict_or_one_line(tmp_path):
    source = as_gzip_hdf5(tmp_path, {name: x[:3] for name, x in rover("rover_good.npz").items()})
    assert 2 in statuses_when_damaged(tmp_path, ROVER.read_text(), source)


def test_bfloat16_keeps_its_name_and_its_values(tmp_path):
    safetensors.torch.save_file({"x": torch.tensor([0.1, -2.5], dtype=torch.bfloat16)}, tmp_path / "data")
    result = Checked(tmp_path, "fields: {x: {dtype: bfloat16, min: 0, max: 0.1}}", tmp_path / "data")
    assert [(*key, v["rows"], v["actual"]) for key, v in result.faults.items()] == [
        ("bounds", "x", 1, "-2.5")
    ]


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_a_d4rl_file_may_give_rewards_an_axis_and_hold_metadata(tmp_path, shape):
    data = {
        "observations": np.zeros((6, 3), np.float32),
        "actions": np.zeros((6, 2), np.float32),
        "rewards": np.zeros(shape, np.float32),
        "terminals": np.zeros(shape, bool),
        "timeouts": np.zeros(shape, bool),
        "infos/qpos": np.zeros((6, 4)),
        "metadata/algorithm": "SAC",
        "metadata/policy/weight": np.zeros((6, 6)),
    }
    result = Checked(tmp_path, D4RL, as_hdf5(tmp_path, data))
    assert (result.outcome, set(result.skipped)) == (6, {"metadata", "infos", "timeouts"})
    assert str(inferred(tmp_path, tmp_path / "data").fields["timeouts"]) == "bool"


def test_text_is_checked_and_links_lead_neither_outside_nor_in_circles(tmp_path):
    source = as_hdf5(tmp_path, {"task": ["lift", "drop"]})
    with h5py.File(source, "a") as file:
        file["loop"], file["away"] = h5py.SoftLink("/"), h5py.ExternalLink("other.h5", "/x")
        file["nowhere"] = h5py.SoftLink("/absent")
        file.create_dataset("raw", (2,), "u1", external=[(str(tmp_path / "raw"), 0, 2)])
    result = Checked(tmp_path, "fields: {task: {dtype: string, values: [lift]}}", source)
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("bounds", "task", [{"row": 1}])]
    assert set(result.skipped) == {"loop", "away", "nowhere", "raw"}


def test_a_dataset_that_claims_far_more_than_the_file_holds_is_refused(tmp_path):
    with h5py.File(tmp_path / "data", "w") as file:
        file.create_dataset("x", (10**13,), "f4", chunks=(1024,))
    assert Checked(tmp_path, "fields: {x: float32}", tmp_path / "data").refused(
        "far more than the file holds"
    )


@pytest.mark.parametrize("where", ["dataset", "attribute"])
def test_damage_that_makes_the_hdf5_library_loop_gets_one_line(tmp_path, monkeypatch, where):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.3)
    source = as_hdf5(tmp_path, {"task": ["lift", "drop"] if where == "dataset" else [1, 2]})
    with h5py.File(source, "a") as file:
        file["task"].attrs["note"] = "text" if where == "attribute" else 0
    content = bytearray(source.read_bytes())
    first = content.index(b"GCOL") + 16  # an entry of size 0, which the library never gets past
    content[first : first + 16] = bytes(16)
    source.write_bytes(content)
    assert Checked(tmp_path, "fields: {task: string}", source).refused("never returns")


def test_the_members_of_a_compound_dataset_are_fields(tmp_path):
    steps = np.zeros(5, [("obs", "f4", 3), ("reward", "f4")])
    steps["obs"][3, 1] = np.nan
    spec = "fields: {steps: {fields: {obs: 'float32[3]', reward: float32}}}"
    faults = Checked(tmp_path, spec, as_hdf5(tmp_path, {"steps": steps})).faults
    assert [(*key, v["index"]) for key, v in faults.items()] == [("non_finite", "steps.obs", [3, 1])]


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((300_001,), (7000,)),
        ((9001, 50), (1500, 4)),
        ((9001, 48), (5000, 1)),
        ((33, 700, 30), (5, 300, 30)),
        ((33, 700, 30), (8, 128, 7)),
    ],
)
@pytest.mark.parametrize("written", [None, 10])
def test_mapped_chunks_read_as_the_library_reads_them(tmp_path, shape, chunks, written):
    with h5py.File(tmp_path / "data", "w") as file:
        dataset = file.create_dataset("x", shape, "f4", chunks=chunks, fillvalue=7)
        dataset[:written] = np.random.default_rng(0).random(shape)[:written]
    keys = [(), (slice(3, 4),), (slice(4, shape[0] // 2),), (slice(shape[0] - 9, shape[0] + 5),)]
    keys += [(slice(shape[0] + 1, shape[0] + 5),), (slice(6, 7), slice(29, 333))[: len(shape)]]
    with h5py.File(tmp_path / "data") as file:
        column = hdf5_direct.column(file["x"])
        for key in keys:
            np.testing.assert_array_equal(column.read(key), file["x"][key], strict=True)


@pytest.mark.parametrize("size", [512, 8192, 1 << 20])
def test_a_user_block_of_any_size_may_come_first(tmp_path, size):
    with h5py.File(tmp_path / "data", "w", userblock_size=size) as file:
        file["x"] = np.ones(4)
    assert Checked(tmp_path, "fields: {x: float64}", tmp_path / "data").outcome == 4


def test_no_spec_is_inferred_from_a_file_that_is_mostly_links_to_others(tmp_path):
    source = as_hdf5(tmp_path, {"x": np.ones(4)})
    with h5py.File(source, "a") as file:
        for name in "ab":
            file[name] = h5py.ExternalLink(f"{name}.h5", "/")
    status, _, err = command("infer", source)
    assert status == 2 and "would not be checked: a, b" in err


def as_chunked_hdf5(folder, data):
    return as_hdf5(folder, data, chunks=(8192,))


def as_torch_file(folder, data):
    torch.save({name: torch.from_numpy(array) for name, array in data.items()}, folder / "data")
    return folder / "data"


@pytest.mark.parametrize("save", [as_hdf5, as_chunked_hdf5, as_gzip_hdf5, as_safetensors, as_torch_file])
def test_a_file_that_is_emptied_during_the_scan_gets_one_line(tmp_path, save):
    source = save(tmp_path, {"x": np.ones(300_000)})
    request = Request(specguard.loads("fields: {x: float64}"))
    assert "changed while it was read" in scan(str(source), request, lambda *_: os.truncate(source, 0)).error
