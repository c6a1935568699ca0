"""What a check found."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from specguard.report.text import Path, brackets, dotted, listing, plural

CODES = (
    "batch_axis",
    "shape",
    "dtype",
    "missing_field",
    "unexpected_field",
    "structure",
    "non_finite",
    "bounds",
    "device",
    "autograd",
    "aliasing",
    "trajectory",
)
#: Silences the warning on infinity that a guard with no spec gives, and leaves NaN a fault.
INFINITY = "infinity"
#: The outcomes of a guarded call that are counted.
CALLS = (
    "insert",
    "sample",
    "rejected insert",
    "rejected sample",
    "warned",
    "adapted",
    "unchecked",
    "ignored",
)
_ROWS_SHOWN = 4


@dataclass(frozen=True)
class Violation:
    """One fault of one field."""

    code: str
    path: Path
    expected: str
    actual: str
    hint: str = ""
    index: tuple[int, ...] | None = None
    #: The cause in a few words, to follow "the field has". Faults that share it are shown together.
    problem: str = field(default="a fault", compare=False)
    #: The name of the trajectory or aliasing rule that found it, if one did.
    rule: str | None = field(default=None, compare=False)
    #: Where `actual` also counts the bad values in the record, the first of them alone.
    _first_value: str | None = field(default=None, compare=False, repr=False)
    #: Whether it would be a fault under any spec, though its code does not say so.
    _is_certain: bool = field(default=False, compare=False, repr=False)
    #: A word for `ignore` that silences less than the code does.
    _cause: str | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "path": list(self.path),
            "expected": self.expected,
            "actual": self.actual,
            "hint": self.hint,
            "index": None if self.index is None else list(self.index),
            "rule": self.rule,
        }

    def __str__(self) -> str:
        return f"{dotted(self.path)}: expected {self.expected}, got {_got(self)} [{self.code}]"


@dataclass(frozen=True)
class Coverage:
    """What a verdict rests on."""

    #: The dotted names of the fields that were checked, and of those that were not, each with the reason.
    fields: tuple[str, ...] = ()
    unchecked: dict[str, str] = field(default_factory=dict)
    #: The rules that ran, and those that did not, each with the reason.
    rules: tuple[str, ...] = ()
    idle: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {
            "fields": list(self.fields),
            "unchecked": self.unchecked,
            "rules": list(self.rules),
            "idle": self.idle,
        }

    def lines(self) -> Iterator[str]:
        rules = f"; the rules {listing(self.rules, 20)}" if self.rules else ""
        yield f"Checked: {listing(self.fields) or 'no field'}{rules}"
        for heading, reasons in (("Not checked", self.unchecked), ("Idle", self.idle)):
            for reason in dict.fromkeys(reasons.values()):
                yield f"{heading}: {listing(what for what, why in reasons.items() if why == reason)} ({reason})"


@dataclass(frozen=True)
class Report:
    """Every fault of a record, what only looks like one, and what could not be checked."""

    violations: tuple[Violation, ...] = ()
    #: Findings whose evidence is too weak to fail the record.
    warnings: tuple[Violation, ...] = ()
    #: A (path, reason) pair for each field whose values could not be read.
    unchecked: tuple[tuple[Path, str], ...] = ()
    _fields: int = field(default=0, compare=False, repr=False)
    #: Findings that are true, and usually harmless.
    notes: tuple[Violation, ...] = ()
    #: Findings of any level that `ignore` has silenced.
    ignored: tuple[Violation, ...] = ()
    coverage: Coverage | None = field(default=None, compare=False, repr=False)

    @property
    def findings(self) -> tuple[Violation, ...]:
        return (*self.violations, *self.warnings, *self.notes, *self.ignored)

    @property
    def ok(self) -> bool:
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "violations": [violation.to_dict() for violation in self.violations],
            "warnings": [warning.to_dict() for warning in self.warnings],
            "unchecked": [{"path": list(path), "reason": reason} for path, reason in self.unchecked],
            "notes": [note.to_dict() for note in self.notes],
        }

    def __str__(self) -> str:
        blocks = list(_causes(self.violations, self._fields))
        if not blocks and self.warnings:
            blocks = ["The data may have a fault."]
        elif not blocks:
            partly = self.unchecked or self.ignored
            blocks = ["No fault in what could be checked." if partly else "The data matches the spec."]
        blocks += [f"Warning: {block}" for block in _causes(self.warnings, 0)]
        blocks += [how_to_ignore(self.warnings)] if self.warnings else []
        blocks += [f"Note: {note}" for note in self.notes]
        blocks += [f"Ignored: {plural(len(self.ignored), 'finding')}"] if self.ignored else []
        for reason in dict.fromkeys(reason for _, reason in self.unchecked):
            names = listing(dotted(path) for path, why in self.unchecked if why == reason)
            blocks.append(f"Not checked ({reason}): {names}")
        return "\n\n".join(blocks)


OK = Report()


def how_to_ignore(findings: Iterable[Violation], flag: str = "") -> str:
    """The sentence that names each finding's `ignore` text: as an argument, or after a command's `flag`."""
    texts = list(
        dict.fromkeys(
            (f._cause or f.rule or f.code) + (f":{dotted(f.path)}" if f.path else "") for f in findings
        )
    )
    if len(texts) > _ROWS_SHOWN:
        texts = list(dict.fromkeys(text.partition(":")[0] for text in texts))
    option = (
        " ".join(f"{flag} {shlex.quote(text)}" for text in texts)
        if flag
        else f"ignore={json.dumps(texts, ensure_ascii=False)}"
    )
    return f"To silence this, pass {option}"


def merge(reports: Sequence[Report]) -> Report:
    """One report with each finding of the `reports`, once."""
    if all(report is OK for report in reports):
        return OK
    return Report(
        tuple(dict.fromkeys(fault for report in reports for fault in report.violations)),
        tuple(dict.fromkeys(fault for report in reports for fault in report.warnings)),
        tuple(dict.fromkeys(entry for report in reports for entry in report.unchecked)),
        reports[0]._fields,
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        tuple(dict.fromkeys(finding for report in reports for finding in report.ignored)),
    )


def _got(violation: Violation) -> str:
    return violation.actual + (f" at index {brackets(violation.index)}" if violation.index else "")


def _causes(violations: Iterable[Violation], fields: int) -> Iterator[str]:
    """One block of text per cause, however many fields show it."""
    groups: dict[tuple[str, str, str], list[Violation]] = {}
    for violation in violations:
        groups.setdefault((violation.code, violation.problem, violation.hint), []).append(violation)
    for (code, problem, hint), group in groups.items():
        if len(group) == 1:
            subject = "1 field has" if group[0].path else "The record has"
        else:
            subject = f"{len(group):,} fields have"
            if len(group) == fields:
                subject = "Both fields have" if fields == 2 else f"All {subject}"
        shown = group if len(group) <= _ROWS_SHOWN + 1 else group[:_ROWS_SHOWN]
        names = [dotted(violation.path) for violation in shown]
        name_width = max(map(len, names))
        expected_width = max(len(violation.expected) for violation in shown)
        lines = [f"{subject} {problem} [{code}]"]
        for name, violation in zip(names, shown, strict=True):
            expected = violation.expected.ljust(expected_width)
            lines.append(f"  {name.ljust(name_width)}   expected {expected}   got {_got(violation)}")
        if len(shown) < len(group):
            lines.append(f"  ... and {len(group) - len(shown):,} more")
        yield "\n".join(lines + hint.splitlines())
