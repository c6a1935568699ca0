"""Rows that are zero in every field were never written: the rest of a preallocated array, or a chunk that is lost."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.auditing.rows import Rows
from specguard.auditing.rules.base import About, Finding, Ids, SourceRule, Stretch, is_rich, stretches
from specguard.report.text import dotted, plural

#: The rows in a run that it takes among real values; and among few states, where only the source's end counts.
_RUN, _LONG_RUN = 2, 50
_MOST_RUNS = 10_000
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
        arrays = [x for path, x in rows.values.items() if path[:1] not in self.about.added]
        self._is_rich = self._is_rich or any(x.shape[1] > 1 and is_rich(x) for x in arrays)
        self._rows, self._end = self._rows + len(rows), int(rows.number[-1]) + 1
        zero = np.arange(len(rows) if arrays else 0)
        for x in arrays:
            zero = zero[x[zero, 0] == 0]
            zero = zero[~x[zero].any(axis=1)]
        if len(zero) and len(self._runs) < _MOST_RUNS:
            marked = np.zeros(len(rows), bool)
            marked[zero] = True
            self._add(stretches(rows, ids, marked))

    def _add(self, runs: list[Stretch]) -> None:
        last = self._runs[-1] if self._runs else None
        if last and runs and last.episode == runs[0].episode and (last.row or 0) + last.length == runs[0].row:
            self._runs[-1], runs = last._replace(length=last.length + runs[0].length), runs[1:]
        self._runs += runs

    def merge(self, later: Any) -> None:
        self._add(later._runs)
        self._is_rich |= later._is_rich
        self._rows, self._end = self._rows + later._rows, max(self._end, later._end)

    def findings(self) -> Iterator[Finding]:
        runs = [run for run in self._runs if run.length >= _RUN]
        if not self._is_rich:
            runs = [
                run for run in runs if run.length >= _LONG_RUN and (run.row or 0) + run.length == self._end
            ]
        count = sum(run.length for run in runs)
        if runs and count < self._rows and not self.why_idle():
            actual = f"{plural(count, 'row')} of zeros in every field"
            yield Finding(self.violation((), "rows that were never written", "steps", actual, _HINT), runs)
