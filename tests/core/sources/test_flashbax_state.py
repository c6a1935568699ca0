import pathlib
import shutil

import numpy as np
import pytest

from tests.support.commands import Checked, command, statuses_when_damaged

STATES = pathlib.Path(__file__).parent / "flashbax_states"
SPEC = """
fields: {obs: {dtype: "float32[2]", min: 1}, next_obs: "float32[2]", reward: float32}
roles: {observation: obs, next_observation: next_obs}
"""


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("part", 10),
        ("wrapped", 16),
        ("namedtuple", 10),
        ("prioritised", 10),
        ("queue", 6),
        ("checkpoint", 10),
    ],
)
def test_only_filled_rows_count_and_each_env_is_read_oldest_first(tmp_path, name, rows):
    result = Checked(tmp_path, SPEC, STATES / f"{name}.pkl")
    assert (result.rows, result.warnings) == (rows, [])
    places = {key: fault["first"] for key, fault in result.faults.items()}
    assert places == {("non_finite", "reward"): [{"row": 2, "env": 1}]}


def test_the_inferred_spec_is_that_of_one_step():
    status, out, _ = command("infer", STATES / "checkpoint.pkl")
    assert status == 0 and "obs: float32[2]" in out and "params" not in out


@pytest.mark.parametrize("mark", "./")
def test_a_state_may_be_saved_as_flat_arrays(tmp_path, mark):
    source, tree = tmp_path / "state.npz", {f"experience{mark}reward": np.zeros((3, 50), np.float32)}
    np.savez(source, **tree, current_index=np.int32(2), is_full=False)
    assert Checked(tmp_path, "fields: {reward: float32}", source).outcome == 6
    as_stored = "fields: {experience: {fields: {reward: float32}}}"
    assert Checked(tmp_path, as_stored, source, "--leading", "batch,time").outcome == 150


def test_its_names_for_the_write_position_serve_any_ring(tmp_path):
    np.savez(tmp_path / "state.npz", reward=np.zeros(50, np.float32), current_index=5, is_full=False)
    assert Checked(tmp_path, "fields: {reward: float32}", tmp_path / "state.npz").outcome == 5


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path):
    source = pathlib.Path(shutil.copy(STATES / "queue.pkl", tmp_path))
    assert 2 in statuses_when_damaged(tmp_path, SPEC, source, 100)
