"""Adapting and checking the records of one call. What follows from a fault is the guard's business."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from specguard.adapting import Mended, mend
from specguard.arrays.devices import Later
from specguard.checking import Checker, Engine, Form, Layout, Levels, Order, Pace, rules
from specguard.checking.history import History
from specguard.checking.plan import Plan
from specguard.checking.values import LateFault
from specguard.expecting import differences, learning
from specguard.expecting.conversions import Conversions
from specguard.expecting.unlisted import UnlistedNan, find_nan, is_info
from specguard.report import OK, Path, Report, Violation
from specguard.report.results import Coverage, merge
from specguard.report.text import dotted
from specguard.spec import Spec
from specguard.spec.field import walk

#: How often a learned spec may grow. Data that never settles is then judged against the spec as it stands.
_MOST_WIDENINGS = 50


class Options(NamedTuple):
    adapt: frozenset[str]
    values: bool
    levels: Levels
    deferred: bool = False


class Assessment(NamedTuple):
    #: What to write or hand on: the records, what the adapters made of them, or the rows of a `split` batch.
    records: list[Any]
    split: bool = False
    #: (path, adapter) for each change.
    changes: Sequence[tuple[Path, str]] = ()
    #: One for each record of the call.
    reports: Sequence[Report] = ()
    histories: Sequence[History] = ()
    #: The verdicts that a deferred check has left on an accelerator.
    later: Sequence[Later[Report]] = ()


class Expectation:
    def __init__(
        self,
        spec: Spec,
        name: str,
        learned: frozenset[Path] | None,
        options: Options,
        buffer: weakref.ref[Any] | None,
        widenings: int = 0,
        autograd: bool = True,
    ) -> None:
        """`name` is what messages call the spec. A learned one comes with the paths that it cannot describe.

        `buffer` is given where it may keep the very arrays that are inserted.
        """
        self.spec, self.name, self.learned = spec, name, learned
        self._options, self._buffer, self._widenings, self._autograd = options, buffer, widenings, autograd
        adapt, values, ignore = options.adapt, options.values, learned or frozenset()
        more = [UnlistedNan(spec, learned)] if learned is not None and values else []
        # A learned spec has its own way with lists, and `cast` makes arrays of them.
        lists = learned is None and "cast" not in adapt
        self.inserts = Checker(
            spec,
            rules.ALL if values else (),
            buffer=buffer,
            ignore=ignore,
            autograd=autograd,
            lists=lists,
            more_rules=more,
            pace=Pace.LIVE,
            deferred=options.deferred,
        )
        self.samples = Checker(spec, ignore=ignore, autograd=False, lists=lists)
        self._conversions = Conversions(values)
        #: For data that is loaded, or changed where it lies.
        self._stored = Checker(spec, rules.TRAJECTORY, ignore=ignore, lists=lists, more_rules=more)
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

    def plan_that_accepts(self, samples: Sequence[Any], layout: Layout) -> Plan | None:
        """If there is one, the samples need no full check."""
        for plan in (self.samples.plan(layout, self._options.values), *self._conversions.plans(layout)):
            if all(map(plan.engine.accepts, samples)):
                return plan
        return None

    def coverage(self, layout: Layout) -> Coverage:
        coverage = self.inserts.coverage(layout, self._options.values)
        if self.learned is None:
            return coverage
        infos = [path for path, _ in walk(self.spec.root) if is_info(path)]
        unchecked = {
            dotted(path): "an env's own diagnostics" if is_info(path) else "only searched for NaN"
            for path in (*infos, *sorted(self.learned, key=str))
        }
        return dataclasses.replace(
            coverage, unchecked=unchecked if self._options.values else coverage.unchecked
        )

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
        results = [self.mend(record, plan.engine, adapters, inserting) for record in records]
        rows = [row for result in results for row in result.records]
        changes = [change for result in results for change in result.changes]
        reports, split = [result.report for result in results], any(result.split for result in results)
        if not inserting:
            # The engine gives the object `OK`. An empty report that is another object had differences, all excused.
            is_excused = len(reports) == 1 and reports[0] is not OK and reports[0] == Report()
            may_convert = self.learned is not None and layout.form is Form.CONVERTED and not layout.partial
            if is_excused and may_convert:
                self._conversions.learn(records[0], layout)
            return Assessment(rows, split, list(dict.fromkeys(changes)), reports)
        numbers = [(row,) if split else streams for row in range(len(rows))]
        verdicts = checker.offer(rows, plan, reports * len(rows) if split else reports, numbers)
        reports = [verdict.report for verdict in verdicts]
        reports = [merge(reports)] if split else reports
        if self._reuse is not None and self.copies:
            rows = list(map(self._reuse.copy_kept, rows))
            changes += [(f.path, "copy") for report in reports for f in report.violations if _is_reuse(f)]
            reports = list(map(_without_reuse, reports))
        reports = list(map(self._options.levels.apply, reports))
        histories = [verdict.history for verdict in verdicts]
        later = [each.then(self._options.levels.apply) for verdict in verdicts for each in verdict.later]
        if self._options.deferred and values:
            weigh = functools.partial(self._weigh_late, layout)
            later[:0] = [each.then(weigh) for row in rows for each in plan.engine.check_later(row)]
        return Assessment(rows, split, list(dict.fromkeys(changes)), reports, histories, later)

    def _weigh_late(self, layout: Layout, fault: LateFault | None) -> Report:
        if fault is None:
            return OK
        record: Any = fault.step
        for key in reversed(fault.violation.path):
            record = [None] * key + [record] if isinstance(key, int) else {key: record}
        engine = self.engine(layout._replace(review=None), True, True)
        return self._weigh(Report((fault.violation,)), record, engine)

    def commit(self, assessment: Assessment, layout: Layout) -> Expectation:
        """Remember an insert that has been stored. Returns what to expect from now on."""
        self.inserts.commit(*assessment.histories)
        if assessment.histories and self._reuse is not None and self._reuse.kept is None:
            self._reuse.learn_kept(assessment.records[-1])
        if self.learned is None or not assessment.histories or self._widenings >= _MOST_WIDENINGS:
            return self
        spec, opaque, autograd = self.spec, self.learned, self._autograd
        for record, report in zip(assessment.records, assessment.reports, strict=False):
            codes = {finding.code for finding in (*report.warnings, *report.notes)} if report.ok else set()
            autograd = autograd and "autograd" not in codes
            if not (codes.isdisjoint(differences.OF_FORM) or layout.partial):
                with contextlib.suppress(ValueError):
                    spec, opaque = learning.widen(spec, opaque, record, layout)
        if (spec, opaque, autograd) == (self.spec, self.learned, self._autograd):
            return self
        return Expectation(
            spec, self.name, opaque, self._options, self._buffer, self._widenings + 1, autograd
        )

    def check(self, record: Any, layout: Layout, inserting: bool, values: bool) -> Report:
        """Judge one record alone, and as it is."""
        checker, layout = self._stored if inserting else self.samples, layout._replace(order=Order.NONE)
        report = self.mend(record, checker.plan(layout, values).engine, frozenset(), inserting).report
        return self._options.levels.apply(checker.check(record, layout, values, report).report)

    def mend(self, record: Any, engine: Engine, adapters: frozenset[str], inserting: bool) -> Mended:
        """What the adapters make of the record. If they cannot mend all of it, that is the record itself."""
        report, layout = engine.check(record), engine.layout
        if report is OK and layout.review is None:
            return Mended([record], OK, [])
        adapters = self._harmless(adapters & self._options.adapt, report, layout)
        if report is OK or not adapters or (self.learned is not None and layout.form is Form.CONVERTED):
            return Mended([record], self._weigh(report, record, engine), [])
        mended = mend(record, engine, adapters, stored=not inserting)
        if len(mended.records) == 1:
            mended = mended._replace(report=self._weigh(mended.report, mended.records[0], engine))
        elif not mended.report.ok and (self.learned is not None or layout.doubts):
            return Mended([record], self._weigh(report, record, engine), [])
        else:
            mended = mended._replace(report=self._options.levels.apply(mended.report))
        return mended if mended.report.ok else Mended([record], mended.report, [])

    def find_remedy(
        self, report: Report, record: Any, engine: Engine, adapters: frozenset[str], inserting: bool
    ) -> frozenset[str]:
        """Those of the `adapters`, beyond the ones that are on, that would make the stored record right."""
        of_rules, shared = (
            [fault for fault in report.violations if fault.rule],
            rules.SharedMemory(self.spec, None),
        )
        # Copying an array that is both the observation and its successor would only hide that.
        if (
            report.ok
            or not adapters
            or not all(_is_reuse(f) and not shared.is_shared(record, f.path) for f in of_rules)
        ):
            return frozenset()
        if any(fault.code == "non_finite" for fault in report.violations):
            adapters -= {"drop_extra"}  # it would take the NaN away, and the field with it
        mended = mend(
            record,
            engine,
            self._harmless(adapters, report, engine.layout, offering=True),
            stored=not inserting,
        )
        used = {adapter for _, adapter in mended.changes} | ({"copy"} if of_rules else set())
        right = mended.report.ok and self._weigh(mended.report, mended.records[0], engine).ok
        return frozenset(used) - self._options.adapt if right else frozenset()

    def _harmless(
        self, adapters: frozenset[str], report: Report, layout: Layout, offering: bool = False
    ) -> frozenset[str]:
        """The adapters less `detach`, where that could end all learning and the user has not asked for it by a spec."""
        graphs = [fault.path for fault in report.violations if fault.code == "autograd"]
        if self.learned is not None:
            needed = any(differences.may_need_its_graph(path, layout) for path in graphs)
        else:
            needed = offering and any(map(differences.is_log_probability, graphs))
        return adapters - {"detach"} if needed else adapters

    def _weigh(self, report: Report, record: Any, engine: Engine) -> Report:
        """The engine's report, with each finding as loud as the evidence allows."""
        layout = engine.layout
        if (doubts := layout.doubts) is not None and not report.ok:
            report = differences.relevel(
                report, lambda fault: "warning" if doubts(fault, record) else "fault"
            )
        if layout.review is not None:
            report = layout.review(report, record)
        if self.learned is not None and not report.ok:
            report = differences.weigh(report, record, self.spec, layout)
            if layout.form is Form.CONVERTED and engine.values:
                report = merge([report, find_nan(record, engine.spec._sized)])
        return self._options.levels.apply(report)


def _is_reuse(fault: Violation) -> bool:
    return fault.rule == rules.ReusedArray.name


def _without_reuse(report: Report) -> Report:
    faults = tuple(fault for fault in report.violations if not _is_reuse(fault))
    return report if faults == report.violations else dataclasses.replace(report, violations=faults)
