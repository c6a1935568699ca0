"""`strict` and `ignore`: the user's say in how loud each finding is."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from specguard.report import CODES, Report, Violation
from specguard.report.results import INFINITY
from specguard.report.text import dotted, quote, unknown
from specguard.spec.model import OUTSIDE_RULE, RULES


class Levels(NamedTuple):
    #: Whether warnings are faults.
    strict: bool = False
    #: Each is a code or a rule's name, and after a colon perhaps a field, which stands for those inside it too.
    ignore: tuple[str, ...] = ()

    @classmethod
    def parse(cls, strict: bool = False, ignore: str | Iterable[str] | None = ()) -> Levels:
        if not isinstance(strict, bool):
            raise TypeError(f"strict is True or False, got {type(strict).__name__}")
        is_one = isinstance(ignore, str) or not isinstance(ignore, Iterable | None)
        texts: list[Any] = [ignore] if is_one else list(ignore or ())
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f'ignore takes texts such as "dtype:action", got {type(text).__name__}')
            cause, colon, field = text.partition(":")
            if cause not in (*CODES, *RULES, INFINITY) and not OUTSIDE_RULE.fullmatch(cause):
                raise ValueError(f"ignore: {unknown('code or rule', cause, (*CODES, *RULES, INFINITY))}")
            if colon and not field:
                raise ValueError(f"ignore: {quote(text)} names no field after its colon")
        return cls(strict, tuple(sorted(set(texts))))

    def ignores(self, finding: Violation) -> bool:
        fields = ["", *(f":{dotted(finding.path[: size + 1])}" for size in range(len(finding.path)))]
        causes = (finding.code, finding.rule, finding._cause)
        return any(f"{cause}{field}" in self.ignore for cause in causes for field in fields)

    def apply(self, report: Report) -> Report:
        if not ((self.ignore and report.findings) or (self.strict and report.warnings)):
            return report
        faults, warnings, notes = (
            tuple(finding for finding in level if not self.ignores(finding))
            for level in (report.violations, report.warnings, report.notes)
        )
        ignored = (
            *report.ignored,
            *filter(self.ignores, (*report.violations, *report.warnings, *report.notes)),
        )
        if self.strict:
            faults, warnings = (*faults, *warnings), ()
        return dataclasses.replace(report, violations=faults, warnings=warnings, notes=notes, ignored=ignored)
