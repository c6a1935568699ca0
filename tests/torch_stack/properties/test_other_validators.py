"""docs/reference/testing.md lists the differences that these tests leave out."""

import warnings

import numpy as np
import pytest
from dm_env import specs as dm_specs
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

import specguard
from specguard import strategies
from tests.support.generated import share
from tests.support.mutants import mutants

FIXED = strategies.specs(
    dtypes=["float32", "float64", "float16", "bool", "int"],
    without=["optional", "dtype_choices", "open_axes", "unions", "extra", "non_finite", "empty", "roles"],
)
ARRAYS = FIXED.map(lambda spec: spec._sized).map(lambda root: specguard.Spec(first_array(root)))


def first_array(field):
    return field if field.kind == "array" else first_array((field.items or [*field.fields.values()])[0])


def array_mutants(spec, data):
    record = data.draw(strategies.records(spec))
    return [x for x in mutants(spec.root, record) if type(x) is np.ndarray or isinstance(x, np.generic)]


def codes(record, spec):
    return {violation.code for violation in specguard.check(record, spec).violations}


def contains(space, record):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return space.contains(record)


@share(0.1)
@given(ARRAYS, st.data())
def test_verdicts_agree_with_dm_env_on_finite_arrays(spec, data):
    field = spec.root
    (dtype,) = field.dtype
    if field.min is None or field.max is None:
        theirs = dm_specs.Array(field.shape, dtype)
    else:
        theirs = dm_specs.BoundedArray(
            field.shape, dtype, np.array(field.min, dtype), np.array(field.max, dtype)
        )
    ours = specguard.as_spec(theirs)
    for x in array_mutants(spec, data):
        if dm_env_takes(theirs, x):
            assert codes(x, ours) == (set() if np.isfinite(x).all() else {"non_finite"}), x
        else:
            assert codes(x, ours), x


@share(0.1)
@given(ARRAYS, st.data())
def test_verdicts_agree_with_gymnasium_on_finite_arrays_of_the_same_dtype(spec, data):
    space = specguard.export(spec, "gymnasium")
    ours = specguard.as_spec(space)
    for x in array_mutants(spec, data):
        x = np.asarray(x)
        if x.dtype == space.dtype and not np.isinf(x).any():
            assert contains(space, x) == (not codes(x, ours)), x
        else:
            assert codes(x, ours), x


@share(0.2)
@given(FIXED, st.data())
def test_gymnasium_takes_conforming_records_and_refuses_planted_faults(spec, data):
    space = specguard.export(spec, "gymnasium")
    assert contains(space, data.draw(strategies.records(spec)))
    shared = ["shape", "batch_axis", "missing_field", "unexpected_field", "bounds"]
    faulty = data.draw(strategies.faulty_records(specguard.as_spec(space), codes=shared))
    assert not contains(space, faulty.data)


@share(0.1)
@given(FIXED, st.integers(0, 2**32))
def test_what_a_space_samples_conforms(spec, seed):
    space = specguard.export(spec, "gymnasium")
    space.seed(seed)
    try:
        with np.errstate(all="ignore"):
            sample = space.sample()
    except (OverflowError, ValueError):  # Gymnasium cannot sample a range as wide as its dtype's
        assume(False)
    assume(contains(space, sample))
    assert codes(sample, specguard.as_spec(space)) <= {"non_finite"}


def dm_env_takes(spec, value):
    try:
        spec.validate(value)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize(
    ("value", "by_dm_env", "by_gymnasium", "code"),
    [
        (np.array([np.nan]), True, False, "non_finite"),
        (np.array([np.inf]), True, True, "non_finite"),
        (np.zeros(1, np.float16), False, True, "dtype"),
        (np.zeros(1, np.dtype(float).newbyteorder()), False, True, "dtype"),
        ([0.0], True, True, "structure"),
    ],
)
def test_specguard_is_stricter_where_the_docs_say(value, by_dm_env, by_gymnasium, code):
    array, box = dm_specs.BoundedArray((1,), float, 0, np.inf), spaces.Box(0, np.inf, (1,), np.float64)
    assert (dm_env_takes(array, value), contains(box, value)) == (by_dm_env, by_gymnasium)
    assert codes(value, array) == codes(value, box) == {code}


def test_the_other_documented_differences_hold():
    pair = spaces.Tuple([spaces.Discrete(2)] * 2)
    for space, value, code in [
        (spaces.MultiBinary(2), np.ones(2), "dtype"),
        (pair, np.ones(2, int), "structure"),
    ]:
        assert contains(space, value)
        assert codes(value, space) == {code}
    assert not dm_env_takes(dm_specs.Array((), np.float32), 0.5)
    assert not codes(0.5, dm_specs.Array((), np.float32))
    assert not contains(spaces.Text(2), "long")
    assert not codes("long", spaces.Text(2))
