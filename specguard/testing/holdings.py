"""One report on everything that a buffer holds."""

from __future__ import annotations

from typing import Any

from specguard.checking import Context, Engine
from specguard.guarding import contents
from specguard.report import Report, Violation
from specguard.spec import Spec
from specguard.trajectory import Evidence, Tracker
from specguard.trajectory.tracker import with_findings

__tracebackhide__ = __unittest = True


def inspect_buffer(buffer: Any, spec: Spec) -> tuple[Report, str]:
    """The first fault of each kind in each field, and a sentence on where the faulty records are."""
    engines: dict[tuple[Spec, Context], Engine] = {}
    faults, warnings, unchecked = dict[Any, Violation](), dict[Any, Violation](), dict[Any, None]()
    bad, count = list[int](), 0
    for count, (record, as_stored, context) in enumerate(contents(buffer, spec), 1):
        if (as_stored, context) not in engines:
            engines[as_stored, context] = Engine(as_stored, context)
        report = engines[as_stored, context].check(record)
        if as_stored.roles:
            tracker = Tracker(as_stored, Evidence.STORED if "time" in context.leading else Evidence.NONE)
            report = with_findings(report, tracker, record, context.leading)
        for found, first in ((report.violations, faults), (report.warnings, warnings)):
            for violation in found:
                first.setdefault((violation.code, violation.path), violation)
        unchecked.update(dict.fromkeys(report.unchecked))
        if not report.ok:
            bad.append(count - 1)
    report = Report(tuple(faults.values()), tuple(warnings.values()), tuple(unchecked))
    if count < 2 or not bad:
        return report, ""
    return report, f"Faulty: {len(bad):,} of {count:,} stored records, the first at position {bad[0]:,}."
