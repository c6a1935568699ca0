"""What a guard has seen."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from specguard.report import Path, Violation
from specguard.report.text import dotted, listing, plural


@dataclass(frozen=True)
class Stats:
    """A snapshot of a guard's counters. The numbers count calls, however many steps each carried."""

    __module__ = "specguard"

    #: Inserts that went through, and samples that were handed on.
    inserts: int = 0
    samples: int = 0
    #: Calls that raised or were dropped.
    rejected: int = 0
    #: Calls that went through with a fault or a suspicion.
    warned: int = 0
    #: Calls that went through after adapting.
    adapted: int = 0
    #: Calls that went through with values that could not be read.
    unchecked: int = 0
    #: Faults by dotted field name, and by code.
    by_field: dict[str, int] = field(default_factory=dict)
    by_code: dict[str, int] = field(default_factory=dict)
    #: For each dotted field name, how often each adapter changed it.
    adaptations: dict[str, dict[str, int]] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [
            plural(self.inserts, "insert"),
            plural(self.samples, "sample"),
            f"{self.rejected:,} rejected",
        ]
        parts += [
            f"{count:,} {name}"
            for name in ("warned", "adapted", "unchecked")
            if (count := getattr(self, name))
        ]
        codes = listing(f"{code} {count:,}" for code, count in self.by_code.items())
        return ", ".join(parts) + (f" ({codes})" if codes else "")


#: Keys can come from the data, so without a limit a program that invents them would grow the counters for ever.
_MOST_KEYS = 10_000


class Counters:
    """Exact under threads. A buffer shares its counters with the writers and datasets that it makes."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls: dict[str, int] = dict.fromkeys(
            ("insert", "sample", "rejected insert", "rejected sample", "warned", "adapted", "unchecked"), 0
        )
        self._by_field: Counter[str] = Counter()
        self._by_code: Counter[str] = Counter()
        self._adaptations: Counter[tuple[str, str]] = Counter()
        self._said: set[Any] = set()

    def count(self, name: str) -> None:
        with self.lock:
            self.calls[name] += 1

    def number(self, direction: str) -> int:
        """Which call of its kind the current one is, from 1."""
        return self.calls[direction] + self.calls[f"rejected {direction}"] + 1

    def faults(self, violations: Iterable[Violation]) -> None:
        with self.lock:
            for violation in violations:
                name = dotted(violation.path)
                self._by_field[
                    name if name in self._by_field or len(self._by_field) < _MOST_KEYS else "(other)"
                ] += 1
                self._by_code[violation.code] += 1

    def adaptations(self, changes: Iterable[tuple[Path, str]]) -> None:
        with self.lock:
            self.calls["adapted"] += 1
            for path, adapter in changes:
                key = dotted(path), adapter
                known = key in self._adaptations or len(self._adaptations) < _MOST_KEYS
                self._adaptations[key if known else ("(other)", adapter)] += 1

    def first_time(self, key: Any) -> bool:
        """True once for each key: for what is said only once."""
        with self.lock:
            new = key not in self._said and len(self._said) < _MOST_KEYS
            if new:
                self._said.add(key)
            return new

    def snapshot(self) -> Stats:
        with self.lock:
            calls, adaptations = self.calls, dict[str, dict[str, int]]()
            for (name, adapter), count in self._adaptations.items():
                adaptations.setdefault(name, {})[adapter] = count
            rejected = calls["rejected insert"] + calls["rejected sample"]
            return Stats(
                *(
                    calls["insert"],
                    calls["sample"],
                    rejected,
                    calls["warned"],
                    calls["adapted"],
                    calls["unchecked"],
                ),
                *(dict(self._by_field), dict(self._by_code), adaptations),
            )

    def state(self) -> dict[str, Any]:
        with self.lock:
            return {
                "calls": dict(self.calls),
                "by_field": dict(self._by_field),
                "by_code": dict(self._by_code),
                "adaptations": dict(self._adaptations),
            }

    def restore(self, state: dict[str, Any]) -> None:
        self.calls.update(state["calls"])
        self._by_field, self._by_code = Counter(state["by_field"]), Counter(state["by_code"])
        self._adaptations = Counter(state["adaptations"])
