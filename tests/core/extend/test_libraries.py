"""A library from outside gets what a built-in one gets."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import specguard
from specguard import Spec, SpecWarning, ValidationError, guard, registry, stats, testing
from specguard.extend import Layout, Library, register
from tests.support.sessions import counts, finding
from tests.support.shelves import ReplayShelf

STEP = {"obs": np.zeros(3, np.float32), "reward": 0.5}


class Shelves(Library):
    classes = (ReplayShelf,)
    clears = ("clear",)

    def describe(self, buffer):
        return buffer.fields

    def on_add(self, buffer, method, step):
        return self.check_insert(step, Layout(ordered=True), method)

    def on_sample(self, buffer, method):
        return self.check_sample(method(), Layout(extra_keys=["weight"]))

    def contents(self, buffer):
        return ((step, Layout(ordered=True)) for step in buffer.steps)


@pytest.fixture(autouse=True)
def _registered():
    register(Shelves)


class Learned(testing.Subject):
    can = testing.Subject.can | {"references"}

    def __reduce__(self):
        return _with_library, (type(self),)

    def cls(self):
        return ReplayShelf

    def build(self, cls, obs):
        return cls()

    def spec(self, obs):
        return Spec({"obs": obs, "reward": "float32"})

    def record(self, obs):
        return {"obs": obs, "reward": np.float32(0.5)}

    def insert(self, buffer, record):
        buffer.add(record)

    def held(self, buffer):
        return [step["obs"] for step in buffer.steps]

    def sample(self, buffer):
        return buffer.sample()


class Declared(Learned):
    can = Learned.can | {"declares"}

    def build(self, cls, obs):
        return cls(Spec({"obs": str(obs), "reward": "float32"}))


def _with_library(subject):
    """In a fresh process, nothing else would register it."""
    register(Shelves)
    return subject()


TestConformance = testing.conformance_suite(Learned(), Declared())


def transitions(*pairs):
    return [{"a": float(a), "b": float(b), "end": False} for a, b in pairs]


def test_described_roles_turn_on_the_rules_and_clearing_marks_a_gap():
    roles = {"observation": "a", "next_observation": "b", "done": "end"}
    fields = Spec({"a": "float", "b": "float", "end": "bool"}, roles=roles)
    cleared, broken = guard(ReplayShelf(fields)), guard(ReplayShelf(fields))
    steps = transitions(*((at, at + 0.5) for at in range(6)))
    for step in steps:
        cleared.add(step)
        cleared.clear()
    with pytest.raises(ValidationError) as caught:
        for step in steps:
            broken.add(step)
    assert caught.value.report.violations[0].rule == "continuity"


def test_a_warning_points_at_the_programs_line_and_not_the_extensions():
    shelf = guard(ReplayShelf(), on_violation="drop")
    assert shelf.add(STEP) == 1
    with pytest.warns(SpecWarning) as caught:
        assert shelf.add({**STEP, "reward": np.nan}) is None
    assert caught[0].lineno > Shelves.contents.__code__.co_firstlineno


def test_a_ragged_layout_lets_a_learned_spec_grow(monkeypatch):
    longer, shelf = {**STEP, "obs": np.zeros(5, np.float32)}, guard(ReplayShelf())
    shelf.add(STEP)
    with pytest.raises(ValidationError, match="shape"):
        shelf.add(longer)
    monkeypatch.setattr(
        Shelves, "on_add", lambda self, _, add, x: self.check_insert(x, Layout(ragged=True), add)
    )
    shelf = guard(ReplayShelf())
    with pytest.warns(SpecWarning, match="shape"):
        assert [shelf.add(step) for step in (STEP, longer)] == [1, 2]


def test_a_cast_sample_may_have_other_dtypes_and_keeps_its_bounds(monkeypatch):
    def on_sample(self, buffer, method):
        return self.check_sample(
            {"agents": {"x": np.float32(method()["agents"]["x"] * 2)}}, Layout(cast=True)
        )

    monkeypatch.setattr(Shelves, "on_sample", on_sample)
    shelf = guard(ReplayShelf(), Spec({"agents": specguard.Field(each=specguard.Field("int64", max=4))}))
    shelf.add({"agents": {"x": 2}})
    assert shelf.sample()["agents"]["x"] == 4
    shelf.clear()
    shelf.add({"agents": {"x": 3}})
    with pytest.raises(ValidationError, match="bounds"):
        shelf.sample()


def test_a_buffer_of_sequences_refuses_drop(monkeypatch):
    monkeypatch.setattr(Shelves, "stores_sequences", lambda self, buffer: True)
    with pytest.raises(ValueError, match="'drop' cannot be used on ReplayShelf"):
        guard(ReplayShelf(), on_violation="drop")


@pytest.mark.parametrize("after_writing", [False, True])
def test_an_intercept_that_fails_is_logged_once_and_the_call_is_made_once(monkeypatch, caplog, after_writing):
    def on_add(self, buffer, method, step):
        if after_writing:
            method(step)
        raise RuntimeError(f"step {len(buffer.steps)}")

    monkeypatch.setattr(Shelves, "on_add", on_add)
    shelf = guard(ReplayShelf())
    assert [shelf.add(STEP) for _ in range(3)] == [1, 2, 3]
    assert len(caplog.messages) == 1 and stats(shelf).unchecked == 3
    assert (
        "Shelves.on_add failed: RuntimeError: step" in caplog.text and "at test_libraries.py:" in caplog.text
    )


def test_the_buffers_own_errors_reach_the_program(caplog):
    shelf = guard(ReplayShelf())
    with pytest.raises(IndexError):
        shelf.sample()
    with pytest.raises(TypeError, match=r"ReplayShelf\.add\(\) missing"):
        shelf.add()
    assert not caplog.messages


def test_a_pickle_loads_bare_where_the_extension_is_missing():
    spec = Spec({"obs": "float32[3]", "reward": "float"}, rules={"lab.stuck": False})
    shelf = guard(ReplayShelf(), spec, ignore="lab.other:obs")
    shelf.add(STEP)
    saved = pickle.dumps(shelf)
    registry.INTERCEPTORS.clear()
    with pytest.warns(SpecWarning, match="loaded with its steps but without its guard"):
        loaded = pickle.loads(saved)
    assert type(loaded) is ReplayShelf and len(loaded.steps) == 1


def test_a_guarded_buffer_is_freed():
    reference = weakref.ref(shelf := guard(ReplayShelf()))
    shelf.add(STEP)
    del shelf
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("beforehand", [True, False])
def test_a_session_guards_it_once_and_not_as_a_hand_written_buffer(beforehand):
    registry.INTERCEPTORS.clear()
    if beforehand:
        register(Shelves)
    with finding() as rows:
        register(Shelves)
        (shelf := ReplayShelf()).add(STEP)
        shelf.sample()
        assert stats(shelf).inserts == 1 and b"specguard" not in pickle.dumps(shelf)
    assert counts(rows) == [("ReplayShelf", 1, 1)] and type(shelf) is ReplayShelf


@pytest.mark.parametrize(
    ("members", "error", "words"),
    [
        ({"classes": ()}, TypeError, "Other.classes must be a list of classes or names"),
        ({"classes": "lib.Ring"}, TypeError, "must be a list"),
        ({"classes": ["Ring"]}, ValueError, "as 'package.Class', got 'Ring'"),
        ({"clears": "clear"}, TypeError, "Other.clears must be a list of names"),
        ({"on_add": None}, TypeError, "stands in front of no method"),
        (
            {"classes": ["lib.Ring", ReplayShelf]},
            ValueError,
            r"Shelves already has the class tests\.ReplayShelf",
        ),
        (
            {"classes": ["tianshou.data.ReplayBuffer"]},
            ValueError,
            "specguard itself guards tianshou.ReplayBuffer",
        ),
    ],
)
def test_a_wrong_library_is_refused_whole(members, error, words):
    before = dict(registry.INTERCEPTORS)
    with pytest.raises(error, match=words):
        register(type("Other", (Library,), {"classes": ["lib.Ring"], "on_add": print, **members}))
    assert before == registry.INTERCEPTORS


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="takes a subclass of Library or Rule"):
        register(Shelves())
    with pytest.raises(TypeError, match="ordered is True or False"):
        Layout(ordered="yes")
    with pytest.raises(ValueError, match="leading"):
        Layout([-3])
    with pytest.raises(TypeError, match="takes instances of Subject"):
        testing.conformance_suite(Learned)
    with pytest.raises(ValueError, match="Did you mean 'pickle'"):
        testing.conformance_suite(type("Typo", (Learned,), {"can": {"pickel"}})())
