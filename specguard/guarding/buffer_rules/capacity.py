"""One call that brings more rows than the buffer holds. Some are overwritten before they can be sampled."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specguard.checking import Layout
from specguard.report import Report, Violation
from specguard.report.text import escape, plural

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard

NAME = "capacity"


def check(guard: Guard, rows: int, capacity: int, fix: str, written: bool = False) -> bool:
    """False means that the call is to be dropped. `fix` is the code that sets a capacity, with {} for the number."""
    if not guard.runs(NAME, reads_values=False):
        return True
    guard.counters.cover_rule(NAME)
    if rows <= capacity:
        return True
    hint = (
        f"The call overwrites its own data: {rows - capacity:,} of its rows can never be sampled.\n"
        "Fix: make room for at least one whole call, or insert less at a time:\n"
        f"  {fix.format(rows)}"
    )
    expected, problem = f"at most {plural(capacity, 'row')}", "more rows than the buffer holds"
    finding = Violation("batch_axis", (), expected, plural(rows, "row"), hint, None, problem, NAME)
    title = f"{escape(guard.method)}() of {guard.policy.subject} was given too much at once"
    return guard.apply_policy(Report(warnings=(finding,)), {}, Layout(), written=written, title=title)
