import os
import sys

import numpy as np
import pytest

import specguard
from specguard.sources import episode_arrays
from specguard.sources.episode_names import episode_ids
from tests.support.commands import Checked, inferred, statuses_when_damaged
from tests.support.episodes import SPEC, episode, episodes_read, findings


def saved(tmp_path, episodes, name="episode_{}.npz"):
    (folder := tmp_path / "demos").mkdir()
    for number, arrays in enumerate(episodes):
        np.savez_compressed(folder / name.format(number), **arrays)
    return folder


def test_a_folder_is_one_dataset_in_natural_order(tmp_path):
    episodes = [episode(n) for n in range(12)]
    episodes[10]["actions"][3, 1] = np.nan
    folder = saved(tmp_path, episodes)
    (folder / "notes.txt").write_text("recorded on Monday")
    (folder / "._episode_0.npz").write_bytes(b"macOS")
    assert episodes_read(folder) == [(n, len(e["actions"])) for n, e in enumerate(episodes)]
    result = Checked(tmp_path, SPEC, folder)
    assert [fault["first"] for fault in result.faults.values()] == [[{"episode": 10, "step": 3}]]
    assert list(result.skipped) == ["notes.txt"]


def test_a_pattern_picks_files_from_several_folders(tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        np.savez(tmp_path / day / "run_0.npz", **episode(0))
        np.savez(tmp_path / day / "other.npz", x=np.zeros(3))
    assert episodes_read(tmp_path / "**/run_*.npz") == [("monday/run_0.npz", 5), ("tuesday/run_0.npz", 5)]
    assert Checked(tmp_path, SPEC, tmp_path / "*/none_*.npz").refused("none matches")
    assert Checked(tmp_path, SPEC, tmp_path / "*day").refused("matches no .npz, HDF5")


def test_a_folder_may_have_brackets_in_its_name(tmp_path):
    folder = saved(tmp_path, [episode(0)]).rename(tmp_path / "demos[1]")
    assert Checked(tmp_path, SPEC, folder).outcome == 5


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["episode_2.h5", "episode_010.h5"], [2, 10]),
        (["ur5_v2_7.hdf5", "ur5_v2_9.hdf5"], [7, 9]),
        (["20240101T120000_0_500.npz", "20240101T120100_1_500.npz"], None),
        (["a_1.npz", "b_1.npz"], None),
        (["1.npz", "best.npz"], None),
    ],
)
def test_an_episode_is_called_by_its_number_where_that_is_clear(names, ids):
    assert list(episode_ids(names)) == (ids or names)


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize("harm", ["empty", "cut", "flipped", "no arrays", "broken link", "pipe"])
@pytest.mark.parametrize("is_large", [False, True])
def test_an_unreadable_file_is_a_fault_of_its_episode(tmp_path, monkeypatch, position, harm, is_large):
    if is_large:
        monkeypatch.setattr(episode_arrays, "_LOADED_BYTES", 0)
    folder = saved(tmp_path, [episode(n, 900) for n in range(4)])
    content = (file := folder / f"episode_{position}.npz").read_bytes()
    file.unlink()
    match harm:
        case "no arrays":
            np.savez(file)
        case "broken link":
            file.symlink_to(tmp_path / "gone")
        case "pipe":
            os.mkfifo(file)
        case _:
            flipped = content[:9000] + bytes(4) + content[9004:]
            file.write_bytes({"empty": b"", "cut": content[:-100], "flipped": flipped}[harm])
    report = specguard.audit(folder)
    assert (report.ok, report.rows, report.bad_episodes) == (False, 2700, [position])


def test_a_folder_with_no_readable_file_is_refused(tmp_path):
    (tmp_path / "0.npz").write_bytes(b"not yet")
    assert Checked(tmp_path, SPEC, tmp_path).refused("none of its files can be read")


def test_the_observation_after_the_last_step_is_checked(tmp_path):
    episodes = [episode(n, 5) | {"obs/joints": episode(n, 6)["obs/joints"], "seed": n} for n in range(3)]
    episodes[1]["obs/joints"][5, 0] = np.inf
    result = Checked(tmp_path, SPEC, saved(tmp_path, episodes))
    assert [fault["first"] for fault in result.faults.values()] == [[{"episode": 1, "step": 5}]]
    assert (result.rows, list(result.skipped)) == (15, ["seed"])


@pytest.mark.parametrize("change", [-1, 1, 3])
@pytest.mark.parametrize("name", ["actions", "rewards"])
def test_an_array_of_another_length_is_blamed_even_in_the_first_file(tmp_path, name, change):
    episodes = [episode(n, 6) for n in range(4)]
    episodes[0][name] = episode(0, 6 + change)[name]
    assert list(findings(saved(tmp_path, episodes)).values()) == [[0]]


def test_the_filler_in_row_0_of_dreamer_and_drq_is_no_step(tmp_path):
    episodes = []
    for arrays in (episode(n, 7) for n in range(3)):
        arrays["actions"][0] = arrays["rewards"][0] = 0
        names = ("observation", "action", "reward", "discount")
        episodes.append(dict(zip(names, [*arrays.values(), np.ones(7, np.float32)], strict=True)))
    folder = saved(tmp_path, episodes)
    spec = inferred(tmp_path, folder)
    episodes[1]["action"][1] = episodes[1]["observation"][6] = np.nan
    episodes[2]["reward"][0] = np.nan
    for number in (1, 2):
        np.savez(folder / f"episode_{number}.npz", **episodes[number])
    faults = Checked(tmp_path, spec, folder).faults
    assert {path: [tuple(at.values()) for at in fault["first"]] for (_, path), fault in faults.items()} == {
        "action": [(1, 0)],
        "observation": [(1, 6)],
        "reward": [(2, 0)],
    }


def test_a_folder_may_hold_more_files_than_can_be_open(tmp_path):
    resource = pytest.importorskip("resource")
    folder = saved(tmp_path, [episode(n, 2) for n in range(300)])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        assert Checked(tmp_path, SPEC, folder).outcome == 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_npy_files_beside_an_npz_file_are_still_the_source(tmp_path):
    folder = saved(tmp_path, [episode(0)])
    np.save(folder / "x.npy", np.zeros(4000))
    assert Checked(tmp_path, "fields: {x: float64}", folder).outcome == 4000


def test_one_file_beside_a_subfolder_of_episodes_is_no_pass(tmp_path):
    saved(tmp_path, map(episode, range(3)))
    np.savez(tmp_path / "first.npz", **episode(0))
    assert Checked(tmp_path, SPEC, tmp_path).refused("would be left out")
    assert Checked(tmp_path, SPEC, tmp_path / "**").rows == 23


def test_other_leading_axes_are_refused(tmp_path):
    assert Checked(tmp_path, SPEC, saved(tmp_path, [episode(0)]), "--leading", "time,env").refused(
        "--leading"
    )


def test_a_missing_h5py_is_named_and_is_no_fault_of_an_episode(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (folder := saved(tmp_path, [episode(0)])).joinpath("episode_1.hdf5").write_bytes(b"")
    assert Checked(tmp_path, SPEC, folder).refused('pip install ".[hdf5]"')


def test_damaged_files_end_with_a_verdict(tmp_path):
    assert statuses_when_damaged(tmp_path, SPEC, saved(tmp_path, map(episode, range(3)))) <= {0, 1}


@pytest.mark.parametrize(
    ("numbers", "notes"), [([1, 2, 3, 4], []), ([0, 1, 3, 4, 5], ["no episode 2"]), ([7, 42, 1234], [])]
)
def test_a_gap_in_the_numbers_gets_a_note(tmp_path, numbers, notes):
    for number in numbers:
        np.savez(tmp_path / f"episode_{number}.npz", **episode(number))
    report = specguard.audit(tmp_path)
    assert (report.ok, report.bad_episodes, [note.actual for note in report.notes]) == (True, [], notes)
