"""Adapting and checking the records of one call. What follows from a fault is the guard's business."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from specguard.adapting import Mended, mend
from specguard.checking import Checker, Engine, Form, Layout, Order, rules
from specguard.checking.history import History
from specguard.expecting import learning
from specguard.report import OK, Path, Report, Violation
from specguard.report.results import merge
from specguard.spec import Spec


class Assessment(NamedTuple):
    #: What to write or hand on: the records, what the adapters made of them, or the rows of a `split` batch.
    records: list[Any]
    split: bool = False
    #: (path, adapter) for each change.
    changes: Sequence[tuple[Path, str]] = ()
    #: One for each record of the call.
    reports: Sequence[Report] = ()
    histories: Sequence[History] = ()


class Expectation:
    def __init__(
        self,
        spec: Spec,
        name: str,
        learned: frozenset[Path] | None,
        adapt: frozenset[str],
        values: bool,
        buffer: weakref.ref[Any] | None,
    ) -> None:
        """`name` is what messages call the spec. A learned one comes with the paths that it cannot describe.

        `buffer` is given where it may keep the very arrays that are inserted.
        """
        self.spec, self.name, self.learned, self._adapt = spec, name, learned, adapt
        ignore = learned or frozenset()
        self.inserts = Checker(spec, rules.ALL if values else (), buffer=buffer, ignore=ignore)
        self.samples = Checker(spec, ignore=ignore, autograd=False)
        #: For data that is loaded, or changed where it lies.
        self._stored = Checker(spec, rules.TRAJECTORY, ignore=ignore)
        #: What knows which arrays the buffer keeps. Copying those reads no values, so it works without the rules.
        self._reuse = self.inserts.reuse
        if "copy" in adapt and buffer and spec.rules.get(rules.ReusedArray.name, True):
            self._reuse = self._reuse or rules.ReusedArray(spec, buffer)
            self._reuse.gets_copies = True

    @property
    def copies(self) -> bool:
        """Reuse shows only after it has overwritten a stored step, so every kept array is copied beforehand."""
        return self._reuse is not None and self._reuse.gets_copies and self._reuse.kept != frozenset()

    def engine(self, layout: Layout, inserting: bool, values: bool) -> Engine:
        return (self.inserts if inserting else self.samples).plan(layout, values).engine

    def assess(
        self,
        records: Sequence[Any],
        layout: Layout,
        inserting: bool,
        values: bool,
        adapters: frozenset[str],
        streams: Sequence[int] | None,
    ) -> Assessment:
        """`adapters` are those whose changes the call can pass on. Nothing is remembered until `commit`."""
        checker = self.inserts if inserting else self.samples
        plan = checker.plan(layout, values)
        if values and len(records) > 1 and not plan.roles and plan.engine.accepts_on_device(records):
            plan = checker.plan(layout, False)
        results = [self.mend(record, plan.engine, adapters) for record in records]
        rows = [row for result in results for row in result.records]
        changes = [change for result in results for change in result.changes]
        reports, split = [result.report for result in results], any(result.split for result in results)
        if not inserting:
            return Assessment(rows, split, list(dict.fromkeys(changes)), reports)
        numbers = [(row,) if split else streams for row in range(len(rows))]
        verdicts = checker.offer(rows, plan, reports * len(rows) if split else reports, numbers)
        reports = [verdict.report for verdict in verdicts]
        reports = [merge(reports)] if split else reports
        if self._reuse is not None and self.copies:
            rows = list(map(self._reuse.copy_kept, rows))
            changes += [(f.path, "copy") for report in reports for f in report.violations if _is_reuse(f)]
            reports = list(map(_without_reuse, reports))
        histories = [verdict.history for verdict in verdicts]
        return Assessment(rows, split, list(dict.fromkeys(changes)), reports, histories)

    def commit(self, assessment: Assessment) -> None:
        """Remember an insert that has been stored."""
        self.inserts.commit(*assessment.histories)
        if assessment.histories and self._reuse is not None and self._reuse.kept is None:
            self._reuse.learn_kept(assessment.records[-1])

    def check(self, record: Any, layout: Layout, inserting: bool, values: bool) -> Report:
        """Judge one record alone, and as it is."""
        checker, layout = self._stored if inserting else self.samples, layout._replace(order=Order.NONE)
        report = self.mend(record, checker.plan(layout, values).engine, frozenset()).report
        return checker.check(record, layout, values, report).report

    def mend(self, record: Any, engine: Engine, adapters: frozenset[str]) -> Mended:
        """What the adapters make of the record. If they cannot mend all of it, that is the record itself."""
        report, adapters = engine.check(record), adapters & self._adapt
        if report is OK:
            return Mended([record], OK, [])
        if not adapters or (self.learned is not None and engine.layout.form is Form.CONVERTED):
            return Mended([record], self._soften(report, record, engine.layout), [])
        mended = mend(record, engine, adapters)
        if not mended.report.ok and len(mended.records) == 1:
            mended = mended._replace(report=self._soften(mended.report, mended.records[0], engine.layout))
        elif not mended.report.ok and (self.learned is not None or engine.layout.doubts):
            return Mended([record], self._soften(report, record, engine.layout), [])
        return mended if mended.report.ok else Mended([record], mended.report, [])

    def find_remedy(
        self, report: Report, record: Any, engine: Engine, adapters: frozenset[str]
    ) -> frozenset[str]:
        """Those of the `adapters`, beyond the ones that are on, that would mend the whole record."""
        found_by_rules = [fault for fault in report.violations if fault.rule]
        if report.ok or not adapters or not all(map(_is_reuse, found_by_rules)):
            return frozenset()
        mended = mend(record, engine, adapters)
        used = {adapter for _, adapter in mended.changes} | ({"copy"} if found_by_rules else set())
        return frozenset(used) - self._adapt if mended.report.ok else frozenset()

    def _soften(self, report: Report, record: Any, layout: Layout) -> Report:
        """The report with warnings in place of the faults that the spec may be wrong about."""
        if (doubts := layout.doubts) is not None and not report.ok:
            report = learning.demote(report, lambda fault: doubts(fault, record))
        return (
            report
            if self.learned is None or report.ok
            else learning.soften(report, record, self.spec, layout)
        )


def _is_reuse(fault: Violation) -> bool:
    return fault.rule == rules.ReusedArray.name


def _without_reuse(report: Report) -> Report:
    faults = tuple(fault for fault in report.violations if not _is_reuse(fault))
    return report if faults == report.violations else dataclasses.replace(report, violations=faults)
