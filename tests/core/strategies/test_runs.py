"""Runs of episodes, correct and with a mistake. What was planted is first confirmed with NumPy alone."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import specguard
from specguard import Field, Spec, strategies
from tests.support.generated import share

VECTOR, IMAGE = Field("float32[3]", min=-2, max=5), "uint8[16, 16, 3]"
LEADING = ("env", "time")


def spec_of(obs=VECTOR, without=(), rules=None, **more):
    fields = {
        "observation": obs,
        "next_observation": obs,
        "action": Field("int64", min=0, max=3),
        "reward": "float32",
        "terminated": "bool",
        "truncated": "bool",
        **more,
    }
    fields = {name: field for name, field in fields.items() if name not in without}
    return Spec(fields, roles={name: name for name in fields}, rules=rules)


STEP = spec_of()
MARKED = spec_of(without=["next_observation"], episode_id="int64")
FULL = spec_of(
    done="float32[1]",
    discount="float32",
    episode_id="int32",
    first="bool",
    step_type="int8",
    step_index="int64",
)


def ended(run):
    return run["terminated"] | run["truncated"]


def follows_on(run):
    """For each step but the last, whether the next one starts where it ended."""
    return (run["next_observation"][:, :-1] == run["observation"][:, 1:]).all(axis=-1)


def moves(run):
    """For each step but the last, how far the observation moves."""
    return np.linalg.norm(np.diff(run["observation"], axis=1), axis=-1)


def starts(run):
    first = np.roll(ended(run), 1, axis=1)
    return run["observation"][first].reshape(len(first), -1)


def lengths(run, flag):
    ends = np.flatnonzero(ended(run))
    return np.diff(ends, prepend=-1)[run[flag].ravel()[ends]]


def has_fillers(run):
    after_end = ended(run)[:, :-1]
    return follows_on(run).all() and np.array_equal(run["reward"][:, 1:] == 0, after_end)


#: name: (the rule, a spec, whether a run shows the mistake)
MISTAKES = {
    "stale_observation": ("continuity", STEP, lambda r: not moves(r)[~ended(r)[:, :-1]].any()),
    "advanced_observation": ("continuity", STEP, lambda r: (r["observation"] == r["next_observation"]).all()),
    "swapped_observations": (
        "continuity",
        STEP,
        lambda r: (r["observation"][:, :-1] == r["next_observation"][:, 1:])[~ended(r)[:, :-1]].all(),
    ),
    "reset_observation": ("auto_reset", STEP, lambda r: follows_on(r).all() and r["reward"].all()),
    "filler_steps": ("filler_steps", STEP, has_fillers),
    "time_limit": (
        "time_limit",
        STEP,
        lambda r: not r["truncated"].any() and np.mean((n := lengths(r, "terminated")) == n.max()) >= 0.5,
    ),
    "unflagged_ends": (
        "episode_bounds",
        MARKED,
        lambda r: ((np.diff(r["episode_id"]) != 0) & ~ended(r)[:, :-1]).any(),
    ),
    "steps_after_end": (
        "episode_bounds",
        MARKED,
        lambda r: ((np.diff(r["episode_id"]) == 0) & r["terminated"][:, :-1]).any(),
    ),
    "early_ends": (
        "episode_bounds",
        spec_of(without=["next_observation"]),
        lambda r: moves(r)[ended(r)[:, :-1]].max() < moves(r).max() / 5,
    ),
    "dead_field": (
        "dead_field",
        spec_of(IMAGE),
        lambda r: not r["observation"].any() and not r["next_observation"].any(),
    ),
    "same_seed": ("same_seed", STEP, lambda r: (starts(r) == starts(r)[0]).all()),
}


@pytest.mark.parametrize("name", MISTAKES)
@share(0.01)
@given(st.data())
def test_a_mistake_shows_in_its_run_and_not_in_a_correct_one(name, data):
    rule, spec, shows = MISTAKES[name]
    fault = data.draw(strategies.faulty_records(spec, LEADING, mistakes=name))
    run, code, _ = fault
    assert (code, fault.rule) == ("trajectory", rule)
    assert shows(run)
    assert not shows(data.draw(strategies.records(spec, LEADING, episodes=32)))


@pytest.mark.parametrize("name", MISTAKES)
@share(0.01)
@given(st.data())
def test_the_checker_finds_each_mistake(name, data):
    _, spec, _ = MISTAKES[name]
    leading = data.draw(st.sampled_from([LEADING, ("time", 3), *[("time",)] * (name != "same_seed")]))
    fault = data.draw(strategies.faulty_records(spec, leading, mistakes=[name]))
    report = specguard.check(fault.data, spec, leading)
    found = [(item.rule, item.code, item.path) for item in (*report.violations, *report.warnings)]
    assert (fault.rule, fault.code, fault.path) in found, report
    assert {code for _, code, _ in found} == {"trajectory"}, report


@pytest.mark.parametrize(
    "spec",
    [
        STEP,
        MARKED,
        FULL,
        spec_of(IMAGE),
        spec_of(Field("int64", min=0, max=15)),
        spec_of({"fields": {"position": "float64[n]", "lamp": "bool"}}),
        spec_of(next_observation=Field("float16[3]", min=-2, max=5)),
        spec_of(without=["truncated"]),
        spec_of(without=["terminated", "truncated"], done="bool"),
    ],
    ids=["plain", "ids", "every_role", "image", "discrete", "group", "two_dtypes", "terminated", "done"],
)
@share(0.02)
@given(st.data())
def test_a_correct_run_gets_no_fault_and_no_warning(spec, data):
    leading = data.draw(st.sampled_from([("time",), LEADING, ("time", 2), (2, "time", None)]))
    run = data.draw(strategies.records(spec, leading, episodes=data.draw(st.sampled_from([1, 5, 32]))))
    report = specguard.check(run, spec, leading)
    assert not report.violations and not report.warnings, report


@share(0.05)
@given(st.data(), st.integers(1, 6))
def test_a_run_has_as_many_whole_episodes_as_asked(data, count):
    run = data.draw(strategies.records(FULL, LEADING, episodes=count))
    assert (ended(run).sum(axis=1) == count).all() and ended(run)[:, -1].all()
    assert np.array_equal(follows_on(run), ~ended(run)[:, :-1])
    assert len(np.unique(run["episode_id"])) == count * len(run["episode_id"])


@share(0.3)
@given(strategies.faulty_records(spec_of(done="bool", episode_id="int64"), LEADING))
def test_by_default_every_record_is_rejected(fault):
    assert not hasattr(fault, "rule")
    assert not specguard.check(fault.data, spec_of(done="bool", episode_id="int64"), LEADING).ok


def test_each_of_several_mistakes_is_drawn():
    faults = strategies.faulty_records(STEP, ("time",), mistakes=["time_limit", "filler_steps"])
    for rule in ("time_limit", "filler_steps"):
        found = find(faults, lambda fault, rule=rule: fault.rule == rule, settings=settings(derandomize=True))
        assert found.rule == rule


@pytest.mark.parametrize(
    ("spec", "leading", "options", "message"),
    [
        (STEP, LEADING, {"mistakes": "time_limits"}, "Did you mean 'time_limit'"),
        (STEP, LEADING, {"mistakes": []}, "mistakes is empty"),
        (STEP, LEADING, {"mistakes": "time_limit", "codes": "dtype"}, "not both"),
        (STEP, ("batch",), {"mistakes": "time_limit"}, "axis named 'time'"),
        (
            Spec({"x": "float32"}, dims={"time": 5}),
            LEADING,
            {"mistakes": "time_limit"},
            "must not use that name",
        ),
        (STEP, LEADING, {"mistakes": "unflagged_ends"}, "needs the role episode_id or first"),
        (FULL, LEADING, {"mistakes": "early_ends"}, "without the role step_type"),
        (STEP, (1, "time"), {"mistakes": "same_seed"}, "several streams"),
        (STEP, LEADING, {"mistakes": "dead_field"}, "needs an image"),
        (spec_of(rules={"time_limit": False}), LEADING, {"mistakes": "time_limit"}, "the spec turns off"),
    ],
)
def test_a_mistake_that_has_no_place_is_refused_at_once(spec, leading, options, message):
    with pytest.raises(InvalidArgument, match=message):
        strategies.faulty_records(spec, leading, **options)


def test_a_run_has_at_least_one_episode():
    with pytest.raises(InvalidArgument, match="1 or more"):
        strategies.records(STEP, ("time",), episodes=0)
