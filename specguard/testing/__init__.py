"""Assertions for tests. A failure is an `AssertionError` with the field-by-field report.

Only `assert_round_trip` needs Hypothesis, and only `conformance_suite` needs pytest.
"""

from specguard.testing.assertions import (
    assert_buffer_conforms,
    assert_conforms,
    assert_round_trip,
    assert_violates,
)
from specguard.testing.subjects import Subject, conformance_suite

__all__ = [
    "Subject",
    "assert_buffer_conforms",
    "assert_conforms",
    "assert_round_trip",
    "assert_violates",
    "conformance_suite",
]
