"""robomimic, LIBERO, d3rlpy and ALOHA. fixtures/d3rlpy.h5 is from `ReplayBuffer.dump` in d3rlpy 2.8.1."""

import os
import shutil

import h5py
import numpy as np
import pytest

import specguard
from specguard.sources import child_process
from tests.support.commands import FIXTURES, Checked, inferred, statuses_when_damaged
from tests.support.episodes import SPEC, episode, episodes_read, findings, make_the_hdf5_library_loop


def robomimic(path, count=4, **options):
    with h5py.File(path, "w") as file:
        for number in range(count):
            demo = file.create_group(f"data/demo_{number}")
            for name, values in episode(number).items():
                demo.create_dataset(name, data=values, **options)
            demo.attrs.update(num_samples=len(values), model_file="<mujoco/>")
        file["data"].attrs["total"] = sum(demo.attrs["num_samples"] for demo in file["data"].values())
        file["mask/train"] = np.array(["demo_0", "demo_1"], "S")
    return path


def aloha(folder, count):
    folder.mkdir()
    for number in range(count):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file.update(episode(number))
    return folder


@pytest.fixture
def d3rlpy(tmp_path):
    return shutil.copy(FIXTURES / "d3rlpy.h5", tmp_path / "d3rlpy.h5")


def test_every_demo_is_read_in_natural_order(tmp_path):
    source = robomimic(tmp_path / "demos.hdf5", 140)
    assert episodes_read(source) == [(n, 5 + n % 4) for n in range(140)]
    assert inferred(tmp_path, source).root == specguard.loads(SPEC).root
    with h5py.File(source, "a") as file:
        file["data/demo_131/obs/joints"][2, 1] = np.nan
    faults = Checked(tmp_path, SPEC, source).faults
    assert [fault["first"] for fault in faults.values()] == [[{"episode": 131, "step": 2}]]


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("demo_1", {("missing_field", ""): [1]}),
        ("demo_2", {("missing_field", ""): [2]}),
        ("demo_3", {}),
    ],
)
def test_a_demo_that_a_mask_or_the_total_promises_is_missed(tmp_path, name, faults):
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5"), "a") as file:
        del file["data"][name]
    assert (findings(source), findings(source, "warnings")) == (faults, {("trajectory", ""): []})


def test_a_demo_is_held_to_its_num_samples_and_to_the_other_demos(tmp_path):
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5", 6), "a") as file:
        del file["data/demo_0/rewards"]
        file["data/demo_2"].clear()
        file["data/demo_3"].attrs["num_samples"] += 1
    assert findings(source) == {("missing_field", "rewards"): [0], ("missing_field", ""): [2]}
    assert findings(source, "warnings") == {("trajectory", ""): [3]}


def test_a_damaged_chunk_is_a_fault_of_its_demo(tmp_path):
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5", compression="gzip"), "a") as file:
        file["data/demo_0/actions"].id.write_direct_chunk((0, 0), b"not gzip")
    assert findings(source) == {("structure", ""): [0]}


def test_large_arrays_text_and_flags_are_read(tmp_path):
    with h5py.File(source := tmp_path / "demos.hdf5", "w") as file:
        for number in range(2):
            file[f"data/demo_{number}/depth"] = np.ones((9, 200, 200), np.float32)
            file[f"data/demo_{number}/task"] = ["lift"] * 9
            file[f"data/demo_{number}/dones"] = np.arange(9) == 8
        file["data/demo_1/depth"][7, 5, 5] = np.nan
    faults = Checked(
        tmp_path, "fields: {depth: 'float32[200, 200]', task: string, dones: bool}", source
    ).faults
    assert [fault["first"] for fault in faults.values()] == [[{"episode": 1, "step": 7}]]


def test_nothing_is_read_from_other_files(tmp_path):
    with h5py.File(other := tmp_path / "other.h5", "w") as file:
        file["x"] = np.full(5, np.nan)
    np.full(5, np.nan).tofile(tmp_path / "raw")
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5"), "a") as file:
        demo = file["data/demo_0"]
        demo["linked"] = h5py.ExternalLink(other, "x")
        demo["soft"] = h5py.SoftLink("/data/demo_0/linked")
        demo["circle"] = demo
        demo.create_dataset("raw", (5,), "f8", external=[(tmp_path / "raw", 0, 40)])
        (layout := h5py.VirtualLayout((5,), "f8"))[:] = h5py.VirtualSource(other, "x", (5,))
        demo.create_virtual_dataset("virtual", layout)
    result = Checked(tmp_path, SPEC, source)
    assert (result.outcome, set(result.skipped)) == (26, {"linked", "soft", "circle", "raw", "virtual"})


def test_a_spec_of_the_stored_groups_still_fits(tmp_path):
    with h5py.File(source := tmp_path / "demos.hdf5", "w") as file:
        file["data/demo_0/actions"] = np.array([0, np.nan, 0])
    spec = "fields: {data: {fields: {demo_0: {fields: {actions: float64}}}}}"
    assert Checked(tmp_path, spec, source).faults["non_finite", "data.demo_0.actions"]["first"] == [
        {"row": 1}
    ]


def test_a_spec_of_d3rlpys_stored_names_still_fits(tmp_path):
    with h5py.File(source := tmp_path / "dump.h5", "w") as file:
        file.update(columns=["observations"], num_episodes=1, observations_0=np.array([0, np.nan, 0]))
    faults = Checked(tmp_path, "{fields: {observations_0: float64}, extra: allow}", source).faults
    assert faults["non_finite", "observations_0"]["first"] == [{"row": 1}]


def test_a_folder_of_libero_files_is_one_dataset(tmp_path):
    (folder := tmp_path / "libero").mkdir()
    for task in ("lift", "open", "pour"):
        robomimic(folder / f"{task}_demo.hdf5")
    with h5py.File(folder / "open_demo.hdf5", "a") as file:
        file["data/demo_2/actions"][0] = np.nan
    os.truncate(folder / "lift_demo.hdf5", 3000)
    assert findings(folder) == {
        ("structure", ""): ["lift_demo.hdf5"],
        ("non_finite", "actions"): ["open_demo.hdf5/2"],
    }


def test_a_d3rlpy_dump_is_read_by_episode(tmp_path, d3rlpy):
    assert episodes_read(d3rlpy) == [(0, 4), (1, 6), (2, 5)]
    steps = "observations: {items: ['float32[3]', 'float32[2]']}, actions: 'float32[1]'"
    assert (
        inferred(tmp_path, d3rlpy).root
        == specguard.loads(f"fields: {{{steps}, rewards: float32, terminated: bool}}").root
    )
    assert Checked(tmp_path, f"fields: {{{steps}, rewards: 'float32[1]'}}", d3rlpy).outcome == 15
    never_ends = f"fields: {{{steps}, rewards: float32, terminated: {{dtype: bool, max: 0}}}}"
    faults = Checked(tmp_path, never_ends, d3rlpy).faults
    assert [fault["first"] for fault in faults.values()] == [[{"episode": 1, "step": 5}]]


@pytest.mark.parametrize("claimed", [4, 2**62])
def test_an_episode_that_num_episodes_promises_is_missed(d3rlpy, claimed):
    with h5py.File(d3rlpy, "a") as file:
        file["num_episodes"][()] = claimed
        del file["actions_1"]
    assert findings(d3rlpy)["missing_field", ""][:2] == [1, 3]


def test_one_child_process_tries_many_files(tmp_path):
    folder, forks = aloha(tmp_path / "aloha", 150), []
    os.register_at_fork(before=lambda: forks.append(None))
    assert Checked(tmp_path, SPEC, folder).outcome == sum(5 + n % 4 for n in range(150))
    assert 0 < len(forks) < 10


def test_a_file_that_makes_the_library_loop_is_a_fault_of_its_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.3)
    with h5py.File((folder := aloha(tmp_path / "aloha", 5)) / "episode_4.hdf5", "a") as file:
        file["task"] = ["lift"] * 5
    make_the_hdf5_library_loop(folder / "episode_4.hdf5")
    result = Checked(tmp_path, SPEC, folder)
    assert [(v["episodes"], "never returns" in v["actual"]) for v in result.faults.values()] == [([4], True)]


def test_a_dump_that_makes_the_library_loop_gets_one_line(tmp_path, monkeypatch, d3rlpy):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.3)
    make_the_hdf5_library_loop(d3rlpy)
    assert Checked(tmp_path, SPEC, d3rlpy).refused("never returns")


@pytest.mark.parametrize("form", ["robomimic", "d3rlpy", "aloha"])
def test_damage_ends_with_a_verdict_or_one_line(tmp_path, monkeypatch, d3rlpy, form):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.5)
    sources = {"robomimic": robomimic(tmp_path / "r.h5"), "d3rlpy": d3rlpy, "aloha": aloha(tmp_path / "a", 3)}
    assert statuses_when_damaged(tmp_path, inferred(tmp_path, sources[form]), sources[form], 40) - {0}


@pytest.mark.parametrize(("size", "is_refused"), [(10, False), (100_000, True)])
@pytest.mark.parametrize("name", ["images/top", "data/images"])
def test_more_outside_the_episodes_than_in_them_is_no_pass(tmp_path, name, size, is_refused):
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5"), "a") as file:
        file[name] = np.ones(size)
    assert ("not in an episode" in Checked(tmp_path, SPEC, source).err) == is_refused
    assert Checked(tmp_path, "extra: allow\n" + SPEC, source).outcome == 26


def test_the_usual_form_is_taken_from_all_over_a_large_file(tmp_path):
    with h5py.File(source := robomimic(tmp_path / "demos.hdf5", 300), "a") as file:
        for number in range(100):
            del file[f"data/demo_{number}/rewards"]
    assert findings(source) == {("missing_field", "rewards"): list(range(100))}
