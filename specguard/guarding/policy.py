"""What a guard does and says about a fault: raise, warn or drop; quarantine; advice on adapters."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from specguard.adapting import DEFAULT
from specguard.checking import Layout
from specguard.expecting import Expectation
from specguard.guarding.counters import Counters
from specguard.guarding.settings import Settings
from specguard.report import Path, Report, ValidationError, warn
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


class Policy:
    def __init__(self, settings: Settings, counters: Counters, subject: str) -> None:
        self._settings, self._counters = settings, counters
        #: What messages call the buffer.
        self.subject = subject
        #: An interceptor's own line of advice on a fault, given the direction and the report.
        self.explain: Callable[[str, Report], str] = lambda direction, report: ""

    def apply(
        self,
        report: Report,
        record: Any,
        layout: Layout,
        direction: str,
        expectation: Expectation | None,
        find_remedy: Callable[[], frozenset[str]] = frozenset,
    ) -> bool:
        """Whether the call goes on. Raises `ValidationError` if that is the policy.

        `find_remedy` gives the adapters, beyond those in use, that would mend the whole record.
        """
        counters, action = self._counters, self._settings.on_violation
        if report.ok or (action == "drop" and direction == "sample"):  # the caller needs some sample
            action = "warn"
        if found := (*report.violations, *report.warnings):
            guessed = expectation is not None and expectation.learned is not None
            certain = guessed and not report.ok and all(f.code in _UNDER_ANY_SPEC for f in report.violations)
            verb = "may not match" if report.ok else "does not match"
            finding = (
                "has a fault" if certain else f"{verb} {expectation.name if expectation else 'the spec'}"
            )
            preposition = "into" if direction == "insert" else "from"
            title = f"{direction} {counters.number(direction):,} {preposition} {self.subject} {finding}"
            counters.count_faults(found)
            counters.count("warned" if action == "warn" else f"rejected {direction}")
            saved = "" if report.ok else self._quarantine(record, layout, report, title)
            # Values and sizes vary from call to call, and do not make a fault a new one.
            if action == "raise" or [
                f for f in found if counters.first_time((direction, f.code, f.path, f.rule))
            ]:
                how = f"with {AUTOMATIC[counters]}" if counters in AUTOMATIC else "to guard()"
                doubt = _GUESSED.format(how) if guessed and not certain else ""
                advice = (self._advice(find_remedy()), self.explain(direction, report), doubt)
                outcome = "\n".join(filter(None, (*advice, _OUTCOMES[direction, action], saved)))
                if action == "raise":
                    raise ValidationError(report, title, outcome)
                warn(compose(Report(found, (), report.unchecked, report._fields), title, outcome))
        reasons = dict.fromkeys(reason for _, reason in report.unchecked if action == "warn")
        for at, reason in enumerate(reasons):
            self.note_unchecked(reason, [path for path, why in report.unchecked if why == reason], at > 0)
        return not found or action == "warn"

    def note_adaptations(self, changes: Iterable[tuple[Path, str]]) -> None:
        self._counters.count("adapted")
        for path, adapter in changes:
            self._counters.count(("adapter", dotted(path), adapter))
            if self._counters.first_time(("adapted", path, adapter)):
                _LOG.warning(
                    "specguard: the '%s' adapter changed %s for %s; specguard.stats counts further cases",
                    *(adapter, dotted(path) if path else "a batch", self.subject),
                )

    def note_unchecked(self, reason: str, paths: Iterable[Path] = ((),), counted: bool = False) -> None:
        if not counted:
            self._counters.count("unchecked")
        if self._counters.first_time(("unchecked", reason)):
            names = listing(dotted(path) for path in paths if path) or "the whole call"
            _LOG.warning("specguard: not checked for %s (%s): %s", self.subject, reason, names)

    def _advice(self, adapters: Iterable[str]) -> str:
        names = sorted(adapters)
        if not names:
            return ""
        wanted = self._settings.adapt.union(names)
        option = "True" if wanted <= DEFAULT else str(sorted(wanted))
        which = " and ".join(f"'{name}'" for name in names)
        automatic = self._counters in AUTOMATIC
        how = f"guard it in code with adapt={option}" if automatic else f"pass adapt={option} to guard()"
        return f"Or {how}: the {which} adapter{'s' if names[1:] else ''} would mend this."

    def _quarantine(self, record: Any, layout: Layout, report: Report, title: str) -> str:
        folder = self._settings.quarantine
        if folder is None:
            return ""
        from specguard.guarding import quarantine  # its imports are slow, and most guards never need it

        if not any(
            self._counters.first_time(("quarantined", slot)) for slot in range(quarantine.MOST_RECORDS)
        ):
            return ""
        try:
            path = quarantine.save(folder, record, layout, report, title)
        except Exception as error:  # a full disk must not hide the fault
            return f"The record could not be saved to {escape(folder)}: {escape(error)}"
        return f"The record is saved in {escape(path)}"
