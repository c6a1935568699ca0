"""What a guard has seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any

from specguard.guarding.backlog import Backlog
from specguard.report import Violation
from specguard.report.results import CALLS, Coverage
from specguard.report.text import dotted, listing, plural


@dataclass(frozen=True)
class Stats:
    """A snapshot of a guard's counters, as `stats` returns it.

    A call counts once, however many steps it carried. `str()` gives a summary in one line.

    Attributes:
        inserts: Inserts that were stored.
        samples: Samples that were handed to the caller.
        rejected: Calls that raised or were dropped.
        warned: Calls that went through with a fault or a warning.
        adapted: Calls that went through after an adapter changed their data.
        unchecked: Calls that went through with values that could not be read.
        by_field: The number of faults for each dotted field name.
        by_code: The number of faults for each code.
        adaptations: For each dotted field name, how often each adapter changed it.
        ignored: Findings that `ignore` has silenced.
        notes: One sentence for each finding that is true and usually harmless.
        coverage: What is checked in the latest kind of insert, in the form of `Report.coverage`. None
            before the first insert.

    Example:
        >>> spec = specguard.Spec({"action": "uint8"})
        >>> steps = specguard.guard([], spec, insert="append", adapt=True)
        >>> steps.append({"action": np.int64(3)})
        >>> counted = specguard.stats(steps)
        >>> counted.inserts, counted.adaptations
        (1, {'action': {'cast': 1}})
    """

    __module__ = "specguard"

    inserts: int = 0
    samples: int = 0
    rejected: int = 0
    warned: int = 0
    adapted: int = 0
    unchecked: int = 0
    by_field: dict[str, int] = field(default_factory=dict)
    by_code: dict[str, int] = field(default_factory=dict)
    adaptations: dict[str, dict[str, int]] = field(default_factory=dict)
    ignored: int = 0
    notes: tuple[str, ...] = ()
    coverage: Coverage | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        parts = [
            plural(self.inserts, "insert"),
            plural(self.samples, "sample"),
            f"{self.rejected:,} rejected",
        ]
        parts += [
            f"{count:,} {name}"
            for name in ("warned", "adapted", "unchecked", "ignored")
            if (count := getattr(self, name))
        ]
        codes = listing(f"{code} {count:,}" for code, count in self.by_code.items())
        return ", ".join(parts) + (f" ({codes})" if codes else "")


#: Keys can come from the data, so without a limit a program that invents them would grow the counters for ever.
_MOST_KEYS, _MOST_NOTES = 10_000, 100
#: One of `CALLS`; ("field", dotted name); ("code", code); or ("adapter", dotted name, adapter).
_Key = str | tuple[str, ...]


class Counters:
    """A buffer shares its counters with the writers and datasets that it makes.

    Each thread counts apart. So they are exact with no lock, which a signal handler or a fork could find taken.
    """

    def __init__(self) -> None:
        self.by_thread: dict[int | None, dict[_Key, int]] = {}
        self._said: dict[Hashable, object] = {}
        self.notes: dict[Hashable, str] = {}
        #: The inserts whose verdicts have not been counted yet.
        self.backlog = Backlog()
        self._coverage: Coverage | None = None
        #: The rules that the buffer decides on, and not the spec: each with None if it runs and otherwise the reason.
        self._buffer_rules: dict[str, str | None] = {}
        #: Told of each call and each code as it is counted, and of "remarks" when the notes or the coverage change.
        self.listener: Callable[[str], None] | None = None

    def count(self, key: _Key) -> None:
        own = self.by_thread.get(get_ident()) or self.by_thread.setdefault(get_ident(), {})
        if type(key) is tuple and key[0] != "code" and key not in own and len(own) >= _MOST_KEYS:
            key = (key[0], "(other)", *key[2:])
        own[key] = own.get(key, 0) + 1
        if self.listener is not None and (isinstance(key, str) or key[0] == "code"):
            self.listener(key if isinstance(key, str) else key[1])

    def total(self, *keys: str) -> int:
        return sum(own.get(key, 0) for own in list(self.by_thread.values()) for key in keys)

    def number(self, direction: str) -> int:
        """Which call of its kind the current one is, from 1."""
        return self.total(direction, f"rejected {direction}") + 1

    def count_faults(self, violations: Iterable[Violation]) -> None:
        for violation in violations:
            self.count(("field", dotted(violation.path)))
            self.count(("code", violation.code))

    def note(self, key: Hashable, text: str) -> None:
        if key not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes[key] = text
            self._tell_remarks()

    def cover(self, coverage: Coverage) -> None:
        self._coverage = coverage
        self._tell_remarks()

    def cover_rule(self, name: str, why_idle: str | None = None) -> None:
        if self._buffer_rules.get(name, "") != why_idle:
            self._buffer_rules[name] = why_idle
            self._tell_remarks()

    @property
    def coverage(self) -> Coverage | None:
        if (own := self._coverage) is None:
            return None
        more = self._buffer_rules.copy()
        idle = {name: why for name, why in (own.idle | more).items() if why is not None}
        return replace(own, rules=tuple(name for name in (*own.rules, *more) if name not in idle), idle=idle)

    def _tell_remarks(self) -> None:
        if self.listener is not None:
            self.listener("remarks")

    def first_time(self, key: Hashable) -> bool:
        """True once for each key: for what is said only once."""
        mine = object()
        return len(self._said) < _MOST_KEYS and self._said.setdefault(key, mine) is mine

    def has_said(self, key: Hashable) -> bool:
        return key in self._said

    def snapshot(self) -> Stats:
        state, adaptations = self.state(), dict[str, dict[str, int]]()
        for (name, adapter), count in state["adaptations"].items():
            adaptations.setdefault(name, {})[adapter] = count
        inserts, samples, *rejected, warned, adapted, unchecked, ignored = state["calls"].values()
        calls = (inserts, samples, sum(rejected), warned, adapted, unchecked)
        notes = tuple(state["notes"].values())
        return Stats(*calls, state["by_field"], state["by_code"], adaptations, ignored, notes, self.coverage)

    def state(self) -> dict[str, Any]:
        """The counts as pickles hold them."""
        totals = sum((Counter(own.copy()) for own in list(self.by_thread.values())), Counter[_Key]())
        return {
            "calls": {name: totals[name] for name in CALLS},
            "by_field": {key[1]: count for key, count in totals.items() if key[0] == "field"},
            "by_code": {key[1]: count for key, count in totals.items() if key[0] == "code"},
            "adaptations": {key[1:]: count for key, count in totals.items() if key[0] == "adapter"},
            "notes": self.notes.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        counts, self.notes = dict(state["calls"]), dict(state.get("notes", {}))
        counts |= {(kind, key): n for kind in ("field", "code") for key, n in state[f"by_{kind}"].items()}
        self.by_thread = {None: counts | {("adapter", *key): n for key, n in state["adaptations"].items()}}
