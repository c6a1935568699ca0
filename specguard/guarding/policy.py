"""What a guard does and says about a fault: raise, warn or drop; quarantine; advice on adapters."""

from __future__ import annotations

import dataclasses
import logging
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from specguard.adapting import DEFAULT
from specguard.checking import Context
from specguard.guarding.counters import Counters
from specguard.guarding.settings import Settings
from specguard.report import Path, Report, ValidationError, Violation, warn
from specguard.report.errors import compose
from specguard.report.text import dotted, escape, listing

_LOG = logging.getLogger("specguard")
_GUESSED = (
    "The spec was learned from the first insert, which may be the wrong one. Pass a spec {} to be sure."
)
_UNDER_ANY_SPEC = ("non_finite", "autograd", "device", "aliasing")
_OUTCOMES = {
    ("insert", "raise"): "Nothing was written.",
    ("insert", "drop"): "The insert was dropped. This fault will not be reported again.",
    ("insert", "warn"): "It was written anyway. This fault will not be reported again.",
    ("sample", "raise"): "",
    ("sample", "warn"): "It was handed on anyway. This fault will not be reported again.",
}
#: The guards that no call of `guard` made, by their counters, each with the option that gives it a spec.
AUTOMATIC: weakref.WeakKeyDictionary[Counters, str] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Case:
    """One call that did not simply pass."""

    direction: str
    record: Any
    context: Context
    report: Report
    #: The adapters, beyond those in use, that would mend the whole record. Called only for a message.
    remedy: Callable[[], frozenset[str]] = frozenset


class Policy:
    def __init__(self, settings: Settings, counters: Counters, subject: str) -> None:
        self._settings, self._counters = settings, counters
        #: What messages call the buffer and the spec, and whether the spec was learned from the first insert.
        self.subject, self.spec_name, self.guessed = subject, "the spec", False
        #: An integration's own line of advice on a fault, given the direction and the report.
        self.explain: Callable[[str, Report], str] = lambda direction, report: ""

    def passes(self, case: Case) -> bool:
        """Whether the call goes on. Raises `ValidationError` if that is the policy."""
        report, counters = case.report, self._counters
        action = self._settings.on_violation
        if report.ok or (action == "drop" and case.direction == "sample"):  # the caller needs some sample
            action = "warn"
        preposition = "into" if case.direction == "insert" else "from"
        call = f"{case.direction} {counters.number(case.direction):,}"
        verb = "may not match" if report.ok else "does not match"
        finding = "has a fault" if self._needs_no_spec(report) else f"{verb} {self.spec_name}"
        title = f"{call} {preposition} {self.subject} {finding}"
        found = (*report.violations, *report.warnings)
        if found:
            counters.faults(found)
            counters.count("warned" if action == "warn" else f"rejected {case.direction}")
            saved = "" if report.ok else self._quarantine(case, title)
            if action == "raise":
                raise ValidationError(report, title, self._outcome(case, action, saved))
            if [fault for fault in found if counters.first_time(_identity(case, fault))]:
                shown = Report(found, (), report.unchecked, report._fields)
                warn(compose(shown, title, self._outcome(case, action, saved)))
        if report.unchecked and action == "warn":
            self._unchecked(report)
        return not found or action == "warn"

    def adapted(self, changes: list[tuple[Path, str]]) -> None:
        self._counters.adaptations(changes)
        for path, adapter in changes:
            if self._counters.first_time(("adapted", path, adapter)):
                _LOG.warning(
                    "specguard: the '%s' adapter changed %s for %s; specguard.stats counts further cases",
                    *(adapter, dotted(path) if path else "a batch", self.subject),
                )

    def _unchecked(self, report: Report) -> None:
        self._counters.count("unchecked")
        for reason in {reason for _, reason in report.unchecked}:
            if self._counters.first_time(("unchecked", reason)):
                names = listing(dotted(path) for path, why in report.unchecked if why == reason)
                _LOG.warning("specguard: not checked for %s (%s): %s", self.subject, reason, names)

    @property
    def _automatic(self) -> bool:
        return self._counters in AUTOMATIC

    def _needs_no_spec(self, report: Report) -> bool:
        """Whether the spec is a guess, and the faults would be faults under any spec."""
        return (
            self.guessed
            and not report.ok
            and all(fault.code in _UNDER_ANY_SPEC for fault in report.violations)
        )

    def _outcome(self, case: Case, action: str, saved: str) -> str:
        how = f"with {AUTOMATIC[self._counters]}" if self._automatic else "to guard()"
        note = _GUESSED.format(how) if self.guessed and not self._needs_no_spec(case.report) else ""
        own = self.explain(case.direction, case.report)
        lines = (self._advice(case.remedy()), own, note, _OUTCOMES[case.direction, action], saved)
        return "\n".join(filter(None, lines))

    def _advice(self, adapters: Iterable[str]) -> str:
        names = sorted(adapters)
        if not names:
            return ""
        wanted = self._settings.adapt.union(names)
        option = "True" if wanted <= DEFAULT else str(sorted(wanted))
        which = " and ".join(f"'{name}'" for name in names)
        how = (
            f"guard it in code with adapt={option}" if self._automatic else f"pass adapt={option} to guard()"
        )
        return f"Or {how}: the {which} adapter{'s' if names[1:] else ''} would mend this."

    def _quarantine(self, case: Case, title: str) -> str:
        folder = self._settings.quarantine
        if folder is None:
            return ""
        from specguard.guarding import quarantine  # its imports are slow, and most guards never need it

        if not any(
            self._counters.first_time(("quarantined", slot)) for slot in range(quarantine.MOST_RECORDS)
        ):
            return ""
        try:
            path = quarantine.save(folder, case.record, case.context, case.report, title)
        except Exception as error:  # a full disk must not hide the fault
            return f"The record could not be saved to {escape(folder)}: {escape(error)}"
        return f"The record is saved in {escape(path)}"


def _identity(case: Case, fault: Violation) -> Any:
    """What makes two faults the same one. Values and sizes vary from call to call."""
    return case.direction, fault.code, fault.path, fault.problem if fault.code == "trajectory" else ""
