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
from tests.support.streams import FAULTS, SPECS, runs, stacked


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
    return history.last, history.others, [id(x) for x in held if x is not None], shared, others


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
