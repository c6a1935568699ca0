import collections
import concurrent.futures
import copy
import gc
import inspect
import logging
import pickle
import random
import sys
import warnings
import weakref

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, SpecWarning, ValidationError, guard, stats
from specguard.guarding import quarantine
from tests.support.subjects.handwritten import DequeMemory, DictMemory

SPEC = Spec({"obs": Field("float32[3]", max=9), "action": "int64", "reward": "float32"})


def obs(value=0, dtype="f"):
    return np.full(3, value, dtype)


def memory(spec=SPEC, cls=DequeMemory, **options):
    return guard(cls, spec, insert="push", sample="sample", **options)()


class Rebound(DequeMemory):
    pass


Rebound = guard(Rebound, SPEC, insert="push")


class Extended(guard(DequeMemory, SPEC, insert="push")):
    def push(self, value):
        super().push(obs(value), 0, 0.0)


class Slotted:
    __slots__ = ("steps",)

    def push(self, *step):
        self.steps = [*getattr(self, "steps", []), step]


class TestTheSubclass:
    def test_it_is_cached_and_looks_like_its_base(self):
        cls = guard(DequeMemory, SPEC, insert="push")
        assert cls is guard(DequeMemory, SPEC, insert="push") is pickle.loads(pickle.dumps(cls))
        assert issubclass(cls, DequeMemory) and cls.__name__ == "DequeMemory"
        assert inspect.signature(cls) == inspect.signature(DequeMemory)
        assert vars(cls()).keys() == vars(DequeMemory()).keys()

    def test_the_bare_class_stays_unguarded(self):
        memory()
        bare = DequeMemory()
        bare.push(None, None, None)
        with pytest.raises(TypeError, match="not guarded"):
            stats(bare)

    @pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 0))])
    def test_a_class_whose_name_was_rebound_and_a_subclass_both_pickle(self, clone):
        with pytest.raises(ValidationError):
            clone(Rebound()).push(obs(10), 0, 0.0)
        twin = clone(Extended())
        twin.push(1)
        with pytest.raises(ValidationError):
            twin.push(10)
        assert type(twin) is Extended and stats(twin).inserts == 1

    def test_objects_whose_class_cannot_be_swapped_give_a_copy(self):
        steps = guard(collections.deque([(obs(), 0, 0.0)], maxlen=2), SPEC, insert="append")
        slotted = Slotted()
        slotted.push(obs(), 0, 0.0)
        slotted = guard(slotted, SPEC, insert="push")
        for insert in (steps.append, lambda step: slotted.push(*step)):
            insert((obs(), 1, 0.0))
            with pytest.raises(ValidationError):
                insert((obs(10), 1, 0.0))
        twin = pickle.loads(pickle.dumps(steps))
        assert (len(twin), twin.maxlen, stats(twin).inserts, len(slotted.steps)) == (2, 2, 1, 2)

    def test_guarding_again_replaces_the_guard(self):
        buffer = guard(memory(), Spec({**SPEC.fields, "obs": "float32[3]"}), insert="push")
        buffer.push(obs(10), 0, 0.0)
        assert stats(buffer).inserts == 1

    def test_a_guarded_buffer_is_freed(self):
        buffer = memory()
        buffer.push(obs(), 0, 0.0)
        alive = weakref.ref(buffer)
        del buffer
        gc.collect()
        assert alive() is None

    def test_it_leaves_random_state_alone(self):
        before = random.getstate(), np.random.get_state()[1].tolist()
        memory().push(obs(), 0, 0.0)
        assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, 'insert="push", sample="sample"'),
        ({"insert": "psuh"}, "Did you mean 'push'"),
        ({"insert": "push", "on_violation": "warning"}, "Did you mean 'warn'"),
        ({"insert": "push", "adapt": ["axis"]}, "Did you mean 'axes'"),
        ({"insert": "push", "values": 0}, "whole number from 1"),
    ],
)
def test_wrong_usage_says_what_to_write(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        guard(DequeMemory, SPEC, **options)


class TestOptions:
    def test_values_on_every_nth_call_and_structure_on_all(self):
        buffer = memory(values=3)
        for _ in range(9):
            with pytest.raises(ValidationError), warnings.catch_warnings():
                buffer.push(obs(dtype="d"), 0, 0.0)
        outcomes = []
        for _ in range(6):
            try:
                outcomes.append(buffer.push(obs(np.nan), 0, 0.0))
            except ValidationError:
                outcomes.append("raised")
        assert outcomes == ["raised", None, None] * 2

    def test_no_values(self):
        buffer = memory(values=False)
        buffer.push(obs(np.nan), 0, 0.0)
        assert len(buffer.sample(1)) == 1

    def test_warn_says_each_distinct_fault_once_at_the_users_line(self):
        buffer = memory(on_violation="warn")
        with pytest.warns(SpecWarning) as caught:
            for value in (10, 11, np.nan, np.nan, 12):
                buffer.push(obs(value), 0, 0.0)
        assert [warning.filename for warning in caught] == [__file__] * 2
        counted = stats(buffer)
        assert (counted.inserts, counted.warned, counted.rejected) == (5, 5, 0)
        assert (counted.by_code, counted.by_field) == ({"bounds": 3, "non_finite": 2}, {"obs": 5})

    def test_quarantine_saves_the_first_few_records_whole(self, tmp_path):
        buffer = memory(cls=DictMemory, quarantine=tmp_path / "held")
        for value in range(10, 25):
            with pytest.raises(ValidationError):
                buffer.push({"obs": obs(value), "action": (1, {"a": None}), "reward": np.array([object()])})
        files = list((tmp_path / "held").iterdir())
        assert sorted(quarantine.load(file).record["obs"][0] for file in files) == list(range(10, 20))
        saved = quarantine.load(files[0])
        assert saved.record["action"] == (1, {"a": None})
        assert [
            fault.to_dict() for fault in specguard.check(saved.record, SPEC).violations
        ] == saved.violations

    def test_a_quarantine_that_cannot_be_written_does_not_hide_the_fault(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(ValidationError, match=r"(?s)bounds.*could not be saved"):
            memory(quarantine=tmp_path / "file").push(obs(10), 0, 0.0)

    def test_counters_are_exact_under_threads(self):
        buffer, interval = memory(on_violation="drop"), sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        try:
            with pytest.warns(SpecWarning), concurrent.futures.ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda n: buffer.push(obs(10 if n % 10 == 0 else 1), 0, 0.0), range(4000)))
        finally:
            sys.setswitchinterval(interval)
        assert (stats(buffer).inserts, stats(buffer).rejected) == (3600, 400)


class TestAdapters:
    def test_each_adaptation_is_counted_and_logged_once(self, caplog):
        buffer = memory(adapt=True)
        with caplog.at_level(logging.WARNING, "specguard"):
            for _ in range(3):
                buffer.push(obs(dtype="d"), np.zeros(1, "i8"), 0.0)
        assert (stats(buffer).adapted, stats(buffer).adaptations) == (
            3,
            {"obs": {"cast": 3}, "action": {"axes": 3}},
        )
        assert len(caplog.records) == 2

    def test_split_writes_all_rows_or_none(self):
        buffer, rows = memory(adapt=True), np.arange(9, dtype="f").reshape(3, 3)
        with pytest.raises(ValidationError, match=r"at index \[2, 1\]"):
            buffer.push(rows + 3, np.arange(3), np.zeros(3, "f"))
        assert not buffer.steps
        buffer.push(rows, np.arange(3), np.zeros(3, "f"))
        assert [(step.obs[0], step.action) for step in buffer.steps] == [(0, 0), (3, 1), (6, 2)]

    @pytest.mark.parametrize(
        ("value", "options", "advice"),
        [
            (obs(dtype="d"), {}, "adapt=True to guard(): the 'cast' adapter"),
            (obs(10), {}, "adapt=['clip'] to guard(): the 'clip' adapter"),
            (obs(10, "d"), {"adapt": ["cast"]}, "adapt=['cast', 'clip'] to guard(): the 'clip' adapter"),
            (obs(np.nan, "d"), {}, None),
            (obs(1e300, "d"), {}, None),
            (np.zeros(4, "f"), {}, None),
        ],
    )
    def test_an_adapter_is_mentioned_only_if_it_would_mend_the_fault(self, value, options, advice):
        with pytest.raises(ValidationError) as caught:
            memory(**options).push(value, 0, 0.0)
        assert advice in str(caught.value) if advice else "adapt" not in str(caught.value)

    def test_samples_are_adapted_and_the_store_is_not(self):
        bare = DequeMemory()
        bare.push(obs(dtype="d"), 0, 0.0)
        (step,) = guard(bare, SPEC, sample="sample", adapt=True).sample(1)
        assert (step.obs.dtype, bare.steps[0].obs.dtype) == (np.float32, np.float64)


class TestALearnedSpec:
    def test_drift_raises_and_says_that_the_first_insert_may_be_the_wrong_one(self):
        buffer = memory(None, DictMemory)
        buffer.push({"obs": obs()})
        with pytest.raises(
            ValidationError, match="learned from the first insert, which may be the wrong one"
        ):
            pickle.loads(pickle.dumps(buffer)).push({"obs": obs(dtype="d")})

    def test_a_rejected_first_insert_teaches_nothing(self):
        buffer = memory(None, DictMemory)
        with pytest.raises(ValidationError, match="non_finite"):
            buffer.push({"obs": obs(np.nan, "d")})
        buffer.push({"obs": obs()})
        assert len(buffer) == 1

    @pytest.mark.parametrize(
        "later", [{"obs": np.zeros(5, "f")}, {"obs": None}, {"obs": obs(), "new": 1}, {"obs": obs(-np.inf)}]
    )
    def test_what_a_list_can_hold_only_warns(self, later):
        buffer = memory(None, DictMemory)
        buffer.push({"obs": obs()})
        with pytest.warns(SpecWarning, match="first insert"):
            buffer.push(later)
        assert len(buffer) == 2

    def test_integer_rewards_changing_infos_and_foreign_objects_raise_no_alarm(self):
        buffer = memory(None, DictMemory)
        buffer.push({"reward": 0, "info": {"seed": 1}, "handle": object()})
        buffer.push({"reward": 0.5, "info": {"lives": 3.0}, "handle": "other"})
        assert len(buffer.sample(2)) == 2
