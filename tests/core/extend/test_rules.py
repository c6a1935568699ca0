"""A rule from outside runs wherever ours do, and obeys the same options."""

import json
import sys
import warnings

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError, guard, stats
from specguard.extend import Rule, register
from tests.support.commands import command
from tests.support.recordings import as_folder, in_small_shares, recorded

NAME = "lab.huge_action"
FIELDS = {"obs": "float32[3]", "action": "float32[2]", "reward": "float32"}
SPEC = Spec(FIELDS)


class HugeAction(Rule):
    name, needs, problem, hint = NAME, ("action",), "a huge action", "Fix: scale it."

    def check(self, steps):
        steps.warn("action", np.abs(steps["action"]) > 50, expected="at most 50", actual="more")


@pytest.fixture(autouse=True)
def _registered():
    register(HugeAction)


def rollout(count=60, huge=(7,), envs=()):
    random = np.random.default_rng(0)
    shapes = {"obs": (3,), "action": (2,), "reward": ()}
    data = {name: random.random((count, *envs, *shape), np.float32) for name, shape in shapes.items()}
    data["action"][list(huge), ..., 1] = 99
    return data


def fill(data, spec=None, **options):
    buffer = guard(list, spec, insert=options.pop("insert", "append"), **options)()
    for step in zip(*data.values(), strict=True):
        buffer.append(dict(zip(data, (x.copy() for x in step), strict=True)))
    return buffer


def spy(*needs, **members):
    """Register a rule that keeps what it is shown."""
    shown = []
    own = {"name": "lab.spy", "needs": needs, "problem": "", "check": lambda self, steps: shown.append(steps)}
    register(type("Spy", (Rule,), own | members))
    return shown


@pytest.mark.parametrize("spec", [None, SPEC])
def test_a_guard_warns_once(spec):
    with pytest.warns(SpecWarning) as caught:
        buffer = fill(rollout(huge=range(7, 60)), spec)
    (warning,) = caught
    for words in (
        "1 field has a huge action",
        "expected at most 50",
        "Fix: scale it.",
        f'ignore=["{NAME}:action"]',
    ):
        assert words in str(warning.message)
    assert len(buffer) == 60 and NAME in stats(buffer).coverage.rules


def test_strict_ignore_and_the_spec_have_their_say():
    with pytest.raises(ValidationError) as caught:
        fill(rollout(), strict=True)
    assert caught.value.report.violations[0].rule == NAME
    assert [stats(fill(rollout(), ignore=text)).ignored for text in (NAME, f"{NAME}:action")] == [1, 1]
    off = specguard.loads(specguard.dumps(Spec(FIELDS, rules={NAME: False})))
    assert stats(fill(rollout(), off)).coverage.idle[NAME] == "turned off in the spec"


def test_a_spec_may_name_a_rule_that_is_not_installed():
    report = specguard.check(rollout(), Spec(FIELDS, rules={"lab.absent": True}), "time")
    assert report.coverage.idle["lab.absent"] == "not installed"
    with pytest.raises(SpecError, match="unknown rule"):
        Spec(FIELDS, rules={"absent": False})


def test_check_runs_it_along_time_and_names_the_step():
    data = {"action": np.moveaxis(rollout(envs=(3,))["action"], 0, 1)}
    report = specguard.check(data, Spec({"action": "float32[2]"}), ("env", "time"))
    assert [(found.rule, found.index) for found in report.warnings] == [(NAME, (0, 7))]
    assert NAME in report.coverage.rules and NAME in specguard.check(rollout(), SPEC, "batch").coverage.idle


def test_check_takes_up_a_rule_that_is_registered_later():
    specguard.check(rollout(), SPEC, "time")
    shown = spy("reward")
    specguard.check(rollout(), SPEC, "time")
    assert len(shown) == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_commands_run_it_in_any_number_of_jobs(tmp_path, jobs):
    files = [tmp_path / "good.npz", tmp_path / "bad.npz"]
    for file, huge in zip(files, [(), (7, 9)], strict=True):
        np.savez(file, **rollout(huge=huge))
    (spec := tmp_path / "spec.yaml").write_text(specguard.dumps(SPEC))
    for start in (["audit"], ["check", spec]):
        arguments = [*start, *files, "--jobs", jobs, "--format", "json"]
        (found,) = json.loads(command(*arguments).out)["warnings"]
        assert (found["rule"], found["rows"], found["source"]) == (NAME, 2, str(files[1]))
        assert command(*arguments, "--strict").status == 1
        assert command(*arguments, "--strict", "--ignore", NAME).status == 0


@pytest.mark.parametrize("envs", [(), (3,)])
def test_it_is_shown_the_very_values_read_only(envs):
    shown, data = spy("observation", "reward"), rollout(huge=(), envs=envs)
    fill(data, insert={"append": envs})
    steps = shown[-1]
    count, streams = steps.follows.shape
    assert 40 < count <= 60 and streams == (envs or (1,))[0] and set(steps) == {"observation", "reward"}
    np.testing.assert_array_equal(
        steps["observation"], data["obs"][:count].reshape(count, streams, 3), strict=True
    )
    assert not steps["reward"].flags.writeable and steps["reward"].shape == (count, streams)


def test_a_group_comes_as_a_dict_without_its_large_arrays():
    shown = spy("observation")
    obs = {"arm": {"joints": np.ones((5, 2, 2))}, "camera": np.ones((5, 32, 32), np.uint8)}
    specguard.check({"obs": obs}, specguard.infer({"obs": obs}, "time"), "time")
    assert shown[0]["observation"].keys() == {"arm"} and shown[0]["observation"]["arm"]["joints"].shape == (
        5,
        1,
        2,
        2,
    )
    report = specguard.check({"obs": obs["camera"]}, Spec({"obs": "uint8[32, 32]"}), "time")
    assert "at most 512" in report.coverage.idle["lab.spy"] and len(shown) == 1


def test_follows_stops_at_an_episodes_end():
    shown = spy("reward", across_steps=True)
    data = {"reward": np.ones(5), "done": np.arange(5) == 2}
    specguard.check(data, Spec({"reward": "float64", "done": "bool"}), "time")
    assert shown[0].follows[:, 0].tolist() == [False, True, True, False, True]


def test_a_step_that_lacks_the_field_is_never_blamed():
    spy(
        "action", check=lambda self, steps: steps.warn("action", steps["action"] == 0, expected="", actual="")
    )
    buffer = guard(
        list, Spec({"reward": "float", "action": Field("float", optional=True)}), insert="append"
    )()
    for at in range(40):
        buffer.append({"reward": 1.0, "action": None if at % 3 == 2 else 1.0})
    assert "lab.spy" in stats(buffer).coverage.rules and not stats(buffer).warned


def test_it_is_idle_without_its_roles_its_order_or_enough_steps():
    def reason(*needs, **members):
        shown = spy(*needs, **members)
        idle = stats(fill(rollout(huge=(), envs=(2,)), insert={"append": "batch"})).coverage.idle["lab.spy"]
        assert not shown
        return idle

    assert "role" in reason("discount") and "order" in reason("reward", across_steps=True)
    assert "too few steps" in reason("reward", min_steps=1000)


def test_a_note_is_no_warning_even_when_strict():
    spy(
        "reward",
        problem="a habit",
        check=lambda self, steps: steps.note("reward", True, expected="", actual="so"),
    )
    assert "reward has a habit: so" in stats(fill(rollout(huge=()), strict=True)).notes


def test_ordinary_inserts_make_no_more_calls_with_it():
    def calls():
        buffer, step, seen = fill(rollout(400, huge=())), {k: x[0].copy() for k, x in rollout().items()}, []
        sys.setprofile(lambda frame, event, _: seen.append(event))
        buffer.append(step)
        sys.setprofile(None)
        return seen.count("call")

    before = calls()
    spy("observation", "action", "reward")
    assert calls() == before < 30


def generator(self, steps):
    yield


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda self, steps: 1 / 0, "ZeroDivisionError: division by zero, at test_rules.py:"),
        (lambda self, steps: sys.exit(len(steps.follows)), "SystemExit"),
        (lambda self, steps: steps["action"], "action is not among the rule's needs"),
        (lambda self, steps: steps["reward"].fill(0), "read-only"),
        (
            lambda self, steps: steps.warn("reward", [True], expected="", actual=""),
            "where is booleans of shape",
        ),
        (generator, "it reports with steps.warn()"),
    ],
)
def test_a_failure_is_said_once_and_stops_nothing(tmp_path, caplog, check, words):
    spy("reward", check=check)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        buffer = fill(rollout(200, huge=()), strict=True)
    (message,) = caplog.messages
    assert "the rule lab.spy failed" in message and words in message
    assert len(buffer) == 200 and words in stats(buffer).coverage.idle["lab.spy"]
    np.savez(tmp_path / "steps.npz", **rollout())
    for report in (specguard.check(rollout(), SPEC, "time"), specguard.audit(tmp_path / "steps.npz")):
        assert report.ok and report.warnings[0].rule == NAME
        assert any(words in reason for _, reason in report.unchecked)


@pytest.mark.parametrize(
    ("members", "error", "words"),
    [
        ({"name": NAME}, ValueError, f"HugeAction already has the name '{NAME}'"),
        ({"name": "continuity"}, ValueError, "a prefix of your own"),
        ({"needs": ["rewrad"]}, ValueError, "Did you mean 'reward'"),
        ({"needs": "reward"}, TypeError, "Spy.needs must be a list of names"),
        ({"problem": None}, TypeError, "Spy.problem must be set"),
        ({"check": Rule.check}, TypeError, "has no check method"),
    ],
)
def test_a_wrong_rule_is_refused(members, error, words):
    with pytest.raises(error, match=words):
        register(type("Spy", (Rule,), {**vars(HugeAction), "name": "lab.spy", **members}))


def test_shares_of_one_dataset_give_the_same_result_in_any_number_of_jobs(tmp_path, monkeypatch):
    in_small_shares(monkeypatch)
    episodes = recorded()
    episodes[9]["action"][2] = 99
    folder = as_folder(tmp_path / "demos", episodes)
    one, three = (specguard.audit(folder, jobs=jobs).to_dict() for jobs in (1, 3))
    (found,) = (warning for warning in one["warnings"] if warning["rule"] == NAME)
    assert one == three and (found["first"][0]["episode"], found["first"][0]["step"]) == (9, 2)
