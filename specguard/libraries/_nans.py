"""Looking for NaN in data that no spec describes."""

from __future__ import annotations

from typing import Any

from specguard.checking import Layout
from specguard.expecting.unlisted import find_nan
from specguard.guarding import Guard
from specguard.report import Report


def check_for_nan(guard: Guard, data: Any, direction: str = "insert") -> bool:
    """False means that the call is to be dropped. Infinity may be meant, as in a mask that is added to logits."""
    if direction == "sample":
        guard.counters.backlog.read()
    faults = find_nan(data, None).violations if guard.settings.values else ()
    return not faults or guard.apply_policy(Report(faults), data, Layout(), direction)
