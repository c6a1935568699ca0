"""What a guard does and says about a fault: raise, warn or drop; quarantine; advice on adapters."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from specguard.adapting import DEFAULT
from specguard.checking import Layout
from specguard.expecting import Expectation
from specguard.guarding.counters import Counters
from specguard.guarding.settings import Settings
from specguard.report import Path, Report, ValidationError, Violation, warn
from specguard.report.errors import calling_line, compose
from specguard.report.results import how_to_ignore
from specguard.report.text import dotted, escape, listing, plural

_LOG = logging.getLogger("specguard")
#: One kind of fault is reported for at most this many members of a group.
_MOST_ALIKE = 16
_GUESSED = (
    "The spec was learned from the first insert, which may be the wrong one. Pass a spec {} to be sure."
)
_ALREADY_WRITTEN = "It showed only once it was stored, so the buffer holds this step."
_OUTCOMES = {
    ("insert", "raise"): "Nothing was written.",
    ("insert", "drop"): "The insert was dropped. This {} will not be reported again.",
    ("insert", "warn"): "It was written anyway. This {} will not be reported again.",
    ("sample", "raise"): "",
    ("sample", "warn"): "It was handed on anyway. This {} will not be reported again.",
}
#: The guards that no call of `guard` made, by their counters, each with the option that gives it a spec.
AUTOMATIC: weakref.WeakKeyDictionary[Counters, str] = weakref.WeakKeyDictionary()


def _needs_no_spec(fault: Violation) -> bool:
    return fault._is_certain or fault.code in ("non_finite", "autograd", "device", "aliasing")


def _kind(fault: Violation, direction: str) -> Hashable:
    return direction, fault.code, fault._cause or fault.rule, fault.path[:1]


def _judge(call: str, report: Report, expectation: Expectation | None) -> tuple[str, bool]:
    """The heading of a message about `call`, and whether it rests on a spec that was only learned."""
    learned = expectation is not None and expectation.learned is not None
    found = (*report.violations, *report.warnings)
    doubted = expectation is None or learned or all(fault._is_certain for fault in found)
    if doubted and not report.ok and all(map(_needs_no_spec, report.violations)):
        return f"{call} has a fault", False
    if (report.ok or learned) and all(finding.rule for finding in found):  # no spec has a say in these
        return f"{call} shows the signs of a mistake", False
    verb = "may not match" if report.ok else "does not match"
    return f"{call} {verb} {expectation.name if expectation else 'the spec'}", learned


def _as_sentence(note: Violation) -> str:
    if note.rule is not None:
        return f"{dotted(note.path)} has {note.problem}: {note.actual}"
    if note.code == "autograd":
        return f"{dotted(note.path)} keeps its autograd graph, which is right only if gradients are to flow through it"
    if note.code in ("missing_field", "unexpected_field"):
        return f"{dotted(note.path)} is in only some of the inserts"
    return f"{dotted(note.path)} also comes as {note.actual}"


class Late(NamedTuple):
    #: The insert's number, and whether no earlier fault is about to be raised.
    number: int
    may_raise: bool


def _found_late(since: int, once: bool) -> str:
    more = (
        f", and so {'was' if since == 1 else 'were'} the {plural(since, 'insert')} after it" if since else ""
    )
    again = " This fault will not be reported again." if once else ""
    return f'With values="deferred", a fault is found only later: this insert was written{more}.{again}'


class Policy:
    def __init__(self, settings: Settings, counters: Counters, subject: str) -> None:
        self._settings, self._counters = settings, counters
        #: What messages call the buffer.
        self.subject = subject
        #: An interceptor's own line of advice on a fault, given the direction and the report.
        self.explain: Callable[[str, Report], str] = lambda direction, report: ""
        #: Set while an interceptor hands in a step that something else has stored, such as a CUDA graph.
        self.comes_late = False
        #: Whether a traced program is calling. The stack then does not show the user's line.
        self.in_callback = False

    def apply(
        self,
        report: Report,
        record: Any,
        layout: Layout,
        direction: str,
        expectation: Expectation | None,
        find_remedy: Callable[[], frozenset[str]] = frozenset,
        written: bool = False,
        title: str = "",
        late: Late | None = None,
    ) -> bool:
        """Whether the call goes on. Raises `ValidationError` if that is the policy.

        `find_remedy` gives the adapters, beyond those in use, that would mend the whole record. `written` says that
        the fault showed only once the buffer had stored the record. A `title` is for a fault of the call itself.
        A `late` report is about an earlier insert, whose record is gone.
        """
        counters, action = self._counters, self._settings.on_violation
        if report.ok or (action == "drop" and (direction == "sample" or written)):  # too late to drop it
            action = "warn"
        number = late.number if late else counters.number(direction) - written
        for _ in report.ignored:
            counters.count("ignored")
        for note in report.notes if action == "warn" else ():
            counters.note((note.rule or note.code, note.path), _as_sentence(note))
        found = (*report.violations, *report.warnings)
        if found:
            counters.count_faults(found)
            counters.count("warned" if action == "warn" or late else f"rejected {direction}")
            if late and action == "raise" and not late.may_raise:
                return True
            call = f"{direction} {number:,} {'into' if direction == 'insert' else 'from'} {self.subject}"
            saved = ""
            if not (report.ok or late):
                saved = self._quarantine(
                    record, layout, report, title or _judge(call, report, expectation)[0]
                )
            shown = self._without_old_news(report, direction) if action == "warn" else report
            if action == "raise" or self._has_news(found, direction):
                done = "Sampled" if direction == "sample" else "Called" if title else "Inserted"
                heading, is_guess = _judge(call, shown, expectation)
                listed, prefix = (*shown.violations, *shown.warnings), AUTOMATIC.get(counters)
                doubt = _GUESSED.format(f"with {prefix}" if prefix else "to guard()") if is_guess else ""
                fate = _ALREADY_WRITTEN if written or self.comes_late else _OUTCOMES[direction, action]
                fate = fate.format("warning" if shown.ok else "fault")
                if late and not shown.ok:
                    fate = _found_late(counters.number(direction) - 1 - number, action == "warn")
                flag = prefix.removesuffix("spec") + "ignore" if prefix else ""
                silence = "" if action == "raise" else how_to_ignore(listed, flag)
                shows_line = any(finding.rule for finding in listed) and not late and not self.in_callback
                line = f"{done} at {calling_line()}" if shows_line else ""
                advice = (self._advice(find_remedy()), self.explain(direction, shown), doubt)
                outcome = "\n".join(filter(None, (*advice, line, fate, silence, saved)))
                if action == "raise":
                    raise ValidationError(report, title or heading, outcome)
                warn(compose(Report(listed, (), report.unchecked, report._fields), title or heading, outcome))
        reasons = dict.fromkeys(reason for _, reason in report.unchecked if action == "warn")
        for at, reason in enumerate(reasons):
            self.note_unchecked(reason, [path for path, why in report.unchecked if why == reason], at > 0)
        return not found or action == "warn"

    def _without_old_news(self, report: Report, direction: str) -> Report:
        """A warning about something new does not repeat what an earlier one has said."""
        faults, warnings = (
            tuple(each for each in level if not self._counters.has_said((_kind(each, direction), each.path)))
            for level in (report.violations, report.warnings)
        )
        return Report(faults, warnings)

    def _has_news(self, found: Iterable[Violation], direction: str) -> bool:
        """Values and sizes vary, and do not make a fault a new one. Nor, for long, do agents' names."""
        news = False
        for fault in found:
            kind = _kind(fault, direction)
            if not self._counters.has_said((kind, _MOST_ALIKE - 1)) and self._counters.first_time(
                (kind, fault.path)
            ):
                news |= any(self._counters.first_time((kind, slot)) for slot in range(_MOST_ALIKE))
        return news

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
