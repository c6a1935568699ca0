"""Runs the rules that weigh many steps. It copies a little of each, and now and then has the rules review it all."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import describe, devices
from specguard.checking import fast, packing
from specguard.checking.evidence.cuts import MOST_ROWS, Cut, Cutter, Run
from specguard.checking.evidence.excerpt import Excerpt
from specguard.checking.evidence.pieces import Piece, condense
from specguard.checking.evidence.successors import find_successor
from specguard.checking.evidence.turns import dealt_out
from specguard.checking.layout import Layout, Order
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import ONE_STREAM, TOO_FEW_STEPS, Finding, Rule, Window
from specguard.checking.rules.outside import roles_kept_whole
from specguard.report.text import escape
from specguard.spec import Field, Spec, roles
from specguard.spec.roles import Roles

#: Live steps are first reviewed after this many, and then each time that their number has grown by a quarter.
#: Once there have been enough to fill an excerpt, each later one is reviewed when it is full.
_FIRST_REVIEW, _LONGEST_WAIT = 12, 8192
#: The most steps of one stream in an excerpt, and the bytes that copied steps may take before they are condensed.
MOST_STEPS, _MOST_BYTES = 8_192, 2**23
#: Copied steps take several times the room of condensed ones, so a guard holds no more than this many.
_MOST_COPIED = 1024
#: Live steps of more bytes than this, such as frames, are dear to copy. After the first full excerpt of them, long
#: rests and short excerpts take turns.
_LARGE_STEP, _REST, _BETWEEN_RESTS = 2**15, 15_872, 512
_GAP = (None, None, None)
_NOT_IN_ORDER = "the steps are not in order"
#: Roles that turn on no rule by themselves.
_HARMLESS = ("observation", "action", "reward")
_UNREADABLE = "the values cannot be read where they are"
#: A deferred check puts a review off for this many records, or until the copies take this many times their usual room.
_MOST_PUT_OFF, _MORE_ROOM = 100, 8


class Pace(enum.Enum):
    #: A buffer's inserts: early and often, and each finding once.
    LIVE = enum.auto()
    #: Data that is all there: each step once, when enough have gathered or at `finish`.
    STORED = enum.auto()
    #: Each record alone.
    AT_ONCE = enum.auto()


class _Progress(NamedTuple):
    pieces: tuple[Piece, ...] = ()
    #: The steps of each stream in the pieces; those since the very first; and how many the next review waits for.
    steps: int = 0
    seen: int = 0
    due: int = _FIRST_REVIEW
    #: The records that have been condensed or left out.
    records: int = 0
    #: The roles as they stand, which the data may have added to.
    roles: Roles = {}  # noqa: RUF012
    #: The (rule, level, path) of what has been reported.
    said: frozenset[Any] = frozenset()
    #: Whether steps are being left out, until the tape's `left` runs out.
    rests: bool = False
    has_rested: bool = False


class Tape(NamedTuple):
    #: The steps that may be added before the next full check.
    left: int = 0
    #: (newest entry or None for a gap, the same for those before, its form if it is packed), or None.
    copied: Any = None
    cut: Cut | None = None
    streams: tuple[int, ...] = ()
    progress: _Progress = _Progress()


class Reviewer(Rule):
    name = "reviewer"
    start = Tape()

    def __init__(self, spec: Spec, rules: Sequence[Rule], pace: Pace) -> None:
        super().__init__(spec, None)
        self.rules, self._pace = rules, pace
        self._prepared: dict[tuple[Field, Layout], tuple[Roles, Cutter]] = {}
        #: For the coverage, as of the latest review: why the rules across steps are idle, and the roles that held.
        self.obstacle: str | None = None
        self.roles_seen: Roles = {}
        #: Whether one call has brought several records, which may be runs of steps from several envs.
        self.sees_runs = False
        #: The rules that have warned, and so were not idle.
        self.warned = frozenset[str | None]()
        #: By name, the rules that no review has yet given anything to judge, and why. Only live steps are counted.
        self.waiting = {rule.name: TOO_FEW_STEPS for rule in rules if pace is Pace.LIVE}

    def runs_on(self, layout: Layout, values: bool) -> bool:
        return values and layout.reviewed and not layout.partial

    def why_idle_on(self, rule: Rule, root: Field, layout: Layout) -> str | None:
        known = {**self._prepare(root, layout)[0], **self.roles_seen}
        may_be_ordered = layout.order is not Order.NONE or (
            self._pace is Pace.LIVE and "next_observation" in known
        )
        if self.obstacle == _UNREADABLE:
            return _UNREADABLE
        if rule.across_steps and not may_be_ordered:
            return "the steps have no known order"
        obstacle = self.obstacle if rule.across_steps and rule.name not in self.warned else None
        is_one_stream = self._pace is not Pace.LIVE and set(layout.leading) <= {"time", 1}
        if rule.across_streams and is_one_stream and rule.name not in self.warned:
            obstacle = obstacle or ONE_STREAM
        return rule.why_no_review(known) or obstacle or self.waiting.get(rule.name)

    def _prepare(self, root: Field, layout: Layout) -> tuple[Roles, Cutter]:
        key = root, Layout(layout.leading, order=layout.order)
        if (found := self._prepared.get(key)) is None:
            known = roles.completed(root, self.spec.roles)
            if len(self._prepared) > 64:
                self._prepared = {}
            cutter = Cutter(root, layout, known, self._pace is Pace.LIVE, roles_kept_whole(self.rules))
            found = self._prepared[key] = known, cutter
        return found

    # Gathering.

    def check(self, window: Window, tape: Tape) -> Tape:
        return self.safely(self._gather, window, tape)

    def safely(self, step: Callable[[Window, Tape], Tape], window: Window, tape: Tape) -> Tape:
        """A review can only warn, so a failure in it must not stop the program. The steps so far are given up."""
        try:
            return step(window, tape)
        except Exception as error:
            window.unchecked.append(((), f"the review of many steps failed: {escape(repr(error))}"))
            return Tape(progress=tape.progress._replace(pieces=(), steps=0, seen=tape.progress.seen + 1))

    def _gather(self, window: Window, tape: Tape) -> Tape:
        known, cutter = self._prepare(window.root, window.layout)
        if devices.is_capturing():
            return self.after_gap(tape)
        cut = cutter.cut(window.record)
        entry = cut and cut.copy(window.record)
        if cut is None or entry is None or not cut.length(entry):
            if cutter.is_on_accelerator(window.record):
                self.obstacle = _UNREADABLE
            tape = self._condense(tape)
            return self.after_gap(
                tape._replace(progress=tape.progress._replace(records=tape.progress.records + 1))
            )
        streams = tuple(window.numbers[: cut.streams] if window.numbers else range(cut.streams))
        if cut != tape.cut or streams != tape.streams:
            tape = self._without_too_few(tape)
            progress = self.finish(window, tape, ahead=1).progress
            tape = Tape(
                self._wait(cut, progress), None, cut, streams, progress._replace(roles=known, rests=False)
            )
        if tape.progress.rests and tape.left > cut.length(entry):
            return tape._replace(left=tape.left - cut.length(entry))
        if tape.progress.rests:
            progress = tape.progress._replace(rests=False, due=tape.progress.seen + _LONGEST_WAIT)
            tape = Tape(self._wait(cut, progress), _GAP, cut, streams, progress)
        tape = Tape(tape.left - cut.length(entry), (entry, tape.copied, None), cut, streams, tape.progress)
        overdraft = 0
        if window.layout.deferred and any(devices.reductions(describe(x)) for x in entry):
            overdraft = min(_MOST_PUT_OFF * cut.length(entry), _MORE_ROOM * _MOST_BYTES // cut.step_bytes)
        if tape.left + overdraft > 0 and window.starts is None:
            return tape
        return self._take_in(window, tape, cut, cut.length(entry))

    def _without_too_few(self, tape: Tape) -> Tape:
        """Live steps that end before there are enough to review are not worth condensing."""
        if self._pace is not Pace.LIVE or tape.cut is None or tape.progress.rests:
            return tape
        copied = self._wait(tape.cut, tape.progress) - tape.left
        if tape.progress.steps + copied >= _FIRST_REVIEW:
            return tape
        return tape._replace(
            copied=None, progress=tape.progress._replace(seen=tape.progress.seen + max(copied, 0))
        )

    def catch_up(self, window: Window, tape: Tape) -> Tape:
        if tape.left > 0 or tape.cut is None:
            return tape
        return self._take_in(window, tape, tape.cut, 0)

    def _take_in(self, window: Window, tape: Tape, cut: Cut, newest: int) -> Tape:
        """Condense the copies, of which the last has `newest` steps, and review them if that is due."""
        tape = self._condense(tape)
        progress = tape.progress
        if window.starts is not None and len(window.starts) == newest:
            columns = progress.pieces[-1].columns
            columns["linked", ()] = columns["linked", ()].copy()
            columns["linked", ()][-len(window.starts) :][window.starts] = False
        if self._pace is Pace.AT_ONCE or progress.steps >= self._capacity(cut, progress):
            tape = self.finish(window, tape)
            if self._pace is Pace.LIVE and cut.step_bytes > _LARGE_STEP:
                return tape._replace(left=_REST, progress=tape.progress._replace(rests=True, has_rested=True))
        elif self._pace is Pace.LIVE and progress.seen >= progress.due:
            tape = self._review(window, tape)
        return tape._replace(left=self._wait(cut, tape.progress))

    def _wait(self, cut: Cut, progress: _Progress) -> int:
        """The steps that may be copied before they are condensed."""
        waits = {
            Pace.LIVE: min(progress.due - progress.seen, _MOST_COPIED),
            Pace.STORED: MOST_STEPS,
            Pace.AT_ONCE: 0,
        }
        return min(
            waits[self._pace], self._capacity(cut, progress) - progress.steps, _MOST_BYTES // cut.step_bytes
        )

    def _capacity(self, cut: Cut, progress: _Progress) -> int:
        if progress.has_rested and cut.step_bytes > _LARGE_STEP:
            return _BETWEEN_RESTS
        return min(MOST_STEPS, MOST_ROWS // cut.streams)

    def _condense(self, tape: Tape) -> Tape:
        cells, cell, progress = [], tape.copied, tape.progress
        while cell is not None:
            cells.append(cell)
            cell = cell[1]
        given = packing.entries(cells[::-1])
        count = sum(entry.records if isinstance(entry, Run) else entry is not None for entry in given)
        if tape.cut is None or not count:
            return tape
        with np.errstate(all="ignore"):
            piece = condense(tape.cut, given, progress.roles, progress.records + count)
            first = Excerpt([piece], tape.cut, progress.roles, frozenset(), Layout(), not progress.seen)
            if more := find_successor(first):  # only now can the observations' elements still be kept
                self.roles_seen = {**progress.roles, **more}
                progress = progress._replace(roles=self.roles_seen)
                piece = condense(tape.cut, given, progress.roles, progress.records + count)
        steps = len(piece.columns["linked", ()])
        progress = progress._replace(
            pieces=(*progress.pieces, piece),
            steps=progress.steps + steps,
            seen=progress.seen + steps,
            records=progress.records + count,
        )
        return tape._replace(copied=_GAP if given[-1] is None else None, progress=progress)

    def after_gap(self, tape: Tape) -> Tape:
        return (
            tape
            if tape.copied and tape.copied[0] is None
            else tape._replace(copied=(None, tape.copied, None))
        )

    def allow_for(self, tape: Tape, other: Tape) -> Tape:
        """What was said on an insert that was then refused must not refuse every later one."""
        said = tape.progress.said | other.progress.said
        return (
            tape if said == tape.progress.said else tape._replace(progress=tape.progress._replace(said=said))
        )

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        cut = self._prepare(code.root, code.layout)[1].cut(code.example)
        if self._pace is Pace.AT_ONCE:
            raise fast.Unsupported
        if cut is None:
            return state
        default, own = code.constant(tuple(range(cut.streams))), f"tuple(streams[:{cut.streams}])"
        code.lines.append(f"left, copied, cut, numbers, progress = {state}")
        is_usual = (
            f"streams is None or streams is {code.usual_streams}" if code.usual_streams else "streams is None"
        )
        code.require(f"cut is {code.constant(cut)}", f"numbers == ({default} if {is_usual} else {own})")
        before = "copied" if code.layout.follows else "(None, copied, None)"
        packed = packing.write(code, cut)
        as_row = packed and f"1, ({packed.row}, {before}, {code.constant(packed.form)})"
        as_arrays = f"{code.constant(cut.length)}(entry := {code.constant(cut.copy)}(record)), (entry, {before}, None)"
        either = (
            f"({as_row}) if {packed.is_one_step} else ({as_arrays})"
            if packed and packed.is_one_step
            else None
        )
        copy = either or as_row or as_arrays
        if cut.step_bytes > _LARGE_STEP and self._pace is Pace.LIVE and cut.time is None:
            copy = f"(1, copied) if progress.rests else ({copy})"
        elif cut.step_bytes > _LARGE_STEP:
            code.require("not progress.rests")
        code.lines.append(f"steps, copied = {copy}")
        code.require("0 < steps < left")
        return code.named_tuple(Tape, "left - steps", "copied", "cut", "numbers", "progress")

    # Reviewing.

    def finish(self, window: Window, tape: Tape, ahead: int = 0) -> Tape:
        """Review what has gathered, and start afresh. `ahead` counts the records that have come since."""
        tape = self._condense(tape)
        if tape.progress.steps >= (_FIRST_REVIEW if self._pace is Pace.LIVE else 1):
            tape = self._review(window, tape, ahead)
        return tape._replace(progress=tape.progress._replace(pieces=(), steps=0))

    def _review(self, window: Window, tape: Tape, ahead: int = 0) -> Tape:
        progress, said = tape.progress, tape.progress.said
        assert tape.cut is not None
        is_start = progress.seen == progress.steps
        written = frozenset(self.spec.roles)
        layout = window.layout._replace(order=Order.STORED_WITH_RESETS) if self.sees_runs else window.layout
        excerpt = Excerpt(progress.pieces, tape.cut, progress.roles, written, layout, is_start)
        with np.errstate(all="ignore"):
            if more := find_successor(excerpt):
                self.roles_seen = {**progress.roles, **more}
                excerpt = Excerpt(progress.pieces, tape.cut, self.roles_seen, written, layout, is_start)
            for finding, reviewed in self._findings(window, excerpt):
                key = finding.violation.rule, finding.is_note, finding.violation.path
                if key not in said:
                    said = said | {key} if self._pace is Pace.LIVE else said
                    self._report(window, reviewed, finding, progress.records + ahead)
        is_early = progress.seen < self._capacity(tape.cut, progress)
        wait = max(progress.seen // 4, _FIRST_REVIEW - 1) if is_early else _LONGEST_WAIT
        return tape._replace(
            progress=progress._replace(due=progress.seen + wait, said=said, roles=excerpt.roles)
        )

    def confirmed_roles(self, tape: Tape) -> Roles:
        """The roles that the latest steps have borne out."""
        progress = self._condense(tape).progress
        if tape.cut is None or not progress.pieces:
            return {role: path for role, path in progress.roles.items() if role in _HARMLESS}
        with np.errstate(all="ignore"):
            return Excerpt(
                progress.pieces, tape.cut, progress.roles, frozenset(), Layout(), False
            ).confirmed_roles()

    def _findings(self, window: Window, excerpt: Excerpt) -> Iterator[tuple[Finding, Excerpt]]:
        if excerpt.rows >= 2 * _FIRST_REVIEW and self._pace is not Pace.AT_ONCE:
            self.obstacle = None if excerpt.in_order else _NOT_IN_ORDER
        dealt = dealt_out(excerpt)
        for rule in self.rules:
            if rule.why_no_review(excerpt.roles) is None and (excerpt.cut.ordered or not rule.across_steps):
                try:
                    if rule.name in self.waiting:
                        reasons = {**self.waiting, rule.name: rule.why_nothing_shows(dealt or excerpt)}
                        self.waiting = {name: why for name, why in reasons.items() if why}
                    yield from ((finding, excerpt) for finding in rule.review(excerpt))
                    # N-step transitions look just like turns, so those are good for a warning and for no more.
                    more = rule.review(dealt) if dealt and rule.across_steps else ()
                    yield from ((finding, dealt) for finding in more if dealt and not finding.is_note)
                except Exception as error:  # a review can only warn, so it must not stop the program either
                    window.unchecked.append(((), f"the rule {rule.name} failed: {escape(repr(error))}"))

    def _report(self, window: Window, excerpt: Excerpt, finding: Finding, newest: int) -> None:
        violation = finding.violation
        self.warned |= set() if finding.is_note else {violation.rule}
        if self._pace is not Pace.LIVE and finding.where is not None:
            records, times = (excerpt.column(kind)[finding.where].tolist() for kind in ("record", "time"))
            streams = np.nonzero(finding.where)[1].tolist()
            places = [
                (newest - record, excerpt.cut.position(time, stream))
                for record, time, stream in zip(records, times, streams, strict=True)
            ]
            violation = dataclasses.replace(violation, index=places[0][1] or None)
            window.earlier[violation] = places
        (window.notes if finding.is_note else window.warnings).append(violation)
