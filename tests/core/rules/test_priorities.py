"""Priorities in hand-written buffers."""

import heapq

import numpy as np
import pytest

from specguard import Spec, SpecWarning, ValidationError, guard, stats
from tests.support.calls import assert_ordinary_steps_take_a_handful
from tests.support.rings import quiet

NAN, INF = float("nan"), float("inf")


class Tree:
    def __init__(self):
        self.leaves, self.max = np.ones(4), 1.0

    def update(self, index, value):
        self.leaves[index] = value
        self.max = max(self.max, np.max(value))


class Base:
    def __init__(self):
        self.steps, self.tree, self.alpha, self.eps = [], Tree(), 1, 1e-6

    def add(self, obs, next_obs=None):
        self.steps.append(obs)


class Plain(Base):
    def update_priorities(self, indices, priorities):
        self.tree.update(indices, np.asarray(priorities) ** self.alpha)


class OfSizes(Base):
    def batch_update(self, tree_idx, abs_errors):
        self.tree.update(tree_idx, np.power(np.minimum(abs_errors, 1.0), self.alpha))


class OfErrors(Base):
    def _priority(self, error):
        return (np.abs(error) + self.eps) ** self.alpha

    def update(self, idx, error):
        self.tree.update(idx, self._priority(error))


class Unsigned(Base):
    def update_priority(self, index, priority):
        self.tree.update(index, np.abs(priority))


class Squared(Base):
    def update_weight(self, index, weight):
        self.tree.update(index, (np.asarray(weight) ** 2) ** self.alpha)


class Floored(Base):
    def set_priorities(self, indices, priorities):
        self.tree.update(indices, np.maximum(priorities, self.eps))


class Mended(Base):
    def update_priorities(self, indices, priorities):
        self.tree.update(indices, np.nan_to_num(priorities))


class Ranked(Base):
    def update_priorities(self, indices, priorities):
        self.tree.update(indices, priorities)

    def best(self):
        return heapq.nlargest(2, self.tree.leaves)


@pytest.mark.parametrize("value", [NAN, INF, -0.5, 0.0])
@pytest.mark.parametrize(
    ("cls", "method", "harmful"),
    [
        (Plain, "update_priorities", "nan inf -0.5"),
        (OfSizes, "batch_update", "nan -0.5"),
        (OfErrors, "update", "nan inf"),
        (Unsigned, "update_priority", "nan inf"),
        (Squared, "update_weight", "nan inf"),
        (Floored, "set_priorities", "nan inf"),
        (Mended, "update_priorities", ""),
        (Ranked, "update_priorities", "nan"),
    ],
)
def test_only_a_value_that_harms_the_buffer_is_a_fault(cls, method, harmful, value):
    buffer = guard(cls(), insert="add")
    if str(value) not in harmful.split():
        getattr(buffer, method)([0, 1], [0.5, value])
        assert buffer.tree.leaves[0] != 1
        return
    with pytest.raises(
        ValidationError, match=rf"(?s){method}\(\).*1 of 2 values.*Nothing was written"
    ) as caught:
        getattr(buffer, method)([0, 1], [0.5, value])
    [fault] = caught.value.report.violations
    assert (fault.rule, fault.code, fault.index) == (
        "priorities",
        "bounds" if value < 0 else "non_finite",
        (1,),
    )
    assert buffer.tree.leaves.tolist() == [1] * 4 and stats(buffer).rejected == 1


@pytest.mark.parametrize(
    ("options", "is_written"),
    [
        ({"on_violation": "warn"}, True),
        ({"on_violation": "drop"}, False),
    ],
)
def test_the_policy_applies(options, is_written):
    buffer = guard(Plain(), insert="add", **options)
    with pytest.warns(SpecWarning, match='"priorities:priorities"'):
        buffer.update_priorities(priorities=np.float32(NAN), indices=0)
    assert np.isnan(buffer.tree.leaves[0]) == is_written


@pytest.mark.parametrize(
    "options",
    [
        {"ignore": "priorities"},
        {"values": False},
        {"spec": Spec({"obs": "float"}, rules={"priorities": False})},
    ],
)
def test_it_can_be_turned_off(options):
    buffer = guard(Plain(), insert="add", **options)
    with quiet():
        buffer.update_priorities([0], [NAN])
    assert np.isnan(buffer.tree.leaves[0])


class WithInsert(Base):
    def add(self, obs, next_obs, priority=None):
        self.steps.append(obs)
        self.tree.update(0, 1.0 if priority is None else priority)


def test_the_priority_of_an_insert_is_checked_after_ordinary_ones():
    buffer = guard(WithInsert(), insert="add")
    assert_ordinary_steps_take_a_handful(lambda *step: buffer.add(*step, 0.5))
    with pytest.raises(ValidationError, match="a negative priority"):
        buffer.add(np.ones(3, "f"), np.zeros(3, "f"), -0.5)
    assert len(buffer.steps) == 9


class WithSentinel(Base):
    def add(self, obs, priority=-1):
        self.tree.update(0, self.tree.max + 1 if priority < 0 else priority)


def test_a_negative_value_may_stand_for_the_greatest():
    buffer = guard(WithSentinel(), insert="add")
    buffer.add(1.0, -1)
    assert buffer.tree.leaves[0] == 2


class Agent(Base):
    def update_weights(self, weights):
        self.weights = weights

    def update(self, loss):
        self.loss = loss

    def update_priorities(self, indices, priorities):
        self.priorities = list(priorities)
        self.add(NAN)


def test_other_updates_and_iterators_are_left_alone_and_inner_inserts_are_checked():
    agent = guard(Agent(), insert="add")
    agent.update_weights(np.array([-1.0, INF])), agent.update(NAN)
    with pytest.raises(ValidationError, match="insert 1"):
        agent.update_priorities([0], iter([1.0]))
    assert agent.priorities == [1.0]


def test_an_update_method_that_the_object_has_replaced_does_not_stop_the_guard():
    buffer = Plain()
    buffer.update_priorities = lambda indices, priorities: "skipped"
    assert guard(buffer, insert="add").update_priorities([0], [NAN]) == "skipped"
