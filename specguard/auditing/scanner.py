"""Holding each chunk of a source, or of a share of it, against the spec."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing import byte_order, profiling
from specguard.auditing.results import OF_VALUES, Audit
from specguard.auditing.rules.base import About
from specguard.auditing.survey import Survey
from specguard.auditing.tallying import Tallier
from specguard.checking import Checker, Layout, Order, Pace, Verdict, rules
from specguard.checking.limits import limits_of
from specguard.checking.reviewer import MOST_STEPS
from specguard.checking.steps import Mask
from specguard.checking.structure import Leaf, Walk
from specguard.checking.values import judged_as, on_host
from specguard.report import Violation
from specguard.report.text import dotted
from specguard.sources import conventions
from specguard.sources.base import Chunk, Scope, Source
from specguard.sources.episodes import Found, Level
from specguard.spec import roles
from specguard.spec.field import walk

#: The stretches of a source that are reviewed. One of large steps is shorter.
_STRETCHES, _STRETCH_ELEMENTS, _LEAST_STRETCH = 3, 2**23, 2_048
_LONG_CHUNK = 1_024
_BLOCKED = "a field that they need is missing or of the wrong kind"


class Scanner:
    def __init__(self, source: Source, audit: Audit, rows_before: int, has_spec: bool, profile: bool) -> None:
        """`has_spec` says that the user gave the spec."""
        assert source.spec is not None
        self._source, self._audit, self._rows_before = source, audit, rows_before
        self._has_spec, self._profile = has_spec, profile
        self._spec = conventions.anywhere(source.spec)
        if self._spec is not source.spec:
            audit.skipped["devices"] = "saved data is read on the CPU"
        if self._spec.roles and source.layout.order is Order.NONE and source.rows:
            audit.skipped["rules across steps"] = "the rows have no known order"
        self._checker = Checker(self._spec, rules.TRAJECTORY, pace=Pace.STORED)
        #: For chunks that hold no whole steps.
        self._without_rules = Checker(self._spec)
        root, dataset = self._spec._sized, source.dataset
        audit.names = dataset.names if dataset and profile else {}
        self._about = About(
            roles.completed(root, self._spec.roles),
            {path: field.shape for path, field in walk(root) if field.kind == "array"},
            source.layout.ignore,
            dataset is not None,
            source.rows,
            dataset.fps if dataset else None,
            dataset.statistics if dataset else {},
        )
        self.survey = Survey(self._spec, self._about)
        self._tallier = Tallier(source, audit, self._about.shapes, self.survey.splitter, has_spec)
        self.count_found = self._tallier.count_found
        #: The fields that the latest outline found fault with, by code.
        self._outlined: set[Any] = set()
        #: The chunks that a review may still point to, without their data, each with the rows before it.
        self._recent = collections.deque[tuple[Chunk, int]](maxlen=4 * MOST_STEPS)
        self._rules_blocked = False
        elements = sum(
            math.prod(n if type(n) is int else 1 for n in shape) for shape in self._about.shapes.values()
        )
        self._stretch = min(max(_STRETCH_ELEMENTS // max(elements, 1), _LEAST_STRETCH), MOST_STEPS)

    def take(self, chunk: Chunk) -> None:
        if chunk.scope is Scope.REMARKS:
            return self._take_remarks(chunk)
        if not self._has_spec:
            chunk, notes = byte_order.made_native(chunk)
            for note in notes:
                self.count_found(Found(note, "notes"))
        layout, values = self._source.layout_of(chunk), chunk.scope not in (Scope.OUTLINE, Scope.SIGNATURE)
        before = self._rows_before + self._audit.rows
        # Columns of different lengths do not line up into steps.
        ragged = chunk.leading == (None,) and layout.order is not Order.NONE
        has_steps = chunk.rows and chunk.layout is None and not ragged
        checker = self._checker if has_steps else self._without_rules
        if has_steps and not self._is_reviewed(chunk, before):
            layout = layout._replace(reviewed=False)
            self._finish_reviews()
        verdict = checker.check(
            chunk.record,
            layout,
            values,
            starts=_episode_starts(chunk, layout.reviewed) if has_steps else None,
        )
        checker.commit(verdict.history)
        if has_steps and layout.reviewed:
            self._recent.append((dataclasses.replace(chunk, record=None, together=None), before))
            self._audit.reviewed += chunk.rows
        if has_steps and chunk.leading == ("time",) and layout.order is not Order.NONE:
            self.survey.take(chunk, before)
        elif chunk.together is not None and chunk.together.episodes is not None:
            self.survey.take(chunk.together, before)
        if chunk.rows and self._audit.coverage is None:
            self._audit.coverage = checker.coverage(layout)
        if ragged:
            self._checker.forget()
        if verdict.rules_blocked:
            self._rules_blocked, self._audit.skipped["trajectory rules"] = True, _BLOCKED
        for path, reason in verdict.report.unchecked:
            self._audit.skipped[dotted(path)] = reason
        self._count(verdict, chunk, before, layout)
        self._audit.rows += chunk.rows

    def finish(self) -> None:
        """The share has ended."""
        self._finish_reviews()
        if self._rules_blocked and (coverage := self._audit.coverage):
            idle = coverage.idle | dict.fromkeys(coverage.rules, _BLOCKED)
            self._audit.coverage = dataclasses.replace(coverage, rules=(), idle=idle)
        self._audit.episodes = self.survey.finish()

    def conclude(self) -> None:
        """Every share's survey has been merged into this one's."""
        for finding in self.survey.findings():
            self._tallier.count_finding(finding)
        if self._audit.coverage is not None:
            coverage, reviewed = self.survey.added_to(self._audit.coverage), self._audit.reviewed
            if 0 < reviewed < self._audit.rows:
                why = f"{reviewed:,} rows were reviewed, in {_STRETCHES} stretches"
                unchecked = coverage.unchecked | {"the other rows, for a collection loop's mistakes": why}
                coverage = dataclasses.replace(coverage, unchecked=unchecked)
            self._audit.coverage = coverage

    def _is_reviewed(self, chunk: Chunk, before: int) -> bool:
        """Reviews look for mistakes that run through all the data, so a few stretches of a large source will do."""
        streams = math.prod(
            size for axis, size in zip(chunk.leading, chunk.shape, strict=False) if axis != "time"
        )
        stretch = self._stretch * (streams if chunk.leading[:1] == ("time",) else 1)
        apart = max(self._source.rows // _STRETCHES, stretch)
        return before % apart < stretch or before // apart != (before + chunk.rows - 1) // apart

    def _finish_reviews(self) -> None:
        if self._recent:
            layout = self._source.layout_of(self._recent[-1][0])
            verdict = self._checker.finish(layout)
            self._checker.commit(verdict.history)
            self._count_reviewed(verdict)
            self._audit.skipped |= {dotted(path): reason for path, reason in verdict.report.unchecked}
            self._audit.coverage = self._checker.coverage(layout)
            self._recent.clear()

    def _take_remarks(self, chunk: Chunk) -> None:
        for found in chunk.findings:
            self.count_found(found)
        for frames in chunk.frames:
            self._audit.frames[frames.path] = self._audit.frames.get(frames.path, 0) + len(frames.steps)
        self.survey.take_frames(chunk)
        if self._profile:
            profiling.take_frames(self._audit, chunk)

    def _count(self, verdict: Verdict, chunk: Chunk, before: int, layout: Layout) -> None:
        report, positions, count = verdict.report, verdict.positions, self._tallier.count
        seen = {(fault.code, fault.path) for fault in report.violations}
        if chunk.scope is Scope.OUTLINE:
            self._outlined = seen
        leaves = Walk(self._spec._sized, chunk.record, layout).leaves if seen or self._profile else []
        by_path = {leaf.path: leaf for leaf in leaves}
        for fault in report.violations:
            if fault.rule is not None:
                count(fault, chunk, before, np.array(positions[fault], np.intp))
            elif fault.code in OF_VALUES:
                count(
                    fault,
                    chunk,
                    before,
                    _rows_with(fault, by_path[fault.path], len(chunk.leading)),
                    self._level(fault),
                )
            elif self._is_uncounted(fault, chunk):
                count(fault, chunk, before, None)
        for warning in filter(positions.__contains__, report.warnings):
            count(warning, chunk, before, np.array(positions[warning], np.intp), "warnings")
        self._count_reviewed(verdict)
        for fault in chunk.recorded:
            if (fault.code, fault.path) not in seen:
                count(fault, chunk, before, None)
        if self._profile:
            profiling.take(self._audit, chunk, len(layout.leading), leaves, seen)

    def _level(self, fault: Violation) -> Level:
        """Envs often step outside the observation space that they declare, and that does no harm."""
        observed = [self._about.roles.get(role) for role in ("observation", "next_observation")]
        return (
            "warnings"
            if fault.code == "bounds" and not self._has_spec and fault.path[:1] in observed
            else "violations"
        )

    def _count_reviewed(self, verdict: Verdict) -> None:
        for level in ("warnings", "notes"):
            for finding in getattr(verdict.report, level):
                if finding in verdict.positions:
                    continue
                groups = itertools.groupby(verdict.earlier.get(finding, ()), lambda place: place[0])
                for back, rows in [(back, [at for _, at in places]) for back, places in groups] or [(0, [])]:
                    chunk, before = self._recent[max(len(self._recent) - 1 - back, 0)]
                    tally = self._tallier.count(finding, chunk, before, np.array(rows, np.intp), level)
                    tally.is_systematic = True

    def _is_uncounted(self, fault: Violation, chunk: Chunk) -> bool:
        """Whether a fault of form is yet to be counted. For a table, the chunk that outlines it has had most."""
        if chunk.scope in (Scope.VALUES, Scope.TAIL):
            # An object array's first cell may be text and a later one not.
            return fault.code == "dtype" and (fault.code, fault.path) not in self._outlined
        return True


def _episode_starts(chunk: Chunk, is_reviewed: bool) -> Mask | None:
    if chunk.episodes is None or len(chunk.episodes.ids) < 2 or not chunk.shape:
        # Given any mask, the reviewer condenses the chunk at once, which spares joining it to the next.
        is_long = chunk.leading == ("time",) and chunk.rows >= _LONG_CHUNK and is_reviewed
        return np.zeros(chunk.rows, bool) if is_long else None
    starts, firsts = np.zeros(chunk.shape[0], bool), chunk.episodes.starts - chunk.origin[0]
    starts[firsts[(firsts >= 0) & (firsts < len(starts)) & (chunk.episodes.first_steps == 0)]] = True
    return starts


def _rows_with(fault: Violation, leaf: Leaf, rank: int) -> NDArray[np.intp]:
    dtype = judged_as(leaf)
    assert dtype is not None
    limits, x = limits_of(leaf.field, dtype), on_host(leaf, dtype)
    bad = limits.non_finite(x) if fault.code == "non_finite" else limits.outside(x)
    return np.argwhere(bad.any(axis=tuple(range(rank, bad.ndim))))
