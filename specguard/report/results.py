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
    """One finding about one field. A `Report` lists it as a fault, a warning or a note.

    `expected`, `actual`, `hint` and `problem` are for people, and their wording may change. Let programs read
    `code`, `rule` and `path`.

    Attributes:
        code: The kind of finding, such as `"shape"`, `"dtype"`, `"non_finite"` or `"trajectory"`.
        path: The field, as a tuple of keys and positions. It is empty for the record as a whole.
        expected: What should have been there.
        actual: What was there.
        hint: The likely cause and its fix, or empty text.
        index: The position of the first bad element in the array, or None.
        problem: The cause in a few words that follow "the field has". Findings that share it are shown together.
        rule: The name of the rule that found it, or None.

    Example:
        >>> spec = specguard.Spec({"obs": "float64[3]"})
        >>> (fault,) = specguard.check({"obs": np.array([0, np.nan, 0])}, spec).violations
        >>> fault.code, fault.path, fault.index
        ('non_finite', ('obs',), (1,))
        >>> print(fault)
        obs: expected finite values, got nan at index [1] [non_finite]
    """

    code: str
    path: Path
    expected: str
    actual: str
    hint: str = ""
    index: tuple[int, ...] | None = None
    problem: str = field(default="a fault", compare=False)
    rule: str | None = field(default=None, compare=False)
    #: Where `actual` also counts the bad values in the record, the first of them alone.
    _first_value: str | None = field(default=None, compare=False, repr=False)
    #: Whether it would be a fault under any spec, though its code does not say so.
    _is_certain: bool = field(default=False, compare=False, repr=False)
    #: A word for `ignore` that silences less than the code does.
    _cause: str | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Give the finding in a form that is ready for JSON.

        Returns:
            A dict with `code`, `path`, `expected`, `actual`, `hint`, `index` and `rule`.

        Example:
            >>> report = specguard.check({"obs": np.zeros(3)}, specguard.Spec({"obs": "float32[3]"}))
            >>> report.violations[0].to_dict()
            {'code': 'dtype', 'path': ['obs'], 'expected': 'float32', 'actual': 'float64', ...}
        """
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
    """Everything that a check found, and what it could not check.

    A report is true if there is no fault. `str()` gives the message for people.

    Attributes:
        violations: The faults, each a `Violation`.
        warnings: Findings that look like a known mistake, on evidence too weak to fail the data.
        unchecked: A `(path, reason)` pair for each field whose values could not be read.
        notes: Findings that are true, and usually harmless.
        ignored: Findings of any level that `ignore` has silenced.
        coverage: What was looked at, or None. Its `fields` and `rules` name what was checked and what ran. Its
            `unchecked` and `idle` map the other fields and rules to the reason why not.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[4]", "reward": "float32"})
        >>> report = specguard.check({"obs": np.zeros(4)}, spec)
        >>> report.ok
        False
        >>> sorted((fault.code, fault.path) for fault in report.violations)
        [('dtype', ('obs',)), ('missing_field', ('reward',))]
    """

    violations: tuple[Violation, ...] = ()
    warnings: tuple[Violation, ...] = ()
    unchecked: tuple[tuple[Path, str], ...] = ()
    _fields: int = field(default=0, compare=False, repr=False)
    notes: tuple[Violation, ...] = ()
    ignored: tuple[Violation, ...] = ()
    coverage: Coverage | None = field(default=None, compare=False, repr=False)

    @property
    def findings(self) -> tuple[Violation, ...]:
        """The faults, warnings, notes and ignored findings together, in that order."""
        return (*self.violations, *self.warnings, *self.notes, *self.ignored)

    @property
    def ok(self) -> bool:
        """Whether there is no fault. Warnings and notes do not count."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Give the report in a form that is ready for JSON.

        Returns:
            A dict with `ok`, `violations`, `warnings`, `unchecked` and `notes`.

        Example:
            >>> specguard.check({"reward": 1.0}, specguard.Spec({"reward": "float32"})).to_dict()
            {'ok': True, 'violations': [], 'warnings': [], 'unchecked': [], 'notes': []}
        """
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
        blocks += [f"Not checked ({reason}): {names}" for reason, names in unchecked_by_reason(self).items()]
        return "\n\n".join(blocks)


OK = Report()


def unchecked_by_reason(report: Report) -> dict[str, str]:
    """For each reason why values could not be read, the names of those fields as a message lists them."""
    return {
        reason: listing(dotted(path) for path, why in report.unchecked if why == reason)
        for reason in dict.fromkeys(reason for _, reason in report.unchecked)
    }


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
