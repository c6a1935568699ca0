"""One report on everything that a buffer holds."""

from __future__ import annotations

from typing import Any

from specguard.checking import Checker, rules
from specguard.guarding.api import contents
from specguard.report import Report, Violation
from specguard.spec import Spec

__tracebackhide__ = __unittest = True


def inspect_buffer(buffer: Any, spec: Spec) -> tuple[Report, str]:
    """The first fault of each kind in each field, and a sentence on where the faulty records are."""
    checker = Checker(spec, rules.TRAJECTORY)
    faults, warnings, unchecked = dict[Any, Violation](), dict[Any, Violation](), dict[Any, None]()
    bad, count = list[int](), 0
    for count, (record, layout) in enumerate(contents(buffer, spec), 1):
        report, history, *_ = checker.check(record, layout)
        checker.commit(history)
        for found, first in ((report.violations, faults), (report.warnings, warnings)):
            for violation in found:
                first.setdefault((violation.code, violation.path, violation.rule), violation)
        unchecked.update(dict.fromkeys(report.unchecked))
        if not report.ok:
            bad.append(count - 1)
    report = Report(tuple(faults.values()), tuple(warnings.values()), tuple(unchecked))
    if count < 2 or not bad:
        return report, ""
    return report, f"Faulty: {len(bad):,} of {count:,} stored records, the first at position {bad[0]:,}."
