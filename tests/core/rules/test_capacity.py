"""One call that brings a hand-written buffer more rows than it holds."""

import collections

import numpy as np
import pytest

from specguard import SpecWarning, ValidationError, guard, stats
from tests.support.rings import quiet


def rows(count):
    return np.random.default_rng(count).random((count, 3), np.float32)


class Arrays:
    def __init__(self):
        self.max_size, self.obs = 8, np.zeros((8, 3), "f")

    def extend(self, obs):
        self.obs[np.arange(len(obs)) % self.max_size] = obs


class Queue:
    def __init__(self):
        self.steps = collections.deque(maxlen=8)

    def extend(self, obs):
        self.steps.extend(obs)


class Episodes(Queue):
    def extend(self, obs):
        self.steps.append(obs)


class PerEnv:
    def __init__(self):
        self.buffer_size, self.obs = 8, np.zeros((8, 12, 3), "f")

    def extend(self, obs):
        self.obs[0, : len(obs)] = obs


class Reservoir(Arrays):
    def extend(self, obs):
        self.obs[:] = np.random.default_rng(0).choice(obs, 8)


@pytest.mark.parametrize(("cls", "fix"), [(Arrays, "max_size = 12"), (Queue, "maxlen = 12")])
def test_too_many_rows_warn_even_after_ordinary_calls(cls, fix):
    buffer = guard(cls(), insert={"extend": ("batch",)})
    with quiet():
        for _ in range(6):
            buffer.extend(rows(8 if cls is Arrays else 1))
    with pytest.warns(
        SpecWarning, match=rf'(?s)at most 8 rows +got 12 rows.*4 of its rows.*{fix}.*"capacity"'
    ):
        buffer.extend(rows(12))
    assert stats(buffer).inserts == 7


def test_a_list_of_steps_counts_too():
    with pytest.warns(SpecWarning, match="got 12 rows"):
        guard(Queue(), insert="extend").extend([{"obs": row} for row in rows(12)])


def test_strict_refuses_the_call_and_ignore_silences_it():
    strict, ignoring = (
        guard(Arrays(), insert={"extend": ("batch",)}, **x)
        for x in ({"strict": True}, {"ignore": "capacity"})
    )
    with pytest.raises(ValidationError) as caught:
        strict.extend(rows(9))
    assert caught.value.report.violations[0].rule == "capacity" and not strict.obs.any()
    with quiet():
        ignoring.extend(rows(9))
    assert stats(ignoring).ignored == 1


@pytest.mark.parametrize("cls", [Episodes, PerEnv, Reservoir])
def test_a_capacity_that_does_not_count_these_rows_is_no_limit(cls):
    buffer = guard(cls(), insert={"extend": ("batch",)})
    with quiet():
        for _ in range(10):
            buffer.extend(rows(12))
    assert stats(buffer).inserts == 10
