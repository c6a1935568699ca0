"""One stream gets the same findings from `check`, a guard, a scan and the assertion, with or without quick tests."""

import collections
import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard import testing
from specguard.auditing import scan
from specguard.checking import Checker, Layout, Order, rules
from specguard.sources import Request
from tests.support.generated import share
from tests.support.streams import FAULTS, FIELDS, ROLES, SPECS, runs, stacked


class Memory(list):
    def push(self, step):
        self.append(step)


def causes(text):
    """The (problem, code) of each heading in a message."""
    return set(re.findall(r"fields? ha(?:s|ve) (.*) \[(\w+)\]", text))


def of_violations(violations):
    return {(fault.problem, fault.code) for fault in violations}


@pytest.mark.parametrize("planted", [(), *zip(FAULTS)], ids=str)
def test_all_four_find_the_same(planted, tmp_path):
    file, tally = tmp_path / "steps.npz", collections.Counter()

    @share(0.1)
    @given(SPECS, runs(planted))
    def compare(spec, steps):
        report = specguard.check(stacked(steps), spec, ("time",))
        expected = of_violations(report.violations)
        assert not report.warnings and (planted or not expected)
        tally.update(fault.rule or fault.code for fault in report.violations)

        np.savez(file, **stacked(steps))
        audit = scan(str(file), Request(spec))
        assert of_violations(each.violation for each in audit.violations + audit.warnings) == expected
        assert audit.ok == report.ok

        memory = specguard.guard(Memory, spec, insert="push", on_violation="warn")()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for step in steps:
                memory.push(step)
        assert causes("".join(str(warning.message) for warning in caught)) == expected

        if expected:
            with pytest.raises(AssertionError) as failure:
                testing.assert_buffer_conforms(Memory(steps), spec)
            assert causes(str(failure.value)) == expected
        else:
            testing.assert_buffer_conforms(Memory(steps), spec)

    compare()
    assert tally.keys() >= set(planted), tally


DRESS = {
    "arrays": lambda step: step,
    "Python numbers": lambda step: {name: x if x.ndim else x.item() for name, x in step.items()},
    "two envs": lambda step: stacked([step, step]),
    "in place": lambda step: {**step, "next_obs": step["obs"]} if step["obs"][0] > 3 else step,
}


def comparable(history):
    """A history with the addresses of its arrays in place of the arrays."""
    (held, *shared), *others = history.states
    last = history.last and history.last._replace(data=tuple(map(bytes, history.last.data)))
    return last, history.others, [id(x) for x in held if x is not None], shared, others


def test_a_quick_test_accepts_only_what_the_rules_accept_and_leaves_the_same_history():
    tally = collections.Counter()

    @share(2)
    @given(SPECS, runs(), st.sampled_from(list(DRESS)), st.sampled_from(list(Order)), st.booleans())
    def compare(spec, run, dress, order, follows):
        layout = Layout((2,) if dress == "two envs" else (), order=order, follows=follows)
        quick, full = Checker(spec, rules.ALL), Checker(spec, rules.ALL)
        full.plan(layout).learn = lambda record: None
        for step in map(DRESS[dress], run):
            expected, before = full.check(step, layout), quick.thread.stored
            for accept in quick.plan(layout).quick_tests:
                history = accept(step, before, None)
                tally["accepted" if history else "handed over"] += 1
                if history:
                    assert expected.report == specguard.Report()
                    assert comparable(history) == comparable(expected.history)
            verdict = quick.check(step, layout)
            assert verdict.report == expected.report
            quick.commit(verdict.history)
            full.commit(expected.history)

    compare()
    assert tally["accepted"] > tally["handed over"] > 100, tally


@pytest.mark.parametrize("width", [2, 300], ids=["small", "large"])
@pytest.mark.parametrize("mode", ["same step", "filler steps"])
@pytest.mark.parametrize("left_out", [(), ("step_type", "episode_id")], ids=["all roles", "flags alone"])
@pytest.mark.parametrize("planted", [None, "continuity", "auto_reset", "done_flags", "signed zero"])
def test_a_few_ends_among_many_envs_stay_on_the_fast_path_and_change_no_verdict(
    width, mode, left_out, planted
):
    envs, rng, layout = 40, np.random.default_rng(0), Layout((40,), order=Order.LIVE)
    fields = {**FIELDS, "obs": f"float32[{width}]", "next_obs": f"float32[{width}]"}
    spec = specguard.Spec(fields, roles={role: name for role, name in ROLES.items() if role not in left_out})
    quick, full = Checker(spec, rules.ALL), Checker(spec, rules.ALL)
    full.plan(layout).learn = lambda record: None
    obs, ended, ids = rng.random((envs, width), "f"), np.ones(envs, bool), np.arange(envs)
    accepted, found = 0, set()
    for time in range(60):
        done, start = (rng.random(envs) < 0.05) & ~ended, rng.random((envs, width), "f")
        reached, is_filler = obs + rng.random(obs.shape, "f") / 100, ended & (mode == "filler steps")
        reached[is_filler] = start[is_filler]
        reached[:, 0] = 0
        following = reached.copy() if mode == "filler steps" else np.where(done[:, None], start, reached)
        step = {
            "obs": obs,
            "next_obs": following.copy() if planted == "auto_reset" and time > 30 else reached,
            "reward": (~is_filler).astype("f"),
            "discount": (~done).astype("f"),
            "terminated": done,
            "truncated": np.arange(envs) == (7 if planted == "done_flags" and time == 40 else -1),
            "done": done.copy(),
            "step_type": np.where(done, 2, np.where(ended, 0, 1)),
            "episode_id": ids.copy(),
        }
        expected, tests = full.check(step, layout), quick.plan(layout).quick_tests
        if tests and (history := tests[0](step, quick.thread.stored, None)):
            accepted += 1
            assert expected.report == specguard.Report() and comparable(history) == comparable(
                expected.history
            )
        verdict = quick.check(step, layout)
        assert verdict.report == expected.report
        found |= {fault.rule for fault in verdict.report.violations}
        quick.commit(verdict.history)
        full.commit(expected.history)
        obs, ended, ids = following, done, ids + envs * done
        if time > 30 and planted == "continuity":
            obs[5] = 0.5
        if planted == "signed zero":
            obs[obs == 0] = -0.0
    if planted in (None, "signed zero"):
        assert not found and accepted > 45
    elif not (planted == "auto_reset" and (mode == "filler steps" or not left_out)):
        assert planted in found
