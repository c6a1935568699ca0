"""`finite: allow_inf`: infinity passes and NaN does not."""

import pickle

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, SpecError

LOGITS = specguard.loads("fields:\n  logits: {dtype: float32, shape: [n], finite: allow_inf, max: 10}")


def logits(size, last):
    x = np.full(size, -np.inf, np.float32)
    x[0], x[-1] = 0, last
    return {"logits": x}


def codes(record, spec=LOGITS):
    return [(fault.code, fault.index) for fault in specguard.check(record, spec).violations]


@pytest.mark.parametrize("size", [2, 100, 200_000])
def test_infinity_is_held_to_the_bounds_and_nan_is_a_fault(size):
    for _ in range(4):  # the fast path takes over
        assert codes(logits(size, -np.inf)) == []
    assert codes(logits(size, np.nan)) == [("non_finite", (size - 1,))]
    assert codes(logits(size, np.inf)) == [("bounds", (size - 1,))]


@pytest.mark.parametrize("make", [float, np.float32, np.complex64])
def test_scalars(make):
    spec = Spec({"x": Field(["float32", "complex64"], finite="allow_inf")})
    assert [codes({"x": make(x)}, spec) for x in (1, 1, 1, np.inf, -np.inf)] == [[]] * 5
    assert codes({"x": make(np.nan)}, spec) == [("non_finite", ())]


def test_messages_name_the_setting_that_fits():
    (fault,) = specguard.check(logits(3, np.nan), LOGITS).violations
    assert (fault.expected, fault.actual) == ("no NaN", "nan")
    (fault,) = specguard.check(logits(3, 0), Spec({"logits": "float32[3]"})).violations
    assert "`finite: allow_inf`" in fault.hint


def test_it_is_stored_and_read_back():
    assert specguard.loads(specguard.dumps(LOGITS)) == LOGITS == pickle.loads(pickle.dumps(LOGITS))
    with pytest.raises(SpecError, match="expected true, false or allow_inf"):
        Field("float32", finite="inf")


def test_diff_orders_the_three_settings():
    specs = [Spec({"x": Field("float32", finite=setting)}) for setting in (False, "allow_inf", True)]
    for i, old in enumerate(specs):
        for j, new in enumerate(specs):
            changes = specguard.diff(old, new)
            assert (len(changes), changes.breaking) == (i != j, j > i)
