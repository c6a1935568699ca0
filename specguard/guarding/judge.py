"""One spec, applied to the records of one buffer: check, adapt, and weigh against earlier inserts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from specguard.adapting import ADAPTERS, Mended, mend
from specguard.checking import Engine
from specguard.guarding import learning
from specguard.guarding.history import History
from specguard.guarding.policy import Case
from specguard.guarding.port import Port
from specguard.report import OK, Path, Report
from specguard.spec import Spec

MOST_PORTS = 64


class Judge:
    """It finds what is wrong and what can be mended. What follows from that is the policy's business."""

    def __init__(
        self, spec: Spec, learned: frozenset[Path] | None, adapt: frozenset[str], history: History
    ) -> None:
        self._spec, self._learned, self._adapt, self.history = spec, learned, adapt, history
        self._engines: dict[tuple[Port, str, bool], Engine] = {}

    def engine(self, port: Port, direction: str, values: bool) -> Engine:
        engine = self._engines.get((port, direction, values))
        if engine is None:
            if len(self._engines) >= MOST_PORTS:
                self._engines = {}
            context = port.context(direction == "insert", self._learned or frozenset())
            engine = self._engines[port, direction, values] = Engine(port.seen(self._spec), context, values)
        return engine

    def mended(self, record: Any, port: Port, engine: Engine) -> Mended:
        report = engine.check(record)
        if report is OK:
            return Mended([record], OK, [])
        guessed = self._learned is not None
        if self._adapt and not port.fixed and not (guessed and port.converts):
            mended = mend(record, engine, self._adapt, port.splits)
            if mended.report.ok or not (guessed or port.doubts):
                return mended
            if len(mended.records) == 1:
                return mended._replace(report=self.softened(mended.report, mended.records[0], port))
        return Mended([record], self.softened(report, record, port), [])

    def softened(self, report: Report, record: Any, port: Port) -> Report:
        """The report with warnings in place of the faults that the spec may be wrong about."""
        if (doubts := port.doubts) is not None and not report.ok:
            report = learning.demoted(report, lambda fault: doubts(fault, record))
        if self._learned is None or report.ok:
            return report
        return learning.softened(report, record, self._spec, port)

    def with_history(self, mended: Mended, port: Port, streams: Sequence[int] | None, values: bool) -> Mended:
        history, (records, report, changes, split) = self.history, mended
        if not values or port.alone:
            history.forget()
        for row, record in enumerate(records):
            report = history.aliasing(report, record)
            if values and self._spec.roles and not port.partial:
                report = history.trajectory(
                    report, record, port.leading, port.ordered, [row] if split else streams
                )
            if history.watches_reuse and "copy" in self._adapt:
                records[row], copies = history.copied(record)
                changes += [copy for copy in copies if copy not in changes]
            elif history.watches_reuse:
                report = history.reused(report, record)
        return mended if report is mended.report else mended._replace(report=report)

    def case(self, direction: str, record: Any, port: Port, engine: Engine, report: Report) -> Case:
        def remedy() -> frozenset[str]:
            hopeless = any(f.code == "trajectory" or f.problem == "shared memory" for f in report.violations)
            if report.ok or hopeless or port.fixed:
                return frozenset()
            mended = mend(record, engine, ADAPTERS, port.splits)
            adapters = {adapter for _, adapter in mended.changes}
            adapters |= {"copy" for fault in report.violations if fault.code == "aliasing"}
            return frozenset(adapters) - self._adapt if mended.report.ok else frozenset()

        return Case(direction, record, engine.context, report, remedy)
