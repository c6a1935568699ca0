"""Rows that are zero in every field were never written: the rest of a preallocated array, or a chunk that is lost."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from specguard.auditing.rows import Rows, are_zero
from specguard.auditing.rules.base import About, Finding, Ids, SourceRule, Stretch, is_rich, stretches
from specguard.checking.steps import END_FLAGS
from specguard.report import Path
from specguard.report.text import dotted, plural

#: How many zero rows in a run are a finding. Where the data has no real values, a zero row may well be a step, so
#: the run must be long, and must end the source.
_RUN, _LONG_RUN = 2, 50
_MOST_RUNS = 10_000
_BOOKKEEPING_ROLES = ("episode_id", "step_index", "timestamp", "first", *END_FLAGS)
_BOOKKEEPING_NAME = re.compile(r"(^|[._])(index|idx|ids?|time|timestamps?|t|step|frame|episode)$")
_HINT = (
    "These rows were allocated and never written, or a piece of the file is lost. A learner takes them for steps.\n"
    "Fix: save only the filled rows:\n  array[:size]"
)


class UnwrittenRows(SourceRule):
    name = "unwritten_rows"

    def __init__(self, about: About) -> None:
        super().__init__(about)
        self._runs: list[Stretch] = []
        self._is_rich = False
        self._rows = self._end = 0

    def why_idle(self) -> str | None:
        is_masked = any(re.search("mask|valid|filled", dotted(path)) for path in self.about.shapes)
        return "a mask may mark rows as padding" if is_masked else None

    def take(self, rows: Rows, ids: Ids) -> None:
        arrays = {path: x for path, x in rows.values.items() if path[:1] not in self.about.added}
        counters = [x for path, x in arrays.items() if self._is_bookkeeping(path, x)]
        fields = [x for path, x in arrays.items() if not self._is_bookkeeping(path, x)]
        self._is_rich = self._is_rich or any(x.shape[1] > 1 and is_rich(x) for x in fields)
        self._rows, self._end = self._rows + len(rows), int(rows.number[-1]) + 1
        if not fields or len(self._runs) >= _MOST_RUNS or not (zero := are_zero(fields)).any():
            return
        runs = stretches(rows, ids, zero & are_zero(counters) if counters else zero)
        if counters and self._is_rich:
            # An episode may well begin at rest, with its clock running.
            ends = set(rows.number[rows.is_last].tolist())
            own = [run for run in stretches(rows, ids, zero) if run.step or _end(run) - 1 in ends]
            covered = {row for run in own for row in range(run.row or 0, _end(run))}
            runs = sorted([*own, *(run for run in runs if run.row not in covered)], key=_end)
        self._add(runs)

    def _is_bookkeeping(self, path: Path, x: NDArray[Any]) -> bool:
        """What a writer fills in by itself, whether or not a step has come."""
        has_role = any(self.about.roles.get(role) == path for role in _BOOKKEEPING_ROLES)
        return x.shape[1] == 1 and (has_role or bool(_BOOKKEEPING_NAME.search(dotted(path))))

    def _add(self, runs: list[Stretch]) -> None:
        last = self._runs[-1] if self._runs else None
        if last and runs and last.episode == runs[0].episode and _end(last) == runs[0].row:
            self._runs[-1], runs = last._replace(length=last.length + runs[0].length), runs[1:]
        self._runs += runs

    def merge(self, later: Any) -> None:
        self._add(later._runs)
        self._is_rich |= later._is_rich
        self._rows, self._end = self._rows + later._rows, max(self._end, later._end)

    def findings(self) -> Iterator[Finding]:
        runs = [run for run in self._runs if run.length >= _RUN]
        if not self._is_rich:
            runs = [run for run in runs if run.length >= _LONG_RUN and _end(run) == self._end]
        count = sum(run.length for run in runs)
        if runs and count < self._rows and not self.why_idle():
            actual = f"{plural(count, 'row')} of zeros in every field that a step fills"
            yield Finding(self.violation((), "rows that were never written", "steps", actual, _HINT), runs)


def _end(run: Stretch) -> int:
    return (run.row or 0) + run.length
