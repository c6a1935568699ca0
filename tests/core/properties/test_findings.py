"""Corner cases beside the generated ones, kept as plain examples."""

import numpy as np
import pytest

import specguard
from specguard import Field


def faults(data, field):
    return [(fault.code, fault.actual) for fault in specguard.check(data, field).violations]


def test_a_value_on_its_bound_gains_no_bounds_fault_by_being_promoted():
    field = Field("float32", max=0.1)
    assert faults(np.float64(np.float32(0.1)), field) == [("dtype", "float64")]
    assert faults(np.float64(0.2), field) == [("dtype", "float64"), ("bounds", "0.2")]


def test_bytes_are_shown_as_text():
    assert faults(np.array(b"left", object), Field("string", values=["up"])) == [("bounds", "'left'")]


def test_a_union_index_of_any_size_is_a_fault_and_no_crash():
    assert faults((10**5000, 1), Field(one_of={"0": "int8"})) == [("structure", "tuple of 2 items")]


@pytest.mark.parametrize("name", ["float64", "int64"])
def test_numpys_default_dtypes_are_not_taken_for_their_families(name):
    assert Field(np.dtype(name)).dtype == (name,)
