"""A guard intercepts what it was asked to, says so where it cannot, and disturbs nothing else."""

import abc
import functools
import logging
import pickle
from unittest import mock

import numpy as np
import pytest

from specguard import Spec, ValidationError, guard, stats

SPEC = Spec({"reward": "float32"})


class Memory:
    def push(self, reward):
        self.reward = reward

    def other(self, reward):
        self.reward = reward


def test_a_keyword_that_a_decorator_adds_does_not_open_a_way_past_the_guard():
    class Locked(Memory):
        @functools.wraps(Memory.push)
        def push(self, *args, timeout=None, **kwargs):
            self.timeout = timeout
            return Memory.push(self, *args, **kwargs)

    memory = guard(Locked, SPEC, insert="push", adapt=True)()
    memory.push(np.float64(1), timeout=2)
    assert (memory.reward.dtype, memory.timeout) == (np.float32, 2)
    with pytest.raises(ValidationError, match="non_finite"):
        memory.push(np.nan, timeout=2)


def test_a_call_that_a_decorator_has_made_unreadable_is_counted_as_unchecked(caplog):
    class Keyed(Memory):
        @functools.wraps(Memory.push)
        def push(self, key, *args):
            return Memory.push(self, *args)

    memory = guard(Keyed, SPEC, insert="push")()
    with caplog.at_level(logging.WARNING, "specguard"):
        memory.push("key", np.nan)
    assert (stats(memory).inserts, stats(memory).unchecked) == (0, 1) and "signature of push" in caplog.text


class Chooses(Memory):
    def __init__(self):
        self.push = self.other


class Wraps(Memory):
    def __init__(self, wrap):
        self.push = wrap(self.push)


def test_a_method_that_an_attribute_hides_is_refused_and_the_object_left_as_it_was():
    for bare in (Chooses(), Wraps(functools.partial)):
        with pytest.raises(TypeError, match=r"cannot intercept \w+\.push"):
            guard(bare, SPEC, insert="push")
        assert type(bare) in (Chooses, Wraps)
    with pytest.raises(TypeError, match="cannot intercept"):
        guard(Chooses, SPEC, insert="push")()


def test_the_advice_for_a_hidden_method_works():
    with pytest.raises(ValidationError, match="non_finite"):
        guard(Chooses, SPEC, insert=["push", "other"])().push(np.nan)


@pytest.mark.parametrize(
    "wrap", [functools.partial, lambda push: lambda reward: push(reward), functools.cache]
)
def test_an_attribute_that_wraps_the_guarded_method_is_fine(wrap):
    early, late = guard(Wraps, SPEC, insert="push")(wrap), guard(Memory(), SPEC, insert="push")
    late.push = wrap(late.push)
    for memory in (early, late):
        with pytest.raises(ValidationError, match="non_finite"):
            memory.push(np.nan)
        assert stats(memory).unchecked == 0


def test_a_method_that_is_replaced_later_is_reported_and_can_be_put_back(caplog):
    memory = guard(Memory(), SPEC, insert="push")
    with caplog.at_level(logging.WARNING, "specguard"), mock.patch.object(memory, "push") as stand_in:
        memory.push(np.nan)
    stand_in.assert_called_once()
    assert "push was replaced" in caplog.text and stats(memory).unchecked == 1
    with pytest.raises(ValidationError):
        memory.push(np.nan)


@pytest.mark.parametrize("meta", [type, abc.ABCMeta])
def test_a_registry_of_subclasses_keeps_the_bare_class_and_per_class_set_up_still_runs(meta):
    by_name, in_order, options = {}, [], {}

    def register(cls):
        by_name[cls.__name__], options[cls] = cls, "its own"
        in_order.append(cls)

    class Registers(meta):
        def __init__(cls, *args):
            super().__init__(*args)
            register(cls)

    class Hooked(metaclass=meta):
        def __init_subclass__(cls):
            register(cls)

    for base in (Hooked, Registers("Base", (), {})):

        class Own(base, Memory):
            pass

        before = list(in_order)
        guarded = guard(Own, SPEC, insert="push")
        assert by_name["Own"] is Own and in_order == before and options[guarded] == "its own"


def test_other_names_for_a_guarded_method_are_guarded_too():
    class Aliased(Memory):
        add = Memory.push

        def __init__(self):
            self.remember = self.push

    memory = guard(Aliased(), SPEC, insert="push")
    for method in (memory.add, memory.remember):
        with pytest.raises(ValidationError, match="non_finite"):
            method(np.nan)


def test_a_reset_that_the_insert_calls_leaves_the_stream_whole():
    class Caches(Memory):
        def reset(self):
            self.cache = None

        def push(self, reward):
            self.reset()

    memory = guard(Caches, Spec({"reward": "int64"}, roles={"step_type": "reward"}), insert="push")()
    memory.push(0)
    with pytest.raises(ValidationError, match="out of order"):
        memory.push(0)


class Restarts(Memory):
    def reset(self, first=None):
        if first is not None:
            self.push(first)


def test_what_a_reset_inserts_is_checked_and_starts_a_new_stream():
    spec = Spec({"reward": "int64"}, roles={"step_type": "reward"})
    memory = pickle.loads(pickle.dumps(guard(Restarts, spec, insert="push")()))
    memory.push(0)
    memory.push(1)
    memory.reset(0)
    with pytest.raises(ValidationError, match="out of order"):
        memory.push(0)
    assert stats(memory).inserts == 3


def test_an_insert_that_the_buffer_refused_teaches_no_spec():
    class Picky(list):
        def push(self, obs):
            self.append(obs.reshape(3))

    memory = guard(Picky, insert="push")()
    with pytest.raises(ValueError, match="reshape"):
        memory.push(np.zeros((2, 2)))
    memory.push(np.zeros(3, "f"))
    assert len(memory) == 1
