"""Following streams of steps from one record to the next, in constant memory."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking import Leading
from specguard.report import Report, Violation
from specguard.spec import Spec
from specguard.spec.model import ROLES
from specguard.trajectory import rules
from specguard.trajectory.auto_reset import AutoReset
from specguard.trajectory.episode_ids import EpisodeIds
from specguard.trajectory.rules import Breach
from specguard.trajectory.steps import Columns, Layout, Mask, Steps, Unreadable

#: Breaks in a row that neither a reset nor a ring buffer's wrap point explains.
_RUN = 3
_MISSHAPEN = ("batch_axis", "shape", "structure", "dtype")


class Evidence(enum.Enum):
    """How much is known about the order of the steps."""

    #: No order: only the rules within a step apply.
    NONE = enum.auto()
    #: One unbroken sequence, as the caller vouches. A single break is a fault.
    SEQUENCE = enum.auto()
    #: Inserts as they come. A single break is a reset.
    LIVE = enum.auto()
    #: Saved rows. A single break may be a reset or a wrap point, and gets a warning.
    STORED = enum.auto()


class Finding(NamedTuple):
    violation: Violation
    rule: str
    weak: bool
    #: The position along the leading axes of every step that breaks the rule, in order of time.
    #: A time of -1 is the last step of the record before.
    positions: list[tuple[int, ...]]


class Tracker:
    """Applies the trajectory rules to records whose structure is already known to be right."""

    def __init__(self, spec: Spec, evidence: Evidence) -> None:
        self._spec, self._evidence = spec, evidence
        self._roles = frozenset(ROLES) - {"action"}
        if evidence is Evidence.NONE or not {"observation", "next_observation"} <= spec.roles.keys():
            self._roles -= {"observation", "next_observation", "reward"}
        self._auto_reset = AutoReset()
        self._episode_ids = EpisodeIds(strict=evidence is Evidence.SEQUENCE)
        #: The last step of each stream: [stream, elements] per column.
        self._last: Columns = {}
        self._known = np.zeros(0, bool)
        self._run = np.zeros(0, np.int64)

    def forget(self) -> None:
        """Mark a gap: the next step of each stream does not follow its last."""
        self._known[:] = False
        self._run[:] = 0

    def observe(self, record: Any, leading: Leading, streams: Sequence[int] | None = None) -> list[Finding]:
        """Judge the next steps. Every leading axis other than `time` counts streams.

        `streams` numbers them from 0, where a record holds only some. Raises `Unreadable` for hidden values.
        """
        layout = Layout(leading)
        steps = layout.read(self._spec, record, self._roles)
        if steps is None:
            return []
        breaches = list(rules.within_a_step(steps))
        if self._evidence is not Evidence.NONE:
            numbers = (
                np.arange(steps.size[1]) if streams is None else np.asarray(streams, np.int64).reshape(-1)
            )
            breaches += self._across_steps(steps, numbers)
        return [
            self._finding(breach, layout)
            for breach in breaches
            if np.count_nonzero(breach.where) and self._spec.rules.get(breach.rule, True)
        ]

    def _across_steps(self, now: Steps, streams: NDArray[np.int64]) -> Iterator[Breach]:
        before, linked = self._shifted(now, streams)
        yield from rules.step_order(before, now, linked)
        if (ids := self._episode_ids.judge(before, now, linked, streams.tolist())) is not None:
            yield ids
        same = rules.follows_on(before, now)
        if same is None:
            return
        ended = before.ended()
        inside = linked & ~ended
        if (episode := now.scalar("episode_id")) is not None:
            inside &= episode == before.scalar("episode_id")
        yield from self._continuity(inside, inside & ~same, streams, now.knows_every_end())
        # With step types, the step from LAST to FIRST is a row of its own, and rightly follows on.
        if now.scalar("step_type") is None and now.scalar("next_step_type") is None:
            yield from self._auto_reset.judge(before, now, linked & ended, same)

    def _continuity(
        self, inside: Mask, broken: Mask, streams: NDArray[np.int64], sure: bool
    ) -> Iterator[Breach]:
        if not np.count_nonzero(broken):
            if np.count_nonzero(self._run):
                self._run[streams[inside.any(axis=0)]] = 0
            return
        # The breaks since the last step that followed on. Episode ends neither count nor interrupt.
        total = np.cumsum(broken, axis=0) + self._run[streams]
        run = total - np.maximum.accumulate(np.where(inside & ~broken, total, 0), axis=0)
        self._run[streams] = run[-1]
        expected = "the previous step's next observation"
        strong = broken if sure and self._evidence is Evidence.SEQUENCE else broken & (run >= _RUN)
        if self._evidence is not Evidence.LIVE and strong.any():
            strong = broken
        yield Breach("continuity", "observation", strong, expected, "other values")
        if sure and self._evidence is Evidence.STORED:
            actual = "other values, as after a reset or at a ring buffer's wrap point"
            yield Breach("continuity", "observation", broken & ~strong, expected, actual, weak=True)

    def _shifted(self, now: Steps, streams: NDArray[np.int64]) -> tuple[Steps, Mask]:
        """The step before each step, and whether there is one. The newest steps are kept for the next call."""
        count = max(int(streams.max()) + 1, len(self._known))
        self._known, self._run = _grown(self._known, count), _grown(self._run, count)
        kinds = {key: (column.shape[2], column.dtype) for key, column in now.columns.items()}
        held = {key: (last.shape[1], last.dtype) for key, last in self._last.items()}
        if {key: kind[0] for key, kind in kinds.items()} != {key: kind[0] for key, kind in held.items()}:
            self._last = {key: np.zeros((count, size), dtype) for key, (size, dtype) in kinds.items()}
            self._known[:] = False
        linked = np.ones(now.size, bool)
        linked[0] = self._known[streams]
        columns = {}
        for key, column in now.columns.items():
            last = self._last[key] = _grown(self._last[key], count)
            if last.dtype != column.dtype:  # Python scalars, or a dtype family
                last = self._last[key] = last.astype(np.result_type(last, column))
            first = last[streams][None]
            columns[key] = first if now.size[0] == 1 else np.concatenate([first, column[:-1]])
            last[streams] = column[-1]
        self._known[streams] = True
        return Steps(columns, now.size), linked

    def _finding(self, breach: Breach, layout: Layout) -> Finding:
        problem, hint = rules.WORDING[breach.rule]
        hint += f"\nIf this is intended, put `rules: {{{breach.rule}: false}}` in the spec."
        # An auto-reset shows at the following step, and is the fault of the one before.
        back = 1 if breach.rule == "auto_reset" else 0
        positions = [layout.index(time - back, stream) for time, stream in np.argwhere(breach.where).tolist()]
        path, first = self._spec.roles[breach.role], tuple(max(at, 0) for at in positions[0])
        violation = Violation("trajectory", path, breach.expected, breach.actual, hint, first, problem)
        return Finding(violation, breach.rule, breach.weak, positions)


def with_findings(
    report: Report, tracker: Tracker, record: Any, leading: Leading, streams: Sequence[int] | None = None
) -> Report:
    """The engine's report on a record, with what the tracker finds if the record's steps can be told apart."""
    if any(fault.code in _MISSHAPEN for fault in report.violations):
        return report
    try:
        findings = tracker.observe(record, leading, streams)
    except Unreadable as reason:
        return dataclasses.replace(report, unchecked=(*report.unchecked, ((), str(reason))))
    if not findings:
        return report
    strong, weak = ([f.violation for f in findings if f.weak is is_weak] for is_weak in (False, True))
    return dataclasses.replace(
        report, violations=(*report.violations, *strong), warnings=(*report.warnings, *weak)
    )


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
