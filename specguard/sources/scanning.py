"""Holding every chunk of a source against the spec, and counting each fault once per field."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking import Checker, Levels, Order, Pace, Verdict, rules
from specguard.checking.limits import limits_of
from specguard.checking.reviewer import MOST_STEPS
from specguard.checking.structure import Leaf, Walk
from specguard.checking.values import judged_as, on_host
from specguard.report import Violation
from specguard.report.text import dotted
from specguard.sources import conventions
from specguard.sources.base import Chunk, Place, Request, Scope, Source, SourceError
from specguard.sources.episodes import Found
from specguard.sources.profiles import Profile
from specguard.sources.recognition import open_source
from specguard.sources.results import FIRST_FEW, STRETCHES, Audit, Tally

_OF_VALUES = ("non_finite", "bounds")
_NEED_ORDER = {rule.name for rule in rules.TRAJECTORY if rule.across_steps}
_BLOCKED = "a field that they need is missing or of the wrong kind"
_OTHER_AXES = (
    "If the file's arrays have other leading axes than one of rows, name them: --leading batch,time."
)
_NO_ORDER = "If the file's rows are not in order of time, pass --leading batch."


def scan(
    location: str,
    request: Request,
    progress: Callable[[int, int], None] = lambda done, total: None,
    profile: bool = False,
    levels: Levels | None = None,
) -> Audit:
    """Check one source against `request.spec`. A source that cannot be read gives an audit with an error."""
    audit = Audit(location)
    try:
        with open_source(location, request) as source:
            audit.kind, audit.skipped = source.kind, source.skipped
            scanner = _Scanner(source, audit, profile)
            for found in source.dataset.findings if source.dataset else ():
                scanner.take_found(found)
            for chunk in source.chunks:
                scanner.take(chunk)
                progress(audit.rows, source.rows)
            scanner.finish()
            if not audit.rows and source.declared is None:
                raise SourceError("it holds no rows, so nothing was checked")
            if source.empty and not audit.violations:
                raise SourceError("the table's signature matches, but it is empty, so no data was checked")
    except SourceError as error:
        audit.error = str(error)
    return _apply_levels(audit, levels or Levels())


def _apply_levels(audit: Audit, levels: Levels) -> Audit:
    for tallies in (audit.violations, audit.warnings, audit.notes):
        audit.ignored += [tally for tally in tallies if levels.ignores(tally.violation)]
        tallies[:] = [tally for tally in tallies if not levels.ignores(tally.violation)]
    if levels.strict:
        audit.violations, audit.warnings = audit.violations + audit.warnings, []
    return audit


class _Scanner:
    def __init__(self, source: Source, audit: Audit, profile: bool) -> None:
        assert source.spec is not None
        self._source, self._audit, self._profile = source, audit, profile
        self._spec = conventions.anywhere(source.spec)
        if self._spec is not source.spec:
            audit.skipped["devices"] = "saved data is read on the CPU"
        self._checker = Checker(self._spec, rules.TRAJECTORY, pace=Pace.STORED)
        #: For chunks that hold no whole steps.
        self._without_rules = Checker(self._spec)
        self._tallies: dict[Any, Tally] = {}
        if self._spec.roles and source.layout.order is Order.NONE and source.rows:
            audit.skipped["rules across steps"] = "the rows have no known order"
        #: The fields that the latest outline found fault with, by code.
        self._outlined: set[Any] = set()
        #: The chunks that a review may still point to, without their data, each with the rows before it.
        self._recent = collections.deque[tuple[Chunk, int]](maxlen=4 * MOST_STEPS)
        self._rules_blocked = False

    def take_found(self, found: Found) -> None:
        tally = self._tally(found.violation, Chunk(None), found.level)
        places: list[Place] = [{"episode": found.episode}] if found.episode is not None else []
        places = [{**place, "step": int(step)} for place in places for step in found.steps] or places
        tally.rows += len(found.steps)
        tally.first += places[: FIRST_FEW - len(tally.first)]

    def take(self, chunk: Chunk) -> None:
        if chunk.scope is Scope.REMARKS:
            for found in chunk.findings:
                self.take_found(found)
            return
        layout, values = self._source.layout_of(chunk), chunk.scope not in (Scope.OUTLINE, Scope.SIGNATURE)
        # Columns of different lengths do not line up into steps.
        ragged = chunk.leading == (None,) and layout.order is not Order.NONE
        has_steps = chunk.rows and chunk.layout is None and not ragged
        checker = self._checker if has_steps else self._without_rules
        verdict = checker.check(chunk.record, layout, values)
        report, positions = verdict.report, verdict.positions
        checker.commit(verdict.history)
        if has_steps:
            self._recent.append((dataclasses.replace(chunk, record=None), self._audit.rows))
        self._rules_blocked |= verdict.rules_blocked
        if chunk.rows and self._audit.coverage is None:
            self._audit.coverage = checker.coverage(layout)
        if ragged:
            self._checker.forget()
        if verdict.rules_blocked:
            self._audit.skipped["trajectory rules"] = _BLOCKED
        for path, reason in report.unchecked:
            self._audit.skipped[dotted(path)] = reason
        seen = {(fault.code, fault.path) for fault in report.violations}
        if chunk.scope is Scope.OUTLINE:
            self._outlined = seen
        leaves = Walk(self._spec._sized, chunk.record, layout).leaves if seen or self._profile else []
        by_path = {leaf.path: leaf for leaf in leaves}
        for fault in report.violations:
            if fault.rule is not None:
                self._count(fault, chunk, np.array(positions[fault], np.intp))
            elif fault.code in _OF_VALUES:
                self._count(fault, chunk, _rows_with(fault, by_path[fault.path], len(chunk.leading)))
            elif self._is_news(fault, chunk):
                self._count(fault, chunk, None)
        for warning in filter(positions.__contains__, report.warnings):
            self._count(warning, chunk, np.array(positions[warning], np.intp), "warnings")
        self._count_reviewed(verdict)
        for fault in chunk.recorded:
            if (fault.code, fault.path) not in seen:
                self._count(fault, chunk, None)
        if self._profile:
            self._describe(len(layout.leading), leaves, seen, values)
        self._audit.rows += chunk.rows

    def finish(self) -> None:
        if self._recent:
            layout = self._source.layout_of(self._recent[-1][0])
            self._count_reviewed(self._checker.finish(layout))
            self._audit.coverage = self._checker.coverage(layout)
        if self._rules_blocked and (coverage := self._audit.coverage):
            idle = coverage.idle | dict.fromkeys(coverage.rules, _BLOCKED)
            self._audit.coverage = dataclasses.replace(coverage, rules=(), idle=idle)

    def _count_reviewed(self, verdict: Verdict) -> None:
        for level in ("warnings", "notes"):
            for finding in getattr(verdict.report, level):
                if finding in verdict.positions:
                    continue
                if finding not in verdict.earlier:
                    self._tally(finding, self._recent[-1][0], level)
                for back, places in itertools.groupby(
                    verdict.earlier.get(finding, ()), lambda place: place[0]
                ):
                    chunk, before = self._recent[max(len(self._recent) - 1 - back, 0)]
                    self._count(finding, chunk, np.array([at for _, at in places], np.intp), level, before)

    def _is_news(self, fault: Violation, chunk: Chunk) -> bool:
        if chunk.scope in (Scope.VALUES, Scope.TAIL):
            # An object array's first cell may be text and a later one not.
            return fault.code == "dtype" and (fault.code, fault.path) not in self._outlined
        return True

    def _tally(self, violation: Violation, chunk: Chunk, level: str) -> Tally:
        """`level` names one of the audit's lists."""
        key = (violation.code, violation.path, violation.rule, level)
        if key not in self._tallies:
            self._tallies[key] = Tally(self._reworded(violation, chunk))
            getattr(self._audit, level).append(self._tallies[key])
        return self._tallies[key]

    def _count(
        self,
        violation: Violation,
        chunk: Chunk,
        rows: NDArray[np.intp] | None,
        level: str = "violations",
        before: int | None = None,
    ) -> None:
        """Add `rows`, each a position along the leading axes, or with None all rows of the chunk.

        `before` counts the rows before the chunk, if it is not the latest.
        """
        fault = self._tally(violation, chunk, level)
        if chunk.scope is Scope.SIGNATURE:
            return
        if rows is None:
            count = math.prod(chunk.shape)
            few: Iterable[Any] = (np.unravel_index(n, chunk.shape) for n in range(count))
            starts, stops = np.array([0]), np.array([count])
        else:
            strides = [math.prod(chunk.shape[axis + 1 :]) for axis in range(rows.shape[1])]
            starts = np.sort(rows @ np.array(strides, np.intp))
            count, stops, few = len(rows), starts + 1, map(tuple, rows)
        fault.rows += count
        fault.first += map(chunk.place, itertools.islice(few, FIRST_FEW - len(fault.first)))
        total, before = max(self._source.rows, 1), self._audit.rows if before is None else before
        low = np.clip((before + starts) * STRETCHES // total, 0, STRETCHES - 1)
        high = np.maximum(-((before + stops) * STRETCHES // -total), low + 1)
        low, firsts = np.unique(low, return_index=True)
        for start, stop in zip(low, np.maximum.reduceat(high, firsts), strict=True):
            fault.stretches[start:stop] = True

    def _reworded(self, violation: Violation, chunk: Chunk) -> Violation:
        """The violation, with nothing in it that depends on where chunks begin and end."""
        hint = violation.hint
        if self._source.assumed and violation.code == "batch_axis":
            hint += "\n" + _OTHER_AXES
        elif self._source.assumed and violation.rule in _NEED_ORDER:
            hint += "\n" + _NO_ORDER
        return dataclasses.replace(
            violation,
            actual=violation._first_value or violation.actual,
            hint=hint,
            index=None if violation.index is None else chunk.index(violation.index),
        )

    def _describe(self, rank: int, leaves: list[Leaf], seen: set[Any], values: bool) -> None:
        for leaf in leaves:
            if leaf.path not in self._audit.profiles:
                self._audit.profiles[leaf.path] = Profile()
            profile = self._audit.profiles[leaf.path]
            profile.describe(leaf, rank)
            if values:
                profile.add(leaf, ("bounds", leaf.path) in seen)


def _rows_with(fault: Violation, leaf: Leaf, rank: int) -> NDArray[np.intp]:
    dtype = judged_as(leaf)
    assert dtype is not None
    limits, x = limits_of(leaf.field, dtype), on_host(leaf, dtype)
    bad = limits.non_finite(x) if fault.code == "non_finite" else limits.outside(x)
    return np.argwhere(bad.any(axis=tuple(range(rank, bad.ndim))))
