"""All-zero rows in a sample, where none went in."""

import numpy as np
import pytest

from specguard import Spec, SpecWarning, ValidationError, guard, stats
from tests.support.calls import assert_ordinary_steps_take_a_handful
from tests.support.rings import Ring, correct, episodes, filled, quiet, whole_capacity


@pytest.mark.parametrize("kind", ["real", "image", "discrete"])
def test_sampling_the_whole_capacity_warns_once(kind):
    buffer = filled(whole_capacity, episodes(9, kind=kind))
    with pytest.warns(SpecWarning, match=r"(?s)of 64 rows all zero.*rows in use.*unwritten_rows") as heard:
        buffer.sample(), buffer.sample()
    assert len(heard) == 1 and stats(buffer).warned == stats(buffer).samples == 2
    twin = filled(correct, episodes(9, kind=kind))
    with quiet():
        twin.sample()
    assert "unwritten_rows" in stats(twin).coverage.rules


def test_a_tuple_with_other_dtypes_and_not_done_is_read():
    def draw(ring, count):
        *columns, done = (column.astype("d") for column in whole_capacity(ring, count).values())
        return (*columns, 1 - done[:, None])

    with pytest.raises(ValidationError) as caught:
        filled(draw, episodes(9), strict=True).sample()
    assert [fault.rule for fault in caught.value.report.violations] == ["unwritten_rows"]


@pytest.mark.parametrize("beside_indices", [False, True])
def test_a_sample_may_have_other_names_than_the_inserts(beside_indices):
    def draw(ring, count):
        names = ("observations", "actions", "rewards", "next_observations", "dones")
        batch = dict(zip(names, whole_capacity(ring, count).values(), strict=True))
        return (batch, np.arange(count), np.ones(count)) if beside_indices else batch

    with pytest.warns(SpecWarning, match="never written"):
        filled(draw, episodes(9)).sample()


def test_it_can_be_silenced_or_turned_off():
    ignoring = filled(whole_capacity, episodes(9), ignore="unwritten_rows")
    fields = {
        "obs": "float32[3]",
        "action": "int64",
        "reward": "float",
        "next_obs": "float32[3]",
        "done": "bool",
    }
    off = filled(whole_capacity, episodes(9), Spec(fields, rules={"unwritten_rows": False}))
    with quiet():
        ignoring.sample(), off.sample()
    assert stats(ignoring).ignored == 1
    assert stats(off).coverage.idle["unwritten_rows"] == "turned off in the spec"


@pytest.mark.parametrize("zero", [np.zeros(3, "f"), np.int64(0)], ids=["real", "discrete"])
def test_a_step_of_zeros_that_went_in_is_no_mistake(zero):
    steps = episodes(5, kind="real" if zero.ndim else "discrete")
    buffer = filled(correct, [*steps, (zero.copy(), 0, 0.0, zero.copy(), False)])
    with quiet():
        assert not buffer.sample(500)["obs"].reshape(500, -1).any(1).all()
    assert stats(buffer).coverage.idle["unwritten_rows"] == "a step of zeros went in"


def test_a_zero_observation_with_an_action_leaves_the_rule_on():
    zero = np.zeros(3, "f")
    with pytest.warns(SpecWarning, match="never written"):
        filled(whole_capacity, [*episodes(5), (zero, 1, 0.0, zero + 1, False)]).sample()


def test_a_step_of_zeros_from_before_the_guard_is_no_mistake():
    ring = Ring(correct)
    for step in [*episodes(1, kind="discrete"), (np.int64(0), 0, 0.0, np.int64(0), False)]:
        ring.add(*step)
    buffer = guard(ring, insert="add", sample="sample")
    with quiet():
        for step in episodes(1, kind="discrete"):
            buffer.add(*step)
        assert 0 in buffer.sample(200)["obs"]


@pytest.mark.parametrize("leading", [("batch",), ("batch", "time")])
def test_windows_may_end_in_padding(leading):
    def draw(ring, count):
        return ring.rows(ring.indices(count)[:, None] + np.arange(8))

    with quiet():
        assert not filled(draw, episodes(3), leading=leading).sample()["obs"].any(-1).all()


@pytest.mark.parametrize("name", ["mask", "alive"])
def test_flat_rows_that_a_mask_marks_are_padding(name):
    def draw(ring, count):
        indices = ring.rng.integers(ring.capacity, size=count)
        return {**ring.rows(indices), name: indices < ring.added}

    with quiet():
        assert not filled(draw, episodes(9)).sample()[name].all()


class Grouped(Ring):
    def add(self, obs, action, reward, next_obs, done):
        super().add(obs["camera"], action, reward, next_obs["camera"], done)


def test_an_observation_of_several_arrays_takes_no_longer_way():
    buffer = guard(Grouped(correct), insert="add")

    def add(obs, then):
        buffer.add({"speed": 0.0, "camera": obs}, 0, 0.0, {"speed": 0.0, "camera": then}, False)

    assert_ordinary_steps_take_a_handful(add)
    assert stats(buffer).coverage.idle["unwritten_rows"] == "nothing has been sampled so far"
    add(np.zeros(3, "f"), np.zeros(3, "f"))
    assert stats(buffer).coverage.idle["unwritten_rows"] == "a step of zeros went in"
