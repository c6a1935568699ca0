"""One report on everything that a buffer holds."""

from __future__ import annotations

from typing import Any

from specguard.checking import Checker, Layout, Pace, rules
from specguard.guarding.api import contents
from specguard.report import Report, Violation
from specguard.spec import Spec

__tracebackhide__ = __unittest = True


def inspect_buffer(buffer: Any, spec: Spec) -> tuple[Report, str]:
    """The first fault of each kind in each field, and a sentence on where the faulty records are."""
    checker = Checker(spec, rules.TRAJECTORY, pace=Pace.STORED)
    faults, warnings, notes = (dict[Any, Violation]() for _ in range(3))
    unchecked, bad, count, layout = dict[Any, None](), list[int](), 0, Layout()

    def keep_the_first(report: Report) -> None:
        for found, first in ((report.violations, faults), (report.warnings, warnings), (report.notes, notes)):
            for violation in found:
                first.setdefault((violation.code, violation.path, violation.rule), violation)
        unchecked.update(dict.fromkeys(report.unchecked))

    for count, (record, layout) in enumerate(contents(buffer, spec), 1):
        verdict = checker.check(record, layout)
        checker.commit(verdict.history)
        keep_the_first(verdict.report)
        if not verdict.report.ok:
            bad.append(count - 1)
    keep_the_first(checker.finish(layout).report)
    report = Report(
        tuple(faults.values()), tuple(warnings.values()), tuple(unchecked), notes=tuple(notes.values())
    )
    if count < 2 or not bad:
        return report, ""
    return report, f"Faulty: {len(bad):,} of {count:,} stored records, the first at position {bad[0]:,}."
