"""The spec that a guard holds data to, with its checkers."""

from __future__ import annotations

import weakref
from typing import Any

from specguard.adapting import Mended, mend
from specguard.checking import Checker, Engine, Form, rules
from specguard.guarding import learning
from specguard.guarding.settings import Settings
from specguard.report import OK, Path, Report
from specguard.spec import Spec


class Expectation:
    def __init__(
        self,
        spec: Spec,
        name: str,
        learned: frozenset[Path] | None,
        settings: Settings,
        buffer: weakref.ref[Any] | None,
    ) -> None:
        """`name` is what messages call the spec. A learned one comes with the paths that it cannot describe."""
        self.spec, self.name, self.learned = spec, name, learned
        ignore = learned or frozenset()
        self.inserts = Checker(spec, rules.ALL if settings.values else (), buffer=buffer, ignore=ignore)
        self.samples = Checker(spec, ignore=ignore, autograd=False)
        #: For data that is loaded, or changed where it lies.
        self.stored = Checker(spec, rules.TRAJECTORY, ignore=ignore)
        #: What knows which arrays the buffer keeps. Copying those reads no values, so it works without the rules.
        self.reuse = self.inserts.reuse
        if "copy" in settings.adapt and buffer and spec.rules.get(rules.ReusedArray.name, True):
            self.reuse = self.reuse or rules.ReusedArray(spec, buffer)
            self.reuse.gets_copies = True

    @property
    def copies(self) -> bool:
        """Reuse shows only after it has overwritten a stored step, so every kept array is copied beforehand."""
        return self.reuse is not None and self.reuse.gets_copies and self.reuse.kept != frozenset()

    def mend(self, record: Any, engine: Engine, adapters: frozenset[str]) -> Mended:
        """What the adapters make of the record. If they cannot mend all of it, that is the record itself."""
        report = engine.check(record)
        if report is OK:
            return Mended([record], OK, [])
        if not adapters or (self.learned is not None and engine.layout.form is Form.CONVERTED):
            return Mended([record], self._soften(report, record, engine), [])
        mended = mend(record, engine, adapters)
        if not mended.report.ok and len(mended.records) == 1:
            mended = mended._replace(report=self._soften(mended.report, mended.records[0], engine))
        elif not mended.report.ok and (self.learned is not None or engine.layout.doubts):
            return Mended([record], self._soften(report, record, engine), [])
        return mended if mended.report.ok else Mended([record], mended.report, [])

    def _soften(self, report: Report, record: Any, engine: Engine) -> Report:
        """The report with warnings in place of the faults that the spec may be wrong about."""
        if (doubts := engine.layout.doubts) is not None and not report.ok:
            report = learning.demote(report, lambda fault: doubts(fault, record))
        if self.learned is None or report.ok:
            return report
        return learning.soften(report, record, self.spec, engine.layout)
