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
SPEC = Spec({"obs": "float32[3]", "reward": "float"})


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


def add_in_turns(monkeypatch, spec, moves_on):
    """Three envs, each of which inserts its own steps."""

    def on_add(self, buffer, method, step, env):
        return self.check_insert(step, Layout(ordered=True), method, envs=[np.int64(env)])

    monkeypatch.setattr(Shelves, "on_add", on_add)
    shelf, random = guard(ReplayShelf(), spec), np.random.default_rng(0)
    obs = list(random.random((3, 4)))
    for env in [0, 1, 2] * 40:
        following = random.random(4)
        shelf.add({"obs": obs[env], "next_obs": following, "reward": random.random(), "done": False}, env)
        obs[env] = following if moves_on else obs[env]
    return shelf


def test_written_roles_follow_each_env_by_its_number(monkeypatch):
    fields = {"obs": "float64[4]", "next_obs": "float64[4]", "reward": "float", "done": "bool"}
    spec = Spec(fields, roles={"observation": "obs", "next_observation": "next_obs", "done": "done"})
    counted = stats(add_in_turns(monkeypatch, spec, moves_on=True))
    assert counted.inserts == 120
    assert "continuity" in counted.coverage.rules and "episode_bounds" in counted.coverage.idle
    with pytest.raises(ValidationError, match="do not follow on"):
        add_in_turns(monkeypatch, spec, moves_on=False)


def test_numbering_the_envs_leaves_the_reviews_of_guessed_roles_working(monkeypatch):
    assert stats(add_in_turns(monkeypatch, None, moves_on=True)).warned == 0
    with pytest.warns(SpecWarning, match="do not follow on"):
        add_in_turns(monkeypatch, None, moves_on=False)


class Episodes(ReplayShelf):
    def extend(self, steps):
        self.steps += steps
        return steps

    def __getitem__(self, rows):
        return tuple(self.steps[rows])


class EpisodesLibrary(Shelves):
    classes = (Episodes,)

    def on_extend(self, buffer, method, steps):
        return self.check_insert(steps, Layout(ordered=True, listed=True), method)

    def on___getitem__(self, buffer, method, rows):
        return self.check_sample(method(rows), Layout(listed=True, cast=True))

    def contents(self, buffer):
        yield buffer.steps, Layout(listed=True)


def episodes(**options):
    register(EpisodesLibrary)
    return guard(Episodes(), SPEC, **options)


def test_a_list_of_records_is_one_call_and_is_written_whole_or_not_at_all():
    shelf, steps = episodes(), [STEP, STEP]
    assert shelf.extend(steps) is steps and shelf.extend([]) == []
    with pytest.raises(ValidationError, match="non_finite"):
        shelf.extend([STEP, {**STEP, "reward": np.nan}])
    assert len(shelf[:]) == 2 and (stats(shelf).inserts, stats(shelf).samples) == (2, 1)
    testing.assert_buffer_conforms(shelf, SPEC)
    shelf.steps.append({**STEP, "obs": np.zeros(3, np.float16)})
    assert len(shelf[:]) == 3
    shelf.steps.append({**STEP, "reward": np.nan})
    with pytest.raises(ValidationError, match="sample 3 from Episodes"):
        shelf[:]
    with pytest.raises(AssertionError, match="non_finite"):
        testing.assert_buffer_conforms(shelf, SPEC)


def test_adapters_mend_a_copy_of_a_list_of_records():
    given = (STEP, {**STEP, "obs": np.zeros(3)})
    written = episodes(adapt=True).extend(given)
    assert type(written) is tuple and [step["obs"].dtype for step in written] == [np.float32] * 2
    assert given[1]["obs"].dtype == np.float64


def test_a_subclass_has_the_library_that_names_it_and_the_base_keeps_its_own():
    shelf, base = episodes(), guard(ReplayShelf())
    shelf.add(STEP), shelf.extend([STEP]), base.add(STEP)
    assert (stats(shelf).inserts, stats(base).inserts) == (2, 1)


@pytest.mark.parametrize(
    ("step", "layout", "envs", "words"),
    [
        (STEP, Layout(listed=True), None, "takes a list or a tuple, got dict"),
        ([STEP], Layout(listed=True), [0], "envs cannot be given with a listed layout"),
        (STEP, Layout(), [1, 1], "names an env twice"),
        (STEP, Layout(), ["a"], "cannot be interpreted as an integer"),
    ],
)
def test_wrong_use_of_check_insert_is_logged_and_loses_no_step(
    monkeypatch, caplog, step, layout, envs, words
):
    monkeypatch.setattr(
        Shelves, "on_add", lambda self, _, add, x: self.check_insert(x, layout, add, envs=envs)
    )
    assert guard(ReplayShelf()).add(step) == 1 and words in caplog.text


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


def test_a_misspelt_method_is_blamed_on_the_extension():
    class Shelf(list):
        pass

    @register
    class Misspelt(Library):
        classes = (Shelf,)

        def on_apend(self, buffer, method, step):
            return self.check_insert(step, Layout(), method)

    with pytest.warns(SpecWarning, match=r"no apend\(\), which the extension Misspelt expects"):
        guard(Shelf())
