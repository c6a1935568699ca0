"""The one pipeline. `check`, guards, scans and the assertions all judge their records here."""

from __future__ import annotations

import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from specguard import registry
from specguard.arrays import containers, describe, devices
from specguard.arrays.devices import Later
from specguard.checking import device_steps
from specguard.checking.history import History
from specguard.checking.layout import Layout
from specguard.checking.plan import Plan
from specguard.checking.reviewer import Pace, Reviewer
from specguard.checking.rules import ReusedArray, Rule, Window
from specguard.checking.rules.outside import OutsideRule
from specguard.checking.steps import Mask, Steps, Unreadable, holds_numbers
from specguard.report import OK, Path, Report, Violation
from specguard.report.results import Coverage, merge
from specguard.report.text import dotted
from specguard.spec import Spec
from specguard.spec.field import walk
from specguard.spec.model import OUTSIDE_RULE, RULES
from specguard.spec.roles import Roles

_MOST_PLANS = 64
_NOTHING = frozenset[Path]()
_MISSHAPEN = ("batch_axis", "shape", "structure", "missing_field")


class Verdict(NamedTuple):
    report: Report
    #: What the checker will remember if the record is stored.
    history: History
    #: For each finding of a trajectory rule, the position along the leading axes of every step that shows it.
    positions: Mapping[Violation, list[tuple[int, ...]]] = {}
    #: Whether a fault in a field that has a role kept the trajectory rules from running.
    rules_blocked: bool = False
    #: The positions for the findings of a review, each with how many records before this one it lies.
    earlier: Mapping[Violation, list[tuple[int, tuple[int, ...]]]] = {}
    #: With a `deferred` layout, what the rules have left on an accelerator. Settle it only if the record is stored.
    later: Sequence[Later[Report]] = ()


class ThreadState(threading.local):
    """Each thread is an actor of its own, whose steps follow its own and no other's."""

    def __init__(self, start: History) -> None:
        #: The history as of the last stored step, and as of the last one that was offered, stored or not.
        self.stored = self.offered = start
        #: An offered history, and that of the lost step which it may have followed. A retry may follow that too.
        self.followed: tuple[History, History | None] = start, None
        #: The history of the steps whose check was deferred, as far as they have been judged. Any thread may update it.
        self.late = [start]


class Checker:
    """Judges the records of one buffer or source. A record counts as stored only once it is committed."""

    def __init__(
        self,
        spec: Spec,
        rules: Iterable[type[Rule]] = (),
        *,
        buffer: weakref.ref[Any] | None = None,
        ignore: frozenset[Path] = frozenset(),
        autograd: bool = True,
        lists: bool = True,
        more_rules: Sequence[Rule] = (),
        pace: Pace | None = None,
        deferred: bool = False,
    ) -> None:
        """`buffer` is for one that may keep inserted arrays. `ignore`, `autograd`, `lists` and `deferred` hold for
        every layout.

        With a `pace`, the rules also review many steps at a time. Any `rules` bring the registered ones with them.
        """
        self.spec, self._ignore, self._autograd, self._deferred = spec, ignore, autograd, deferred
        self._lists = lists
        wanted = [kind(spec, buffer) for kind in rules]
        wanted += [kind(spec, buffer) for kind in registry.rules()] if wanted else []
        on = [rule for rule in wanted if spec.rules.get(rule.name, True)]
        self._rules = [rule for rule in on if rule.checks and not rule.why_idle()]
        reviewing = [rule for rule in on if rule.reviews and rule not in self._rules]
        self._reviewer = Reviewer(spec, reviewing, pace) if pace and reviewing else None
        self._idle = {
            rule.name: "turned off in the spec"
            if rule not in on
            else rule.why_idle() or "the steps have no known order"
            for rule in wanted
            if rule not in self._rules and not (self._reviewer and rule in reviewing)
        }
        missing = {name for name, is_on in spec.rules.items() if is_on} - {rule.name for rule in wanted}
        self._idle |= dict.fromkeys(sorted(filter(OUTSIDE_RULE.fullmatch, missing)), "not installed")
        self._outside = [rule for rule in reviewing if isinstance(rule, OutsideRule)] if pace else []
        self._rules += [*more_rules, *filter(None, [self._reviewer])]
        self.reuse = next((rule for rule in self._rules if isinstance(rule, ReusedArray)), None)
        self._reuse_at = self._rules.index(self.reuse) if self.reuse else 0
        self._plans: dict[tuple[Layout, bool], Plan] = {}
        self.era = 0
        #: The history of whichever thread has stored a step last.
        self.latest = History(None, {}, tuple(rule.start for rule in self._rules), self.era)
        self.thread = ThreadState(self.latest)

    def plan(self, layout: Layout, values: bool = True) -> Plan:
        plan = self._plans.get((layout, values))
        if plan is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans = {}
            own = layout._replace(
                ignore=layout.ignore | self._ignore,
                autograd=layout.autograd and self._autograd,
                deferred=self._deferred,
                lists=layout.lists and self._lists,
            )
            plan = self._plans[layout, values] = Plan(self.spec, own, values, self._rules)
        return plan

    def coverage(self, layout: Layout, values: bool = True) -> Coverage:
        """What the check of a record with this layout takes in."""
        plan, fields, unchecked = self.plan(layout, values), [], {}
        for path, field in walk(plan.engine.spec.root):
            if field.kind == "array":
                fields.append(dotted(path))
            elif field.extra == "allow":
                unchecked[f"other keys of {dotted(path)}" if path else "other keys"] = "not in the spec"
        ran = tuple(rule.name for rule in plan.rules.values() if rule.name in RULES)
        why = (
            "values are not read"
            if not values
            else "the steps come in parts"
            if layout.partial
            else "the steps have no known order"
        )
        idle = {rule.name: why for rule in self._rules if rule.name in RULES and rule.name not in ran}
        if (reviewer := self._reviewer) is not None:
            runs, root = reviewer.runs_on(layout, values), plan.engine.spec._sized
            reasons = {r.name: reviewer.why_idle_on(r, root, layout) if runs else why for r in reviewer.rules}
            reasons |= {rule.name: reasons[rule.name] or rule.obstacle for rule in self._outside}
            ran += tuple(name for name, reason in reasons.items() if reason is None)
            idle |= {name: reason for name, reason in reasons.items() if reason}
        idle |= self._idle
        if not values:
            unchecked["values"], idle = "values=False", idle or dict.fromkeys(RULES, why)
        return Coverage(tuple(fields), unchecked, tuple(sorted(ran, key=_place_in_list)), idle)

    @property
    def outlook(self) -> object:
        """It changes whenever the steps so far change the coverage."""
        return self._reviewer and (
            self._reviewer.obstacle,
            len(self._reviewer.roles_seen),
            self._reviewer.warned,
            self._reviewer.waiting,
            *(rule.obstacle for rule in self._outside),
        )

    def trusted_roles(self) -> Roles:
        """The written roles, and the guessed ones that the steps so far have borne out."""
        confirmed = self._reviewer.confirmed_roles(self.latest.states[-1]) if self._reviewer else {}
        return {**confirmed, **self.spec.roles}

    def check(
        self,
        record: Any,
        layout: Layout,
        values: bool = True,
        report: Report | None = None,
        starts: Mask | None = None,
    ) -> Verdict:
        """Judge the record that comes after those committed so far. `report` is the engine's, if it is known.

        `starts` marks the times at which the record's steps do not follow those before.
        """
        history = self._in_era(self.thread.stored, self.era)
        return self._check(record, self.plan(layout, values), history, report, starts=starts)

    def offer(
        self,
        records: Sequence[Any],
        plan: Plan,
        reports: Sequence[Report],
        streams: Sequence[Sequence[int] | None],
    ) -> list[Verdict]:
        """Judge the records of one insert, given what the plan's engine has found in each.

        `streams` numbers the streams of each record, where it holds only some.

        If the insert before went unstored, the program may try it again or go on to the next step. So the
        records may follow either the last stored step or that one. The same records get the same verdict again.
        """

        def check_after(history: History) -> list[Verdict]:
            verdicts = []
            for record, report, numbers in zip(records, reports, streams, strict=True):
                verdicts.append(self._check(record, plan, history, report, numbers))
                history = verdicts[-1].history
                if verdicts[-1].report is OK and not plan.rules:  # a guard needs a quick test even then
                    plan.learn(record)
            return verdicts

        if len(records) > 1 and self._reviewer is not None:
            self._reviewer.sees_runs = True
        stored, offered = self.thread.stored, self.thread.offered
        start = self._in_era(stored, self.era)
        for other in (offered, self.latest):
            if other is not stored:
                pairs = zip(self._rules, start.states, other.states, strict=True)
                start = start._replace(states=tuple(rule.allow_for(own, new) for rule, own, new in pairs))
        verdicts = check_after(start)
        if not verdicts:
            return verdicts
        basis = None
        if offered is not stored and offered.era == self.era and any(doubts := self._doubts(verdicts)):
            if verdicts[-1].history[:2] != offered[:2]:
                states = zip(self._rules, start.states, offered.states, strict=True)
                skipped = (rule.after_gap(new) if rule.across_steps else old for rule, old, new in states)
                basis = offered._replace(states=tuple(skipped))
            elif self.thread.followed[0] is offered:
                basis = self.thread.followed[1]
            if basis is not None and self._doubts(others := check_after(basis)) < doubts:
                verdicts = others
        self.thread.offered = verdicts[-1].history
        self.thread.followed = self.thread.offered, basis
        return verdicts

    def _doubts(self, verdicts: list[Verdict]) -> tuple[int, int]:
        """What the trajectory rules have found, and what they only suspect so far."""
        states = zip(self._rules, verdicts[-1].history.states, strict=True)
        return sum(len(verdict.positions) for verdict in verdicts), sum(
            rule.suspicion(own) for rule, own in states
        )

    @property
    def watches_arrays(self) -> bool:
        """Whether `commit` has more to do than to assign the history."""
        return self.reuse is not None and self.reuse.kept != _NOTHING

    def commit(self, *histories: History) -> None:
        """Remember records that have been stored, in order."""
        thread = self.thread
        for history in histories:
            if self.reuse is not None and self.reuse.kept != _NOTHING:
                self.reuse.commit(history[2][self._reuse_at])
            thread.stored = thread.offered = self.latest = history

    def finish(self, layout: Layout) -> Verdict:
        """Review the committed steps that are still waiting. `layout` is that of the last record."""
        history, window = self.thread.stored, Window(None, self.spec._sized, layout)
        if self._reviewer is not None:
            tape = self._reviewer.safely(self._reviewer.finish, window, history.states[-1])
            history = history._replace(states=(*history.states[:-1], tape))
        return Verdict(window.added_to(OK), history, earlier=window.earlier)

    def catch_up(self, layout: Layout) -> Report:
        """Make the review that a deferred check has put off, if one is due. `layout` is that of the last record."""
        history, window = self.thread.stored, Window(None, self.spec._sized, layout)
        if self._reviewer is not None and history is self.thread.offered:
            tape = self._reviewer.safely(self._reviewer.catch_up, window, history.states[-1])
            self.thread.stored = self.thread.offered = self.latest = history._replace(
                states=(*history.states[:-1], tape)
            )
        return window.added_to(OK)

    def forget(self) -> None:
        """Mark a gap in the streams of every thread, as after the buffer is emptied or loaded."""
        self.era += 1
        if self.reuse is not None:
            self.reuse.forget()

    def _in_era(self, history: History, era: int) -> History:
        if history.era == era:
            return history
        states = zip(self._rules, history.states, strict=True)
        return History(None, {}, tuple(rule.after_emptying(state) for rule, state in states), era)

    def _after_gap(self, history: History) -> History:
        states = tuple(rule.after_gap(state) for rule, state in zip(self._rules, history.states, strict=True))
        return History(None, {}, states, self.era)

    def _check(
        self,
        record: Any,
        plan: Plan,
        history: History,
        report: Report | None = None,
        streams: Sequence[int] | None = None,
        starts: Mask | None = None,
    ) -> Verdict:
        engine = plan.engine
        if not (engine.layout.follows and engine.values):
            history = self._after_gap(history)
        for accept in plan.quick_tests if (report is None or report is OK) and starts is None else ():
            if isinstance(new := accept(record, history, streams), History):
                return Verdict(OK, new)
        if report is None:
            report = engine.check(record)
        verdict = (
            self._apply_rules(record, plan, history, report, streams, starts)
            if plan.rules
            else Verdict(report, history)
        )
        if verdict.report is OK and plan.rules:
            plan.learn(record)
        return verdict

    def _apply_rules(
        self,
        record: Any,
        plan: Plan,
        history: History,
        report: Report,
        streams: Sequence[int] | None,
        starts: Mask | None,
    ) -> Verdict:
        window, steps = Window(record, plan.engine.spec._sized, plan.engine.layout, streams), None
        window.starts = starts
        roles = {role: path for role, path in plan.roles.items() if not _is_blocked(path, report, record)}
        blocked = len(roles) < len(plan.roles)
        pending = None
        try:
            pending = device_steps.reduce(window.reader, record, roles)
            if pending is None:
                steps = window.reader.read(record, roles)
            elif not window.layout.deferred:
                steps, pending = pending.now(), None
        except Unreadable as reason:
            report = dataclasses.replace(report, unchecked=(*report.unchecked, ((), str(reason))))
        if pending is not None:
            late = Window(None, window.root, window.layout, streams)
            late.reader = window.reader
            is_gap = history.last is not None or not window.layout.follows
            judge = functools.partial(self._judge_late, late, plan, self.thread.late, is_gap, self.era)
            window.later += [pending.then(judge)] if not blocked else []
            history = history._replace(last=None, others={})
        else:
            history = self._link(window, steps, plan, history)
        states = list(history.states)
        for at, rule in plan.rules.items():
            if not rule.needs or not (steps is None or blocked):
                states[at] = rule.check(window, states[at])
        report, later = window.added_to(report), window.later
        if later and not window.layout.deferred:
            report, later = merge([report, *devices.settle(later)]), []
        history = history._replace(states=tuple(states))
        return Verdict(report, history, window.positions, blocked, window.earlier, later)

    def _link(self, window: Window, steps: Steps | None, plan: Plan, history: History) -> History:
        """Show the window its steps and those before them. Returns the history that ends with them."""
        if steps is None:
            return self._after_gap(history) if plan.across_steps else history
        window.now, numbers = steps, window.numbers
        window.streams = numbers if numbers and len(numbers) == steps.size[1] else range(steps.size[1])
        if plan.across_steps:
            # Even a blocked record leaves its readable fields, for the next step to follow.
            window.before, window.linked, history = history.advance(steps, window.streams)
            if window.starts is not None and len(window.starts) == steps.size[0]:
                window.linked[window.starts] = False
        return history

    def _judge_late(
        self, window: Window, plan: Plan, late: list[History], is_gap: bool, era: int, steps: Steps | None
    ) -> Report:
        """Apply the rules that need roles to steps that were stored a while ago. `late` holds their history."""
        history = self._in_era(late[0], era)
        history = self._link(window, steps, plan, self._after_gap(history) if is_gap else history)
        states = list(history.states)
        for at, rule in plan.rules.items():
            if rule.needs and steps is not None:
                states[at] = rule.check(window, states[at])
        late[0] = history._replace(states=tuple(states), era=era)
        return window.added_to(OK)


def _place_in_list(rule: str) -> int:
    return RULES.index(rule) if rule in RULES else len(RULES)


def _is_blocked(place: Path, report: Report, record: Any) -> bool:
    """Whether a fault keeps the field's steps from being compared. Numbers of another width still can be."""
    for fault in report.findings:
        if fault.path[: len(place)] == place[: len(fault.path)]:
            array = describe(containers.get(record, fault.path)) if fault.code == "dtype" else None
            if fault.code in _MISSHAPEN or (array is not None and not holds_numbers(array)):
                return True
    return False
