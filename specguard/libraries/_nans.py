"""Looking for NaN in data that no spec describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.arrays import containers, describe, dtypes
from specguard.checking import Layout
from specguard.guarding import Guard
from specguard.report import Report, Violation

_HINT = "Fix: find the division, logarithm or overflow that made it."


def check_for_nan(guard: Guard, data: Any, direction: str = "insert") -> bool:
    """False means that the call is to be dropped. Infinity may be meant, as in a mask that is added to logits."""
    arrays = ((path, describe(leaf)) for path, leaf in containers.leaves(data) if guard.settings.values)
    faults = tuple(
        Violation("non_finite", path, "a number", "nan", _HINT, None, "NaN")
        for path, array in arrays
        if array and _is_float(array.dtype) and not array.hidden and np.isnan(array.numpy()).any()
    )
    return not faults or guard.apply_policy(Report(faults), data, Layout(), direction)


def _is_float(dtype: str) -> bool:
    return dtype in dtypes.FLOAT_MAX or dtype == "Python float"
