"""Strategies and comparisons that the property tests share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from specguard import strategies
from specguard.arrays import containers, describe

LEADING = st.sampled_from([(), ("batch",), ("time",), (2,), (1,), ("batch", "time"), (None, 3)])
#: What `specs(without=...)` must leave out for storage of one fixed layout.
RAGGED = ("unions", "optional", "extra", "dtype_choices", "open_axes", "any_root", "empty")


def share(fraction):
    """The profile's settings with a fraction of its examples, to keep the long profile to minutes."""
    floor = 60 * fraction**0.5  # or the quick profile would be left with a handful
    return settings(max_examples=int(max(floor, settings().max_examples * fraction)))


@st.composite
def conforming(draw, specs=None, framework="numpy"):
    """(spec, leading, record)"""
    spec, leading = draw(strategies.specs() if specs is None else specs), draw(LEADING)
    return spec, leading, draw(strategies.records(spec, leading, framework=framework))


@st.composite
def faulty(draw, specs=None, framework="numpy"):
    """(spec, leading, (record, code, path))"""
    spec, leading = draw(strategies.specs() if specs is None else specs), draw(LEADING)
    return spec, leading, draw(strategies.faulty_records(spec, leading, framework=framework))


def verdict(report):
    return [(violation.code, violation.path, violation.index) for violation in report.violations]


def assert_only_fault(report, code, path):
    found = {(violation.code, violation.path) for violation in report.violations}
    assert (code, path) in found, report
    # An extra axis on the whole record shows in every field.
    assert {code for code, _ in found} == {"batch_axis"} or len(found) == 1, report


def in_framework(record, convert):
    """`record` with `convert` applied to each NumPy leaf."""
    return containers.map_leaves(
        record,
        lambda _, leaf: convert(np.asarray(leaf)) if isinstance(leaf, np.ndarray | np.generic) else leaf,
    )


def snapshot(record):
    """Equal for two records with the same paths, dtypes, shapes and values."""
    arrays = {path: describe(leaf) for path, leaf in containers.leaves(record)}
    return {path: array and (str(array), repr(array.numpy().tolist())) for path, array in arrays.items()}
