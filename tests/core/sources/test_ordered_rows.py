import numpy as np
import pytest

from specguard.sources import tables
from tests.support.commands import FIXTURES, Checked

CARTPOLE, ROVER = FIXTURES / "cartpole.yaml", FIXTURES / "rover.yaml"


@pytest.fixture(autouse=True, params=[250, 1 << 20])
def chunk_bytes(request, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_BYTES", request.param)


def changed(folder, name, change, **scalars):
    with np.load(FIXTURES / name) as data:
        np.savez(folder / name, **{key: change(key, array) for key, array in data.items()}, **scalars)
    return folder / name


def test_correct_episodes_raise_no_alarm(tmp_path):
    assert Checked(tmp_path, CARTPOLE, FIXTURES / "cartpole.npz").outcome == 200
    assert Checked(tmp_path, ROVER, FIXTURES / "rover_good.npz").outcome == 200


def test_an_auto_reset_is_found_at_each_episodes_last_row(tmp_path):
    fault = Checked(tmp_path, CARTPOLE, FIXTURES / "cartpole_auto_reset.npz").faults["trajectory", "next_obs"]
    assert (fault["rows"], fault["first"][:2]) == (7, [{"row": 24}, {"row": 49}])


def test_a_rule_can_be_turned_off(tmp_path):
    spec = CARTPOLE.read_text() + "rules: {auto_reset: false}"
    assert Checked(tmp_path, spec, FIXTURES / "cartpole_auto_reset.npz").outcome == 200


@pytest.mark.parametrize(("dtype", "followed"), [("int8", True), ("V4", False)])
def test_steps_are_followed_under_a_wrong_dtype_only_if_it_holds_numbers(tmp_path, dtype, followed):
    source = changed(tmp_path, "rover_good.npz", lambda key, x: x.astype(dtype) if key == "step_type" else x)
    result = Checked(tmp_path, ROVER, source)
    assert (list(result.faults), "trajectory rules" not in result.skipped) == (
        [("dtype", "step_type")],
        followed,
    )


def test_two_merged_episodes_are_found(tmp_path):
    source = changed(tmp_path, "rover_good.npz", lambda _, array: np.delete(array, 49, axis=0))
    assert Checked(tmp_path, ROVER, source).faults["trajectory", "step_type"]["first"] == [{"row": 49}]


def test_a_known_wrap_point_is_followed_and_an_unknown_one_only_warns(tmp_path):
    def wrapped(_, array):
        return np.roll(array[:190], 60, axis=0)

    assert (
        Checked(tmp_path, CARTPOLE, changed(tmp_path, "cartpole.npz", wrapped, full=True, pos=60)).outcome
        == 190
    )
    result = Checked(tmp_path, CARTPOLE, changed(tmp_path, "cartpole.npz", wrapped))
    assert (result.status, [warning["first"] for warning in result.warnings]) == (0, [[{"row": 60}]])


def test_shuffled_rows_pass_once_they_are_called_a_batch(tmp_path):
    order = np.random.default_rng(0).permutation(200)
    source = changed(tmp_path, "cartpole.npz", lambda _, array: array[order])
    assert "--leading batch" in Checked(tmp_path, CARTPOLE, source).faults["trajectory", "obs"]["hint"]
    result = Checked(tmp_path, CARTPOLE, source, "--leading", "batch")
    assert (result.outcome, list(result.skipped)) == (200, ["rules across steps"])


@pytest.mark.parametrize("leading", ["batch,time", "5,time", "time,env"])
def test_each_stream_is_followed_by_itself(tmp_path, leading):
    def streams(_, array):
        rows = array.reshape(5, 40, *array.shape[1:])[::-1]
        return rows if leading.endswith("time") else rows.swapaxes(0, 1).copy()

    assert (
        Checked(tmp_path, CARTPOLE, changed(tmp_path, "cartpole.npz", streams), "--leading", leading).outcome
        == 200
    )
