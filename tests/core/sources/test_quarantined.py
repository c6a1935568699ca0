import numpy as np
import pytest

import specguard
from tests.support.commands import Checked, statuses_when_damaged
from tests.support.memories_on_disk import ListMemory

SPEC = """
fields: {state: "float32[2]", action: int64, next_state: "float32[2]"}
roles: {observation: state, next_observation: next_state}
"""


@pytest.fixture
def folder(tmp_path):
    memory = specguard.guard(ListMemory(4), specguard.loads(SPEC), insert="push", quarantine=tmp_path / "bad")
    state = np.zeros(2, np.float32)
    for step in ((np.zeros(2), 1, state + 1), (state + np.nan, 1, state + 1), (state, 1, state)):
        with pytest.raises(specguard.ValidationError):
            memory.push(*step)
    return tmp_path / "bad"


def test_the_folder_shows_each_fault_again_with_its_file(tmp_path, folder):
    result = Checked(tmp_path, SPEC, folder)
    assert (result.rows, {code for code, _ in result.faults}) == (3, {"dtype", "non_finite", "aliasing"})
    (place,) = result.faults["dtype", "state"]["first"]
    assert set(Checked(tmp_path, SPEC, folder / place["file"]).faults) == {("dtype", "state")}


def test_a_record_is_held_against_the_spec_given_and_not_the_one_that_rejected_it(tmp_path, folder):
    wider = SPEC.replace('{state: "float32[2]"', '{state: {dtype: "float[2]", finite: false}')
    assert {code for code, _ in Checked(tmp_path, wider, folder).faults} == {"aliasing"}


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, folder):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, folder)
