"""Assertions for tests. A failure is an `AssertionError` with the field-by-field report.

Only `assert_round_trip` needs Hypothesis, and none needs pytest.
"""

from specguard.testing.assertions import (
    assert_buffer_conforms,
    assert_conforms,
    assert_round_trip,
    assert_violates,
)

__all__ = ["assert_buffer_conforms", "assert_conforms", "assert_round_trip", "assert_violates"]
