"""`strict`, `ignore`, notes and coverage, in Python, on the command line, on the page and under pytest."""

import json
import pickle
import re

import numpy as np
import pytest

import specguard
from specguard import Spec, SpecWarning, ValidationError, check, guard, stats
from tests.support.commands import command
from tests.support.sessions import RUN, completed
from tests.support.streams import FIELDS, ROLES, episode, stacked

NESTED = Spec({"obs": {"fields": {"a": "float32", "b": "float32"}}, "action": "int64"})
DRIFTED = {"obs": {"a": np.float64(1), "b": np.float64(1)}, "action": np.int32(1)}
MASKED = np.array([0, -np.inf])


class Memory(list):
    def push(self, logits):
        self.append(logits)


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ("dtype", []),
        (["dtype:action"], [("obs", "a"), ("obs", "b")]),
        (["dtype:obs"], [("action",)]),
        (["dtype:obs.a", "shape"], [("obs", "b"), ("action",)]),
        (["dtype:ob"], [("obs", "a"), ("obs", "b"), ("action",)]),
    ],
)
def test_ignore_takes_a_code_and_perhaps_a_field_or_group(ignore, left):
    report = check(DRIFTED, NESTED, ignore=ignore)
    assert [fault.path for fault in report.violations] == left and len(report.ignored) == 3 - len(left)
    assert "matches" not in str(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ignore": ["dtyp"]}, "Did you mean 'dtype'"),
        ({"ignore": "dtype:"}, "no field"),
        ({"strict": "no"}, "True or False"),
    ],
)
def test_wrong_usage_says_what_to_write(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        guard(Memory, insert="push", **options)


def test_a_warning_names_the_text_that_silences_it_and_strict_makes_it_a_fault():
    with pytest.warns(SpecWarning) as caught:
        guard(Memory(), insert="push").push(MASKED)
    ignore = json.loads(re.search(r"ignore=(.*)", str(caught[0].message))[1])
    quiet = pickle.loads(pickle.dumps(guard(Memory(), insert="push", strict=True, ignore=ignore)))
    for _ in range(5):
        quiet.push(MASKED)
    assert (len(quiet), stats(quiet).ignored, stats(quiet).warned) == (5, 5, 0)
    strict = pickle.loads(pickle.dumps(guard(Memory(), insert="push", strict=True)))
    with pytest.raises(ValidationError, match="non_finite"):
        strict.push(MASKED)
    assert not strict


def test_silencing_infinity_as_advised_leaves_nan_a_fault():
    with pytest.warns(SpecWarning, match=r'ignore=\["infinity:logits"\]'):
        guard(Memory(), insert="push").push(MASKED)
    memory = guard(Memory(), insert="push", ignore="infinity:logits")
    memory.push(MASKED)
    with pytest.raises(ValidationError, match="non_finite"):
        memory.push(np.array([np.nan, -np.inf]))


def test_a_warning_on_infinity_does_not_use_up_the_one_on_nan():
    memory = guard(Memory(), insert="push", on_violation="warn")
    with pytest.warns(SpecWarning, match="got -inf"):
        memory.push(MASKED)
    with pytest.warns(SpecWarning, match="got nan"):
        memory.push(np.array([0, np.nan]))


def test_a_note_is_no_fault_under_strict_and_survives_a_pickle():
    memory = guard(Memory(), insert="push", strict=True)
    memory.push(np.float32(1))
    memory.push(np.float64(1))
    assert stats(pickle.loads(pickle.dumps(memory))).notes == ("logits also comes as float64",)


def test_a_report_says_what_it_covers():
    spec = Spec(FIELDS, roles=ROLES, rules={"auto_reset": False}, extra="allow")
    steps = stacked(list(episode(np.random.default_rng(0), 5)))
    in_order, shuffled = (check(steps, spec, (axis,)).coverage for axis in ("time", "batch"))
    assert in_order.fields == tuple(FIELDS) and list(in_order.unchecked) == ["other keys"]
    assert "continuity" in in_order.rules and "turned off" in in_order.idle["auto_reset"]
    assert "done_flags" in shuffled.rules and "order" in shuffled.idle["continuity"]
    assert "values" in check(steps, spec, ("time",), values=False).coverage.unchecked


@pytest.fixture
def with_a_break(tmp_path):
    """The arguments of `check` for a file that gets one warning."""
    steps = list(episode(np.random.default_rng(0), 9))
    steps[4]["obs"] += 1
    np.savez(tmp_path / "steps.npz", **stacked(steps))
    (tmp_path / "spec.yaml").write_text(specguard.dumps(Spec(FIELDS, roles=ROLES)))
    return "check", tmp_path / "spec.yaml", tmp_path / "steps.npz"


def test_the_command_and_its_page_never_put_matches_above_a_warning(with_a_break, tmp_path):
    status, out, _ = command(*with_a_break, "--report", tmp_path / "page.html")
    for text in (out, (tmp_path / "page.html").read_text()):
        assert "matches" not in text and "--ignore continuity:obs" in text and "Checked: obs" in text
    assert status == 0


def test_the_commands_flags_and_json(with_a_break):
    def result(*flags):
        status, out, _ = command(*with_a_break, "--format", "json", *flags)
        document = json.loads(out)
        found = [[each["rule"] for each in document[level]] for level in ("violations", "warnings", "notes")]
        assert "continuity" in document["sources"][0]["coverage"]["rules"]
        return status, *found, document["sources"][0]["ignored"]

    assert result() == (0, [], ["continuity"], [], 0)
    assert result("--strict") == (1, ["continuity"], [], [], 0)
    assert result("--strict", "--ignore", "continuity:obs") == (0, [], [], [], 1)
    assert command(*with_a_break, "--ignore", "continuty").status == 2


PROGRAM = """
import numpy as np
class Memory:
    def push(self, logits, done):
        pass
def test_it():
    memory = Memory()
    for done in (False, 1.0):
        memory.push(np.array([0, -np.inf]), done)
"""


def test_run_takes_both_and_lists_notes_and_coverage(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM + "test_it()")

    def run(*flags):
        return completed(*RUN, "--class", "Memory:push", *flags, tmp_path / "train.py")

    said = run().stderr
    assert all(
        text in said for text in ("--ignore infinity:logits", "Note: done also", "Checked: logits, done")
    )
    assert run("--strict").returncode == 1
    quiet = run("--strict", "--ignore", "non_finite:logits")
    assert quiet.returncode == 0 and "2 ignored" in quiet.stderr and "Warning" not in quiet.stderr


def test_the_pytest_plugin_takes_both_as_flags_and_in_a_marker(pytester):
    marked = (
        "import pytest, own\n@pytest.mark.specguard(ignore='non_finite')\ndef test_marked(): own.test_it()"
    )
    pytester.makepyfile(own=PROGRAM, test_own=f"{marked}\ndef test_plain(): own.test_it()")
    flags = "--specguard-class=own.Memory:push", "--specguard-strict"
    pytester.runpytest_subprocess(*flags).assert_outcomes(passed=1, failed=1)
    result = pytester.runpytest_subprocess(*flags, "--specguard-ignore=non_finite:logits")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*4 ignored*", "*Note: done also comes as*"])


def test_an_ignore_that_is_no_text_is_refused_by_name():
    with pytest.raises(TypeError, match="ignore takes texts"):
        specguard.guard(list, insert="append", ignore=3)


def test_a_warning_about_something_new_does_not_repeat_the_last():
    memory = guard([], Spec({"obs": "float32[2]", "reward": "float32"}), insert="append", on_violation="warn")
    with pytest.warns(SpecWarning) as caught:
        memory.append({"obs": np.zeros(2), "reward": 0.5})
        memory.append({"obs": np.zeros(2), "reward": np.nan})
    first, second = (str(each.message) for each in caught)
    assert "[dtype]" in first and "[non_finite]" in second and "[dtype]" not in second
    assert stats(memory).by_code == {"dtype": 2, "non_finite": 1}


def test_a_source_with_no_env_axis_does_not_claim_to_have_compared_envs(tmp_path):
    np.savez(tmp_path / "steps.npz", **stacked(list(episode(np.random.default_rng(0), 40))))
    coverage = specguard.audit(tmp_path / "steps.npz").coverage
    assert "no env axis" in coverage.idle["same_seed"] and "continuity" in coverage.rules
