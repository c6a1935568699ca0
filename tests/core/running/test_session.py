import collections
import copy
import inspect
import pickle
import sys

import numpy as np
import pytest

import specguard
from specguard.guarding.guard import LISTENERS
from specguard.running import log_file
from tests.support.memories import Memory, Sharded, Slotted, fill
from tests.support.sessions import counts, guarding

MEMORY = "tests.support.memories.Memory:push,sample"
SHARDED = "tests.support.memories.Sharded:push"
SPEC = specguard.Spec({"obs": "float32[3]", "reward": "float32"})


class Earlier(Memory):
    def __init__(self):
        super().__init__()
        self.bare_while_built = type(self) is Earlier


class Queue(collections.deque):
    pass


class Steps(list):
    pass


def test_a_buffer_is_guarded_as_it_is_built():
    with guarding(MEMORY, spec=SPEC) as rows:
        memory = fill(Memory(), 3)
        memory.sample(2)
        with pytest.raises(specguard.ValidationError, match="non_finite"):
            fill(memory, reward=np.nan)
    assert counts(rows) == [("Memory", 3, 1)]
    assert rows[0].count("rejected insert") == rows[0].count("non_finite") == 1
    assert rows[0].place.startswith("test_session.py:")
    assert len(memory.steps) == 3


def test_subclasses_are_guarded_after_their_outermost_constructor():
    class Mixin:
        def __init__(self):
            super().__init__()
            self.bare_while_built = not hasattr(self, "__specguard__")

    with guarding(MEMORY) as rows:

        class Later(Mixin, Memory):
            pass

        class Forgetful(Memory):
            def __init__(self):
                self.steps = []

        built = [fill(cls()) for cls in (Earlier, Later, Forgetful)]
    assert counts(rows) == [("Earlier", 1, 0), ("Later", 1, 0), ("Forgetful", 1, 0)]
    assert built[0].bare_while_built and built[1].bare_while_built


def test_a_module_that_is_imported_later_is_seen_and_keeps_its_loader(tmp_path, monkeypatch):
    (tmp_path / "late_memory.py").write_text("class Late:\n    def push(self, obs, reward): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    with guarding("late_memory.Late:push") as rows:
        import late_memory

        fill(late_memory.Late())
    del sys.modules["late_memory"]
    assert counts(rows) == [("Late", 1, 0)]
    assert type(late_memory.__loader__).__name__ == type(late_memory.__spec__.loader).__name__
    assert type(late_memory.__loader__).__name__ == "SourceFileLoader"


def test_everything_is_undone_afterwards():
    def state():
        return [dict(vars(Memory)), dict(vars(Earlier)), list(sys.meta_path), list(LISTENERS)]

    before, signature = state(), inspect.signature(Memory)
    with guarding(MEMORY, spec=SPEC):
        memory = Memory()
        push = memory.push
        assert inspect.signature(Memory) == signature
    assert state() == before
    assert type(memory) is type(Memory(5)) is Memory
    push(np.zeros(9), np.nan)
    assert len(memory.steps) == 1


def test_the_parts_of_a_buffer_are_not_counted_again():
    with guarding(MEMORY, SHARDED) as rows:
        fill(Sharded(Memory()), 2)
    assert counts(rows) == [("Sharded", 2, 0)]


def test_a_part_is_still_checked_when_it_is_called_directly():
    with guarding(MEMORY, SHARDED) as rows:
        part = Memory()
        fill(Sharded(part), 2)
        fill(part)
    assert counts(rows) == [("Memory", 1, 0), ("Sharded", 2, 0)]


@pytest.mark.parametrize("whole_class", [True, False])
def test_what_the_program_guards_keeps_its_options_and_is_listed_once(whole_class):
    options = {"insert": "push", "on_violation": "drop"}
    with guarding(MEMORY) as rows, pytest.warns(specguard.SpecWarning, match="dropped"):
        if whole_class:
            memory = specguard.guard(Memory, SPEC, **options)()
        else:
            memory = specguard.guard(Memory(), SPEC, **options)
        fill(fill(memory, 2), reward=np.nan)
    assert counts(rows) == [("Memory", 2, 0)]
    assert specguard.stats(fill(memory)).inserts == 3


def test_a_part_does_not_overrule_the_programs_own_guard():
    with guarding(MEMORY, spec=SPEC) as rows, pytest.warns(specguard.SpecWarning):
        outer = specguard.guard(Sharded(Memory()), SPEC, insert="push", on_violation="warn")
        fill(outer, reward=np.nan)
    assert counts(rows) == [("Sharded", 1, 0)]


def test_a_holder_of_a_part_that_the_program_guards_is_left_alone():
    with guarding(SHARDED, spec=SPEC) as rows:
        part = specguard.guard(Memory(), SPEC, insert="push", adapt=True)
        Sharded(part).push(np.zeros(3), 1.0)
    assert counts(rows) == [("Memory", 1, 0)]


def test_a_saved_buffer_is_bare_and_a_loaded_or_copied_one_is_guarded():
    with guarding(MEMORY, spec=SPEC):
        memory = fill(Memory(7), 2)
        saved = pickle.dumps(memory)
        for twin in (pickle.loads(saved), copy.deepcopy(memory)):
            assert (twin.capacity, len(twin.steps)) == (7, 2)
            with pytest.raises(specguard.ValidationError):
                fill(twin, reward=np.inf)
    assert b"specguard" not in saved
    assert type(pickle.loads(saved)) is Memory


@pytest.mark.parametrize("cls", [Queue, Steps])
def test_a_subclass_of_a_built_in_container_is_saved_with_its_steps(cls):
    with guarding(f"{__name__}.{cls.__name__}:append") as rows:
        steps = cls()
        steps.append({"reward": 1.0})
        saved = pickle.dumps(steps)
    assert counts(rows) == [(cls.__name__, 1, 0)]
    assert b"specguard" not in saved
    assert list(pickle.loads(saved)) == [{"reward": 1.0}]


@pytest.mark.parametrize(
    ("cls", "method", "reason"), [(Slotted, "push", "__slots__"), (Memory, "psuh", "Did you mean 'push'")]
)
def test_a_guard_that_cannot_be_built_is_reported_and_breaks_nothing(cls, method, reason, caplog):
    with guarding(f"tests.support.memories.{cls.__name__}:{method}") as rows:
        memory = fill(cls())
        assert type(memory) is cls
    assert len(memory.steps) == 1
    assert reason in rows[0].refusal and reason in caplog.text


def test_very_many_buffers_are_all_counted_in_bounded_room():
    with guarding(MEMORY) as rows:
        for _ in range(log_file.MOST_SECTIONS + 5):
            fill(Memory())
    assert counts(rows) == [("Memory", log_file.MOST_SECTIONS - 1, 0), ("All further buffers", 6, 0)]
