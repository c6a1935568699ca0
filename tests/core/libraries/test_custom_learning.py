"""With no spec, a guard learns what real programs insert, and finds NaN wherever it is."""

import collections
import dataclasses
import logging

import numpy as np
import pytest

from specguard import Spec, SpecWarning, ValidationError, guard, stats
from tests.support.calls import HANDFUL, own_calls

NAN = float("nan")
Step = collections.namedtuple("Step", "state action next_state reward")


class Memory(list):
    def push(self, step):
        self.append(step)


class Transition:
    def __init__(self, value, hidden=None):
        self.observations, self.hidden = np.full(3, value, "f"), hidden


def pushed(*steps):
    memory = guard(Memory, insert="push")()
    for step in steps:
        memory.push(step)
    return memory


def state(size=3):
    return np.ones(size, "f")


def run(length):
    return [(state(), 1, 0.5, False) for _ in range(length)]


CORRECT = {
    "no next state at the end": [Step(state(), 1, state(), 0.5), Step(state(), 1, None, 0.5)],
    "the same, in a plain tuple": [(state(), 1, state(), 0.5), (state(), 1, None, 0.5)],
    "the same, beside a priority": [{"p": 1.0, "data": (state(), 1, x)} for x in (state(), None)],
    "nothing yet at first": [{"obs": state(), "hidden": None}, {"obs": state(), "hidden": state(8)}],
    "plain objects": [Transition(0), Transition(1, state(8))],
    "lists of steps": [run(5), run(3), run(0), run(70)],
    "tokens": [[5, 7, 9], [5], list(range(100)), []],
    "tokens in a field": [{"prompt": [5, 7], "reward": 1.0}, {"prompt": [5, 7, 9], "reward": 0}],
    "arrays of tokens": [{"ids": np.arange(size)} for size in (4, 9, 2)],
    "entities": [{"enemies": state((size, 6))} for size in (4, 1, 0)],
    "whole episodes": [{"obs": state((size, 3)), "rewards": state(size)} for size in (9, 9, 4)],
    "episodes as lists": [{"obs": [state()] * size, "rewards": [0.5] * size} for size in (3, 5, 1)],
    "episodes of frames": [{"frames": np.zeros((size, 8, 8, 3), "u1")} for size in (9, 4)],
    "no legal move": [{"moves": np.array(moves)} for moves in ([1, 2], [], [3])],
    "no legal move at first": [{"moves": np.array(moves)} for moves in ([], [1, 2])],
    "a whole reward among floats": [Step(state(), 1, state(), np.array([r])) for r in (0.5, -100)],
    "a whole reward at first": [Step(state(), 1, state(), np.array([r])) for r in (0, 0.5)],
    "agents that come and go": [
        {"obs": {f"agent_{n}": state() for n in some}} for some in ([0], [0, 1], [1])
    ],
    "scalars of any kind": [{"done": done} for done in (False, 1.0, np.bool_(True), np.float32(0))],
    "a list, then an array": [{"obs": [0.5, 0.5]}, {"obs": np.ones(2)}],
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_hears_nothing(name, caplog):
    counted = stats(pushed(*CORRECT[name] * 4))
    assert (counted.inserts, counted.warned, counted.unchecked) == (4 * len(CORRECT[name]), 0, 0)
    assert not caplog.records


def test_a_harmless_difference_is_noted_and_then_costs_nothing():
    steps = CORRECT["no next state at the end"]
    memory = pushed(*steps * 5)
    assert stats(memory).notes == ("next_state also comes as None",)
    assert all(len(own_calls(lambda step=step: memory.push(step))) <= HANDFUL for step in steps)


def test_the_advice_is_not_to_cut_off_fractions_that_the_first_insert_lacked():
    with pytest.raises(ValidationError, match="make the field a float") as caught:
        pushed({"obs": np.array([0, 0])}, {"obs": np.array([0.5, 0])})
    assert "convert it to int64" not in str(caught.value)


def test_noise_that_widens_the_action_after_a_warm_up_warns_and_does_not_stop_the_run():
    steps = [Step(state(), np.ones(2, dtype), state(), 0.5) for dtype in "ffffdddd"]
    with pytest.warns(SpecWarning, match="dtype:action") as caught:
        memory = pushed(*steps)
    assert (len(memory), len(caught)) == (8, 1)
    with pytest.raises(ValidationError, match=r"state +expected float32"):
        memory.push(steps[0]._replace(state=np.ones(3)))


def test_a_state_and_its_successor_that_change_size_together_warn():
    with pytest.warns(SpecWarning, match="shape:state"):
        pushed(*[Step(state(size), 1, state(size), 0.5) for size in (3, 4)])


def test_two_methods_may_each_store_a_part_of_the_step():
    class InParts(list):
        def store_frame(self, frame):
            self.append(frame)

        def store_effect(self, action, reward):
            self.append((action, reward))

    memory = guard(InParts(), insert=["store_frame", "store_effect"])
    for _ in range(5):
        memory.store_frame(state())
        memory.store_effect(1, 0.5)
    assert (stats(memory).inserts, stats(memory).warned) == (10, 0)
    with pytest.raises(ValidationError, match="non_finite"):
        memory.store_effect(1, NAN)


WITH_NAN = {
    "a long list": ([0.5] * 100, [0.5] * 99 + [NAN]),
    "a long list, then an array": ([0.5] * 100, np.full(100, NAN)),
    "a short list, then an array": ([0.5, 0.5], np.array([0.5, NAN])),
    "an integer, then a Python float": (np.int64(0), NAN),
    "None at first": (None, np.full(2, NAN, "f")),
    "a new key": ({"a0": state()}, {"a0": state(), "a1": state() * NAN}),
    "a list of steps": (run(2), [*run(70), (state() * NAN, 1, 0.5, False)]),
    "an object": (Transition(0), Transition(NAN)),
    "a deque": (collections.deque([state()]), collections.deque([state(), state() * NAN])),
    "an object array": (np.array([0.5, None]), np.array([NAN, None])),
    "a structured array": (np.zeros(2, "i4,f4"), np.array([(1, 0.5), (2, NAN)], "i4,f4")),
    "a record array": (np.rec.array([(1, 0.5)], "i4,f4"), np.rec.array([(1, NAN)], "i4,f4")),
    "a float that no spec can name": (np.ones(2, np.longdouble), np.full(2, NAN, np.longdouble)),
    "text, then a number": ("left", NAN),
}


@pytest.mark.parametrize("warm_up", [1, 9])
@pytest.mark.parametrize("name", WITH_NAN)
def test_nan_is_found_whatever_else_has_changed(name, warm_up):
    first, later = WITH_NAN[name]
    memory = pushed(*[{"action": 1, "field": first}] * warm_up)
    with pytest.raises(ValidationError) as caught:
        memory.push({"action": 1, "field": later})
    assert [fault.path[0] for fault in caught.value.report.violations if fault.code == "non_finite"] == [
        "field"
    ]
    assert len(memory) == warm_up and "drop_extra" not in str(caught.value)


@pytest.mark.parametrize("warm_up", [0, 9])
@pytest.mark.parametrize("make", [Transition, lambda x: [x] * 100, lambda x: [(state() * x, 1)] * 3])
def test_nan_is_found_in_a_step_of_any_kind(make, warm_up):
    with pytest.raises(ValidationError, match="non_finite"):
        pushed(*[make(0.5)] * warm_up, make(NAN))


def test_an_info_may_hold_nan_and_is_said_to_be_left_out():
    counted = stats(pushed(*[{"reward": 1.0, "info": {"distance": NAN}}] * 3))
    assert counted.coverage.fields == ("reward",) and list(counted.coverage.unchecked) == ["info"]


def test_what_cannot_be_read_is_counted_every_time_and_said_once(caplog):
    with caplog.at_level(logging.WARNING, "specguard"):
        memory = pushed(*[{"reward": 1.0, "frame": memoryview(b"abc")}] * 9)
    assert stats(memory).unchecked == 9 and len(caplog.records) == 1 and "frame" in caplog.text


@pytest.mark.parametrize(
    ("spec", "step"),
    [(None, object()), (Spec({"reward": {"dtype": "float32", "optional": True}}, extra="allow"), {"r": 1.0})],
)
def test_a_guard_that_checks_no_field_warns(spec, step):
    with pytest.warns(SpecWarning, match="nothing that this guard can check"):
        guard(Memory, spec, insert="push")().push(step)


@dataclasses.dataclass
class Experience:
    s: object
    a: object
    r: object


class Names(list):
    def __init__(self):
        self.kind = Step

    def by_global(self, *args):
        self.append(Step(*args))

    def by_attribute(self, *args):
        self.append(self.kind(*args))

    def by_dataclass(self, *args):
        self.append(Experience(*args))

    def by_unpacking(self, *parts):
        self.append(parts)

    def whole(self, transition):
        self.append(transition)

    def sample(self):
        obs, act, rew, next_obs, done = zip(*self, strict=True)
        return obs, act, rew, next_obs, done


@pytest.mark.parametrize(
    ("method", "count", "name"),
    [
        ("by_global", 4, "next_state"),
        ("by_attribute", 4, "next_state"),
        ("by_dataclass", 3, "r"),
        ("by_unpacking", 5, "rew"),
        ("by_unpacking", 6, "parts[2]"),
        ("whole", 5, "rew"),
        ("whole", 6, "transition[2]"),
    ],
)
def test_fields_are_named_as_the_user_names_them(method, count, name):
    values = tuple(NAN if at == 2 else 1.0 for at in range(count))
    with pytest.raises(ValidationError) as caught:
        getattr(guard(Names, insert=method)(), method)(*([values] if method == "whole" else values))
    assert [fault.path for fault in caught.value.report.violations] == [(name,)]
