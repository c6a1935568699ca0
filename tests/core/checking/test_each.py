"""Groups whose keys vary, and end flags for each agent."""

import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import specguard
from specguard import Field, Spec, SpecError, ValidationError
from specguard.checking import Engine, Layout
from specguard.cli import main
from specguard.inference import Inference
from tests.support.mutants import compare, mutants, warm

TEXT = """\
version: 1
fields:
  obs:
    each: {dtype: float32, shape: [size], min: -1, max: 1}
  done:
    fields:
      __all__: bool
    each: bool
"""
SPEC = specguard.loads(TEXT)
KEYS = ["*", "", "a.b", "each", "\x1b[2J", "'); raise SystemExit #", "{0}", 7]


def step(*agents, size=2):
    obs = {agent: np.zeros(size, np.float32) for agent in agents}
    return {"obs": obs, "done": {**dict.fromkeys(agents, False), "__all__": False}}


def found(record, spec=SPEC, **options):
    return [(fault.code, fault.path) for fault in specguard.check(record, spec, **options).violations]


@pytest.mark.parametrize("agents", [(), ("a",), ("a", "b", "c"), KEYS])
def test_any_keys_pass(agents):
    assert found(step(*agents)) == []


@pytest.mark.parametrize("key", KEYS)
def test_a_fault_names_its_member_and_keys_stay_text(key):
    record = step("a", key)
    for _ in range(4):
        assert found(record) == []
    record["obs"][key][1] = np.nan
    assert found(record) == [("non_finite", ("obs", str(key)))]
    assert "\x1b" not in str(specguard.check(record, SPEC))


def test_named_fields_are_still_required_and_axis_names_hold_across_members():
    record = step("a", "b", "c")
    del record["done"]["__all__"]
    record["obs"]["c"] = np.zeros(3, np.float32)
    assert found(record) == [("missing_field", ("done", "__all__")), ("shape", ("obs", "c"))]


@pytest.mark.parametrize("value", [None, (), [np.zeros(2, np.float32)], np.zeros((2, 2), np.float32)])
def test_only_a_keyed_container_fits(value):
    assert found({**step(), "obs": value}) == [("structure", ("obs",))]


def test_a_field_named_like_the_marker_is_an_ordinary_field():
    spec = Spec(Field(fields={"*": "int64"}, each="float32"))
    assert specguard.loads(specguard.dumps(spec)) == spec
    assert found({"*": 1, "b": 0.5}, spec) == []
    assert found({"*": 0.5}, spec) == [("dtype", ("*",))]


def test_files_and_pickles():
    assert specguard.dumps(SPEC) == TEXT
    assert pickle.loads(pickle.dumps(SPEC)) == SPEC == eval(repr(SPEC), vars(specguard))
    assert specguard.loads("each: float32") == Spec(Field(each="float32")) != Spec({})
    assert specguard.as_spec({"version": 1, "each": "float32"}) == Spec(Field(each="float32"))
    assert specguard.as_spec({"each": "float32"}) == Spec({"each": "float32"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("each: float32\nextra: allow", "does not go with `extra: allow`"),
        ("each: float32\nmin: 0", "'min' does not go with 'each'"),
        ("dtype: float32\neach: bool", "'each' does not go with 'dtype'"),
        ("fields:\n  a:\n    each: flot32", "line 3: fields.a.each: unknown dtype"),
        ("fields:\n  a:\n    each:", "line 3: fields.a.each: expected"),
        ("fields: {a: {each: bool}}\nroles: {done: a.*}", "unknown field"),
        ("fields: {a: {each: string}}\nroles: {done: a}", "a group with one for each agent"),
    ],
)
def test_mistakes_in_the_file(text, message):
    with pytest.raises(SpecError, match=message):
        specguard.loads(text)


def test_one_fast_path_serves_any_keys_and_accepts_nothing_that_the_engine_rejects():
    spec = Spec({"teams": Field(each=Field(each=SPEC.fields["obs"].each)), "last": "float32[size]"})
    engine, x = Engine(spec, Layout()), np.zeros(2, np.float32)
    record = {"teams": {"red": {"a": x, "b": x}, "blue": {"c": x}}, "last": x}
    assert warm(engine, record)
    for teams in ({}, {"x": {}}, {1: {2: x}}, {"y": dict.fromkeys("abcdef", x)}):
        assert engine.accepts({"teams": teams, "last": x})
    tally = collections.Counter()
    compare(engine, mutants(spec.root, record), tally)
    assert min(tally.values()) > 50


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ({"fields": {"a": "float32"}}, {"each": "float"}, False),
        ({"fields": {"a": "float32"}}, {"each": "int64"}, True),
        ({"each": "float32"}, {"fields": {"a": "float32"}}, True),
        ({"each": "float32"}, {"each": "float"}, False),
        ({"each": "float32"}, {"fields": {}, "extra": "allow"}, False),
        ({"fields": {}, "extra": "allow"}, {"each": "float32"}, True),
        ({"each": "float32[null]"}, {"each": "float32[n]"}, True),
        ({"each": "float32"}, {"each": "float32", "fields": {"a": Field("float", optional=True)}}, False),
        ({"each": "float32"}, {"each": "float32", "fields": {"a": Field("int", optional=True)}}, True),
        ({"fields": {"a": "int8[2]", "b": "int8[3]"}}, {"each": "int8[n]"}, True),
    ],
)
def test_diff(old, new, breaking):
    changes = specguard.diff(Spec({"x": old}), Spec({"x": new}))
    assert changes.changes and changes.breaking == breaking


def test_adapt_mends_each_member():
    record = {**step("a"), "obs": {"a": np.zeros(2), 3: np.zeros((1, 2), np.float32)}}
    mended = specguard.adapt(record, SPEC)
    assert {key: (x.dtype, x.shape) for key, x in mended["obs"].items()} == dict.fromkeys(
        ("a", 3), (np.float32, (2,))
    )


@pytest.mark.parametrize("target", ["gymnasium", "torchrl", "reverb", "tf_agents"])
def test_no_library_can_express_it(target):
    with pytest.raises(SpecError, match=r"fields\.obs\.each: .* cannot express a group whose keys vary"):
        specguard.export(SPEC, to=target)


def test_numbered_keys_that_come_and_go_are_inferred_as_each():
    inference = Inference()
    for agents in (("car_0", "car_1"), ("car_1", "car_2")):
        inference.add({"obs": step(*agents)["obs"], "parts": dict.fromkeys(["x", agents[0][-1]], 0.5)})
    fields = inference.spec().fields
    assert fields["obs"] == Field(each="float32[2]")
    assert fields["parts"].each is None


def test_infer_keeps_the_teams_flag_beside_the_agents():
    inference = Inference()
    for agents in (("car_0", "car_1"), ("car_1", "car_2")):
        inference.add(step(*agents))
    assert inference.spec().fields["done"] == SPEC.fields["done"]


def test_many_keys_that_come_and_go_are_learned_as_each_whatever_their_names():
    memory = specguard.guard(Memory(), insert="push")
    names = [first + second for first in "abcdefghij" for second in "klmnopqrst"]
    for pair in itertools.pairwise(names):
        memory.push({"obs": step(*pair)["obs"]})
    assert len(specguard.stats(memory).notes) < 50
    with pytest.raises(ValidationError, match=r"obs\.new"):
        memory.push({"obs": step("new", size=(2, 2))["obs"]})


def test_agents_that_keep_coming_do_not_each_get_a_warning():
    memory = specguard.guard(Memory(), SPEC, insert="push", on_violation="warn")
    with pytest.warns(specguard.SpecWarning) as caught:
        for t in range(60):
            memory.push({**step(), "obs": {f"car_{t}": np.full(2, np.nan, np.float32)}})
    assert (len(caught), specguard.stats(memory).warned) == (16, 60)
    with pytest.warns(specguard.SpecWarning, match="bounds"):
        memory.push({**step(), "obs": {"car_60": np.full(2, 9, np.float32)}})


def test_a_stored_source_is_checked_member_by_member(tmp_path):
    bad = np.zeros((5, 2), np.float32)
    bad[3, 1] = 9
    arrays = {"obs/a": np.zeros((5, 2), np.float32), "obs/b": bad, "done/__all__": np.zeros(5, bool)}
    np.savez(tmp_path / "x.npz", **arrays, **{"done/a": np.zeros(5, bool)})
    (tmp_path / "s.yaml").write_text(TEXT)
    arguments = ["check", str(tmp_path / "s.yaml"), str(tmp_path / "x.npz")]
    result = CliRunner().invoke(main, [*arguments, "--format", "json", "--report", str(tmp_path / "x.html")])
    assert result.exit_code == 1, result.output
    violations = json.loads(result.stdout)["violations"]
    assert [(v["code"], v["path"]) for v in violations] == [("bounds", ["obs", "b"])]


class Memory:
    def __init__(self):
        self.steps = []

    def push(self, step):
        self.steps.append(step)

    def sample(self):
        return self.steps[-2:]


@pytest.mark.parametrize("spec", [None, Spec({"obs": SPEC.fields["obs"]})])
def test_a_guard_follows_agents_that_never_return(spec):
    memory = specguard.guard(Memory(), spec, insert="push", sample="sample")
    for t in range(120):
        memory.push({"obs": {f"car_{n}": np.full(2, t / 200, np.float32) for n in (t, t + 1)}})
    memory.sample()
    assert len(specguard.stats(memory).notes) < 30
    with pytest.raises(ValidationError, match=r"obs\.car_999"):
        memory.push({"obs": {"car_999": np.full(2, np.nan, np.float32)}})


# End flags.

FLAGS = ("terminated", "truncated", "done")


def flags_spec(**fields):
    return Spec(fields, roles={role: role for role in fields})


def agents(*flags):
    return dict(zip("ab", map(bool, flags), strict=False))


@pytest.mark.parametrize("group", [Field(each="bool"), Field(fields={"a": "bool", "b": "bool"})])
@pytest.mark.parametrize(("done", "wrong"), [((1, 0), []), ((0, 0), ["a"]), ((1, 1), ["b"]), ((0, 1), "ab")])
def test_done_is_compared_agent_by_agent(group, done, wrong):
    validator = specguard.Validator(flags_spec(**dict.fromkeys(FLAGS, group)))
    for _ in range(5):  # the quick test takes over
        assert validator.check({role: agents(0, 0) for role in FLAGS}).ok
    report = validator.check({"terminated": agents(1, 0), "truncated": agents(0, 0), "done": agents(*done)})
    assert [fault.path for fault in report.violations] == [("done", agent) for agent in wrong]


@pytest.mark.parametrize("form", [lambda *flags: np.array(flags, bool), agents])
@pytest.mark.parametrize(
    ("terminated", "truncated", "allowed"),
    [((0, 0), (0, 0), [False]), ((1, 0), (0, 0), [False, True]), ((1, 0), (0, 1), [True])],
)
def test_one_done_for_the_team_may_mean_any_or_all(form, terminated, truncated, allowed):
    field = Field(each="bool") if form is agents else "bool[2]"
    spec = flags_spec(terminated=field, truncated=field, done="bool")
    record = {"terminated": form(*terminated), "truncated": form(*truncated)}
    assert [done for done in (False, True) if specguard.check({**record, "done": done}, spec)] == allowed


@pytest.mark.parametrize(("done", "faults", "warnings"), [((1, 0), 0, 0), ((0, 1), 1, 1), ((0, 0), 0, 1)])
def test_an_array_of_flags_that_may_be_the_teams_only_warns(done, faults, warnings):
    record = dict(zip(FLAGS, np.array([(1, 0), (0, 0), done], bool), strict=True))
    report = specguard.check(record, flags_spec(**dict.fromkeys(FLAGS, "bool[2]")))
    assert (len(report.violations), len(report.warnings)) == (faults, warnings)


def test_done_may_stay_set_for_an_agent_that_an_array_keeps_a_place_for():
    record = dict(zip(FLAGS, np.array([(0, 1, 0), (0, 0, 0), (1, 1, 0)], bool), strict=True))
    report = specguard.check(record, flags_spec(**dict.fromkeys(FLAGS, "bool[3]")))
    assert report.ok and "for agent 0" in report.warnings[0].actual


@pytest.mark.parametrize(
    ("flags", "wrong"),
    [
        (((1, 0, 0), (0, 1, 0), (1, 1, 1)), []),
        (((0, 0, 0), (0, 0, 1), (1, 1, 1)), []),
        (((1, 0, 0), (0, 0, 0), (1, 0, 1)), ["__all__"]),
        (((1, 0, 0), (0, 0, 0), (1, 1, 0)), ["b"]),
        (((1, 1, 1), (0, 0, 0), (1, 1, 0)), ["__all__"]),
    ],
)
def test_the_teams_flag_and_the_agents_flags_account_for_each_other(flags, wrong):
    groups = [dict(zip(("a", "b", "__all__"), map(bool, own), strict=True)) for own in flags]
    spec = flags_spec(**dict.fromkeys(FLAGS, Field(each="bool")))
    record = dict(zip(FLAGS, groups, strict=True))
    assert found(record, spec) == [("trajectory", ("done", key)) for key in wrong]


def test_an_agent_that_one_group_leaves_out_has_not_ended():
    spec = flags_spec(terminated=Field(each="bool"), truncated=Field(each="bool"), done="bool")
    record = {"terminated": agents(1), "truncated": agents(0, 0), "done": False}
    assert found(record, spec) == []
    assert found({**record, "truncated": agents(0, 1)}, spec) == [("trajectory", ("done",))]


def test_each_agents_discount():
    spec = flags_spec(terminated=Field(each="bool"), discount=Field(each="float32"))
    assert found({"terminated": agents(1, 0), "discount": {"a": 0.0, "b": 1.0}}, spec) == []
    assert found({"terminated": agents(0, 1), "discount": {"a": 0.0, "b": 1.0}}, spec) == [
        ("trajectory", ("discount", "b"))
    ]


def play(memory, moves_on=True):
    """Episodes in which one agent leaves early."""
    random = np.random.default_rng(0)
    for _ in range(12):
        last = {"a_0": int(random.integers(8, 20)), "a_1": int(random.integers(3, 8))}
        obs = {agent: random.normal(size=3).astype(np.float32) for agent in last}
        for t in range(last["a_0"] + 1):
            new = {a: x + np.float32(random.normal() / 20) for a, x in obs.items() if t <= last[a]}
            done = {agent: t == last[agent] for agent in new}
            memory.push({"obs": {agent: obs[agent] for agent in new}, "next_obs": new, "done": done})
            obs = new if moves_on else obs


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "roles", [None, {"observation": "obs", "next_observation": "next_obs", "done": "done"}]
)
def test_the_rules_across_steps_follow_the_agents(roles):
    obs = Field(each="float32[3]")
    spec = Spec({"obs": obs, "next_obs": obs, "done": Field(each="bool")}, roles=roles)
    memory = specguard.guard(Memory(), spec, insert="push")
    play(memory)
    assert specguard.stats(memory).coverage.rules
    with pytest.raises(ValidationError if roles else specguard.SpecWarning, match="never moved on"):
        play(specguard.guard(Memory(), spec, insert="push"), moves_on=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("ending", ["all", "any", "__all__", "mask"])
def test_the_usual_ways_of_ending_a_teams_episode_are_quiet_with_no_spec(ending, has_next):
    memory, random = specguard.guard(Memory(), insert="push"), np.random.default_rng(0)
    for _ in range(60):
        obs, length = {a: random.normal(size=3) for a in ("a_0", "a_1", "a_2")}, random.integers(8, 40)
        for t in range(length):
            new, ends = {a: x + random.normal(size=3) / 50 for a, x in obs.items()}, bool(t == length - 1)
            loser = random.choice(list(obs))
            done = {
                "all": dict.fromkeys(obs, ends),
                "any": {a: ends and bool(a == loser) for a in obs},
                "__all__": {**dict.fromkeys(obs, False), "__all__": ends},
                "mask": dict.fromkeys(obs, 1.0 - ends),
            }[ending]
            more = {"next_obs": new} if has_next else {}
            memory.push({"obs": obs, "reward": random.normal(), "done": done, **more})
            obs = new
    assert specguard.stats(memory).warned == 0


def test_checked_ties_an_axis_name_to_the_members():
    @specguard.checked(obs=Field(each="float32[size]"), returns="float32[size]")
    def widen(obs):
        return np.zeros(3, np.float32)

    widen(step("a", size=3)["obs"])
    with pytest.raises(ValidationError, match="size"):
        widen(step("a")["obs"])
