"""No pass without reading."""

import pickle
import zipfile

import numpy as np
import pytest

from tests.support.commands import Checked, command, inferred

SPEC = "fields: {obs: 'float64[3]', reward: float64}"
FEW_FIELDS = SPEC + "\nextra: allow"


def episode(length):
    return {"obs": np.zeros((length, 3)), "reward": np.zeros(length)}


def pickled(folder, *values):
    (folder / "data.pkl").write_bytes(b"".join(map(pickle.dumps, values)))
    return folder / "data.pkl"


def uneven_arrays(folder):
    np.savez(folder / "data.npz", **episode(5), more_obs=np.zeros((90, 3)))
    return folder / "data.npz"


def list_beside_arrays(folder):
    return pickled(folder, {**episode(5), "memory": [(np.zeros(3), 1.0)] * 90})


def folder_with_other_data(folder):
    (folder / "data").mkdir()
    for name, array in episode(5).items():
        np.save(folder / "data" / name, array)
    np.savez(folder / "data" / "more.npz", **episode(90))
    return folder / "data"


def archive_with_other_data(folder):
    np.savez(folder / "data.npz", **episode(5))
    with zipfile.ZipFile(folder / "data.npz", "a") as archive:
        archive.writestr("more.pkl", pickle.dumps(episode(90)))
    return folder / "data.npz"


@pytest.mark.parametrize(
    "make", [uneven_arrays, list_beside_arrays, folder_with_other_data, archive_with_other_data]
)
def test_most_of_a_source_is_left_out_only_on_purpose(tmp_path, make):
    source = make(tmp_path)
    assert Checked(tmp_path, SPEC, source).refused("% of it would not be checked")
    assert Checked(tmp_path, FEW_FIELDS, source).outcome == 5


@pytest.mark.parametrize("name", ["more.feather", "MORE.H5"])
def test_a_file_counts_as_data_under_any_name_that_a_folder_of_episodes_takes(tmp_path, name):
    source = folder_with_other_data(tmp_path)
    (source / "more.npz").rename(source / name)
    assert Checked(tmp_path, SPEC, source).refused(f"% of it would not be checked: {name}")


def test_no_spec_is_inferred_from_a_small_part(tmp_path):
    episodes = {f"episode_{n}": episode(length) for n, length in enumerate((20, 17, 25))}
    for value in (episodes, {**episode(90), "endings": [{"length": 45}] * 2}):
        status, _, err = command("infer", pickled(tmp_path, value))
        assert status == 2 and "would not be checked" in err


def test_a_list_beside_arrays_does_not_hide_them(tmp_path):
    source = pickled(tmp_path, {**episode(9), "returns": [1.0, 2.0]})
    assert set(inferred(tmp_path, source).fields) == {"obs", "reward"}
    source = pickled(tmp_path, {**episode(9), "info": [{"lives": 3}] * 9})
    assert set(inferred(tmp_path, source).fields) == {"obs", "reward", "info"}


def test_one_episode_of_many_is_no_pass(tmp_path):
    source = pickled(tmp_path, {f"episode_{n}": episode(20) for n in range(3)})
    assert Checked(tmp_path, SPEC, source).refused("66% of it would not be checked: episode_1, episode_2")


def test_the_first_of_many_appended_pickles_or_arrays_is_no_pass(tmp_path):
    assert Checked(tmp_path, SPEC, pickled(tmp_path, *[episode(5)] * 3)).refused("one pickle.dump")
    with (tmp_path / "x.npy").open("wb") as file:
        for _ in range(3):
            np.save(file, np.zeros(2))
    assert Checked(tmp_path, "fields: {x: float64}", tmp_path / "x.npy").refused("one np.save")


def test_unfilled_rows_a_model_and_logs_do_not_count(tmp_path):
    memory = {**episode(1000), "pos": 2, "full": False, "losses": [0.5] * 9000}
    checkpoint = {"model": {"weight": np.zeros((300, 300))}, "memory": memory}
    assert Checked(tmp_path, SPEC, pickled(tmp_path, checkpoint)).outcome == 2
