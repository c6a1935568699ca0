"""A buffer that hands out all of its rows, though its own count says that it is not full."""

from __future__ import annotations

from specguard.checking import Layout
from specguard.guarding import Guard
from specguard.guarding.buffer_rules.unwritten_rows import NAME
from specguard.report import Report, Violation
from specguard.report.text import escape, plural


def check_full(guard: Guard, steps: int, capacity: int, hint: str) -> None:
    if not guard.runs(NAME, reads_values=False):
        return
    guard.counters.cover_rule(NAME)
    if steps < capacity:
        expected, problem = f"{plural(capacity, 'step')} of each env", "rows that were not written"
        finding = Violation("trajectory", (), expected, f"{steps:,}", hint, None, problem, NAME)
        title = f"{escape(guard.method)}() of {guard.policy.subject} hands out more than went in"
        guard.apply_policy(Report(warnings=(finding,)), {}, Layout(), "sample", title=title)
