import collections
import copy
import subprocess
import sys

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, testing

SPEC = Spec({"obs": "float32[2]", "next": {"fields": {"reward": Field("float32", max=1)}}}, name="rover")


def step(reward=0.0, dtype=np.float32):
    return {"obs": np.zeros(2, dtype), "next": {"reward": np.float32(reward)}}


def test_assert_conforms_shows_every_fault():
    testing.assert_conforms(step(), SPEC)
    with pytest.raises(AssertionError, match=r"(?s)'rover'.*\[dtype\].*obs.*\[bounds\].*next.reward"):
        testing.assert_conforms(step(2, np.float64), SPEC)


def test_assert_conforms_takes_leading_axes_and_a_path(tmp_path):
    (tmp_path / "spec.yaml").write_text("fields: {reward: float32}")
    testing.assert_conforms({"reward": np.zeros(3, np.float32)}, tmp_path / "spec.yaml", leading=("batch",))
    with pytest.raises(AssertionError, match=r"(?s)spec\.yaml.*batch_axis"):
        testing.assert_conforms({"reward": np.zeros(3, np.float32)}, tmp_path / "spec.yaml", leading=(4,))


@pytest.mark.parametrize(
    "wanted",
    [{}, {"code": "bounds"}, {"path": ("next", "reward")}, {"code": "bounds", "path": "next.reward"}],
)
def test_assert_violates_passes_on_a_matching_fault(wanted):
    assert testing.assert_violates(step(2), SPEC, **wanted) is None


def test_assert_violates_needs_code_and_path_in_one_fault():
    with pytest.raises(
        AssertionError, match=r"(?s)a fault \[bounds\] at obs, but .* other faults.*\[dtype\]"
    ):
        testing.assert_violates(step(2, np.float64), SPEC, code="bounds", path=("obs",))


def test_assert_violates_fails_on_conforming_data():
    with pytest.raises(AssertionError, match="finds no fault"):
        testing.assert_violates(step(), SPEC)


def test_a_misspelt_code_is_an_error_and_not_a_failure():
    with pytest.raises(ValueError, match="Did you mean 'bounds'"):
        testing.assert_violates(step(2), SPEC, code="bound")


class Memory:
    def __init__(self):
        self.steps = collections.deque(maxlen=10)

    def push(self, step):
        self.steps.append(step)


@pytest.mark.parametrize("guarded", [False, True])
def test_assert_buffer_conforms_finds_a_step_spoilt_in_storage_and_changes_nothing(guarded):
    memory = specguard.guard(Memory(), SPEC, insert="push") if guarded else Memory()
    testing.assert_buffer_conforms(memory, SPEC)
    for _ in range(5):
        memory.push(step())
    testing.assert_buffer_conforms(memory, SPEC)
    memory.steps[3]["obs"][1] = np.nan
    before = copy.deepcopy(list(memory.steps))
    with pytest.raises(AssertionError, match=r"(?s)\[non_finite\].*obs.*1 of 5 stored records.*position 3"):
        testing.assert_buffer_conforms(memory, SPEC)
    np.testing.assert_equal(list(memory.steps), before)


def test_assert_buffer_conforms_applies_the_rules_that_roles_turn_on():
    spec = Spec({"terminated": "bool", "done": "bool"}, roles={"terminated": "terminated", "done": "done"})
    testing.assert_buffer_conforms([{"terminated": True, "done": True}], spec)
    with pytest.raises(AssertionError, match=r"\[trajectory\]"):
        testing.assert_buffer_conforms([{"terminated": True, "done": False}], spec)


def test_failures_show_at_the_users_own_line(pytester):
    pytester.makepyfile(
        test_user="""
        import specguard
        from specguard import testing

        SPEC = specguard.Spec({"x": "int32"})

        class Forgetful(list):
            def push(self, x): self.append({"x": x * 0})
            def sample(self, count): return self[:count]

        def test_conforms(): testing.assert_conforms({}, SPEC)
        def test_violates(): testing.assert_violates({"x": 1}, SPEC)
        def test_buffer(): testing.assert_buffer_conforms([{"x": 0.5}], SPEC)
        def test_round_trip(): testing.assert_round_trip(Forgetful, SPEC)
        """
    )
    result = pytester.runpytest_subprocess("--tb=short", "-p", "no:cacheprovider")
    result.assert_outcomes(failed=4)
    frames = [line for line in result.outlines if ": in " in line]
    assert [line.partition(":")[0] for line in frames] == ["test_user.py"] * 4
    assert sum(line.startswith("E   AssertionError") for line in result.outlines) == 4


def test_only_the_round_trip_needs_hypothesis_and_nothing_needs_pytest():
    script = """
import sys
sys.modules["hypothesis"] = sys.modules["pytest"] = None
import specguard
from specguard import testing
spec = specguard.Spec({"x": "int32"})
testing.assert_conforms({"x": 1}, spec)
testing.assert_violates({}, spec)
testing.assert_buffer_conforms([{"x": 1}], spec)
testing.assert_round_trip(list, spec)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stderr.endswith("ImportError: generating data needs Hypothesis: pip install hypothesis\n")
