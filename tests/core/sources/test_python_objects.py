import collections
import dataclasses
import os
import pickle

import numpy as np
import pytest

import specguard
from tests.support.commands import Checked, inferred, statuses_when_damaged
from tests.support.memories_on_disk import ListMemory, Step, Transition

SPEC = "fields: {state: 'float32[2]', action: int64, next_state: {dtype: 'float32[2]', optional: true}}"


def step(n, action=1):
    return np.full(2, n, np.float32), action, None if n == 2 else np.full(2, n + 1, np.float32)


def saved(folder, value, protocol=pickle.HIGHEST_PROTOCOL):
    (folder / "memory.pkl").write_bytes(pickle.dumps(value, protocol))
    return folder / "memory.pkl"


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "form", [Transition, Step, lambda *parts: parts, lambda *p: dataclasses.asdict(Step(*p))]
)
def test_a_deque_of_steps_is_read_step_by_step(tmp_path, form, protocol):
    memory = collections.deque([form(*step(n, 0.5 if n == 3 else np.int64(1))) for n in range(5)], 10)
    result = Checked(tmp_path, SPEC, saved(tmp_path, memory, protocol))
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("dtype", "action", [{"row": 3}])]


def test_a_memory_object_is_read_from_its_write_position_and_its_empty_slots_are_left_out(tmp_path):
    spec = SPEC + "\nroles: {observation: state, next_observation: next_state}"
    memory = ListMemory(8)
    for n in range(10, 13):
        memory.push(*step(n))
    result = Checked(tmp_path, spec, saved(tmp_path, memory))
    assert (result.outcome, result.skipped["5 rows"]) == (3, "not filled")
    for n in range(13, 21):
        memory.push(*step(n, action="left"))
    assert Checked(tmp_path, spec, saved(tmp_path, memory)).faults["dtype", "action"]["first"][0] == {
        "row": 3
    }


def test_a_guarded_memory_reads_like_a_bare_one(tmp_path):
    memory = specguard.guard(ListMemory(4), specguard.loads(SPEC), insert="push")
    memory.push(*step(0))
    assert Checked(tmp_path, SPEC, saved(tmp_path, memory)).outcome == 1


def test_a_list_for_each_field_is_read_row_by_row(tmp_path):
    lists = dict(zip(Transition._fields, map(list, zip(*map(step, range(4)), strict=True)), strict=True))
    assert Checked(tmp_path, SPEC, saved(tmp_path, lists)).outcome == 4
    assert inferred(tmp_path, saved(tmp_path, lists)).fields["next_state"].optional


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (1, 0, 2)])
def test_an_array_keeps_its_values_in_any_memory_order(tmp_path, protocol, axes):
    array = np.zeros((2, 3, 4)).transpose(axes)
    array[1, 0, 1] = np.nan
    result = Checked(tmp_path, "fields: {x: 'float64[a, b]'}", saved(tmp_path, {"x": array}, protocol))
    assert result.faults["non_finite", "x"]["index"] == [1, 0, 1]


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"state": np.zeros((1, 2)), "other": x}]
)
def test_nothing_that_a_pickle_names_is_called(tmp_path, wrap):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert Checked(tmp_path, SPEC, saved(tmp_path, wrap(MakesFolder()))).refused(
        "mkdir', which is not on the"
    )
    assert not (tmp_path / "ran").exists()


def test_a_pickle_that_contains_itself_or_holds_no_steps_is_refused(tmp_path):
    loop = {}
    loop["self"] = loop
    for value, cause in ((loop, "contains itself"), ([loop], "contains itself"), ("text", "no arrays")):
        assert Checked(tmp_path, SPEC, saved(tmp_path, value)).refused(cause)


def test_a_size_beyond_the_end_of_the_pickle_is_not_allocated(tmp_path):
    (tmp_path / "memory.pkl").write_bytes(b"\x80\x05" + pickle.BYTEARRAY8 + (1 << 40).to_bytes(8, "little"))
    assert Checked(tmp_path, SPEC, tmp_path / "memory.pkl").refused("cut short")


@pytest.mark.parametrize("protocol", [2, 5])
def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, protocol):
    source = saved(tmp_path, collections.deque(Transition(*step(n)) for n in range(3)), protocol)
    assert 2 in statuses_when_damaged(tmp_path, SPEC, source, 150)


def test_pickles_appended_to_the_first_are_listed_as_not_checked(tmp_path):
    source = saved(tmp_path, [step(0)])
    size = source.stat().st_size
    assert not Checked(tmp_path, SPEC, source).skipped
    source.write_bytes(source.read_bytes() * 2)
    assert list(Checked(tmp_path, SPEC, source).skipped) == [f"{size} bytes"]


def test_lists_of_unequal_length_are_a_fault_of_the_leading_axis_alone(tmp_path):
    lists = {"state": [np.zeros(2, np.float32)] * 4, "action": [1] * 3}
    assert {code for code, _ in Checked(tmp_path, SPEC, saved(tmp_path, lists)).faults} == {"batch_axis"}


def test_a_list_for_each_field_may_hold_a_row_of_envs_in_each_cell(tmp_path):
    lists = {"state": [np.zeros((3, 2), np.float32)] * 4, "action": [np.zeros(3, np.int64)] * 4}
    assert Checked(tmp_path, SPEC, saved(tmp_path, lists), "--leading", "time,env").outcome == 12


@pytest.mark.parametrize("count", [1, 1001])
def test_a_deque_whose_last_step_is_pickled_by_itself_is_read(tmp_path, count):
    assert Checked(tmp_path, SPEC, saved(tmp_path, collections.deque([step(0)] * count))).outcome == count


def test_a_pickle_whose_arrays_lie_outside_it_is_not_called_damaged(tmp_path):
    (tmp_path / "memory.pkl").write_bytes(pickle.dumps([step(0)], 5, buffer_callback=[].append))
    assert Checked(tmp_path, SPEC, tmp_path / "memory.pkl").refused("saved outside it")


def test_a_list_of_ragged_arrays_beside_a_vector_is_a_field_and_not_the_steps(tmp_path):
    columns = {"x": [np.ones(n, "f") for n in (2, 3, 4)], "r": np.array([1, np.nan, 2], "f")}
    (fault,) = specguard.audit(saved(tmp_path, columns)).violations
    assert (fault.code, fault.path) == ("non_finite", ("r",))
