"""What a rule is, and what it is shown."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from specguard.arrays.devices import Later
from specguard.checking.evidence.excerpt import Excerpt
from specguard.checking.layout import Layout, Order
from specguard.checking.quick import QuickTest
from specguard.checking.steps import Mask, StepReader, Steps
from specguard.report import Path, Report, Violation
from specguard.report.text import plural
from specguard.spec import Field, Spec

NO_ROLE = "no field is known to have a role that they need"
ONE_STREAM = "the steps come as one stream, with no env axis"
TOO_FEW_STEPS = "too few steps so far"


class Finding(NamedTuple):
    """What a review has found: a warning or a note, and the steps that show it."""

    violation: Violation
    where: Mask | None
    is_note: bool = False


def how_many(steps: Mask, noun: str = "step") -> str:
    return plural(int(np.count_nonzero(steps)), noun)


class Rule:
    """One rule, for one spec. It judges in one of two ways, and may have both.

    `check` judges each record as it comes, by roles that the user has written, and may find a fault. What it remembers
    between steps is a value that it is handed and hands back. It never changes that value in place, since the step
    may yet go unstored.

    `review` is used where `check` cannot be. It weighs many steps at a time, by roles that may be guessed. It
    remembers nothing, and finds only warnings and notes.
    """

    #: As in `rules: {NAME: false}`.
    name: ClassVar[str]
    #: Which of the two ways it has.
    checks: ClassVar[bool] = True
    reviews: ClassVar[bool] = False
    #: The roles that it needs. A rule that needs none looks at the record itself, not at its steps.
    needs: ClassVar[tuple[str, ...]] = ()
    #: Whether it compares a step with the one before, and so needs the steps in order.
    across_steps: ClassVar[bool] = False
    #: Whether it compares parallel envs with each other.
    across_streams: ClassVar[bool] = False
    #: The cause in a few words, to follow "the field has", and the advice.
    problem: ClassVar[str]
    hint: ClassVar[str]
    #: Its state before the first step.
    start: ClassVar[Any] = None

    def __init__(self, spec: Spec, buffer: weakref.ref[Any] | None) -> None:
        """`buffer` is given where it may keep the very arrays that are inserted."""
        self.spec = spec

    # Record by record.

    def why_idle(self) -> str | None:
        """What keeps `check` from applying to this spec and buffer, if anything does."""
        if not self.spec.roles.keys() >= set(self.needs):
            return "the spec lacks a role that they need" if self.spec.roles else "the spec has no roles"
        return None

    def runs_on(self, layout: Layout, values: bool) -> bool:
        """Whether `check` applies to records with this layout."""
        readable = values and not layout.partial
        return not self.needs or (readable and (layout.order is not Order.NONE or not self.across_steps))

    def check(self, window: Window, state: Any) -> Any:
        """Report what breaks the rule to `window`, and return the new state."""
        raise NotImplementedError

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        """Write tests that pass only where `check` would report nothing, and return the new state's source."""
        raise NotImplementedError

    def after_plain_ends(self, state: Any) -> Any:
        """The new state, if the rule can tell it from this alone; and otherwise None.

        Some streams ended an episode at the last step. Each of them now starts elsewhere, and all others follow on.
        """
        return None

    def watched_streams(self, state: Any) -> Collection[int] | None:
        """The streams in which even an ordinary step changes the state. None if it may in all of them."""
        return ()

    def after_gap(self, state: Any) -> Any:
        """The state when the next step need not follow the last."""
        return state

    def after_emptying(self, state: Any) -> Any:
        return self.after_gap(state)

    def allow_for(self, state: Any, other: Any) -> Any:
        """The state when the step before may instead have been one that was lost, or one of another thread."""
        return state

    def suspicion(self, state: Any) -> int:
        """How far the state has come towards a finding."""
        return 0

    # Many steps at a time.

    def why_no_review(self, roles: Mapping[str, Path]) -> str | None:
        return None if roles.keys() >= set(self.needs) else NO_ROLE

    def why_nothing_shows(self, excerpt: Excerpt) -> str | None:
        """For the coverage: why `review` could find nothing in these steps, whatever mistake they had."""
        return None

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        raise NotImplementedError

    def finding(
        self,
        path: Path,
        where: Mask | None,
        expected: str,
        actual: str,
        hint: str = "",
        problem: str = "",
        is_note: bool = False,
    ) -> Finding:
        """The `hint` and the `problem` are by default the rule's own."""
        hint, problem = hint or self.hint, problem or self.problem
        return Finding(
            Violation("trajectory", path, expected, actual, hint, None, problem, self.name), where, is_note
        )


class Window:
    """One record as the rules see it, and what they found in it."""

    #: Set where the record has steps: they, and the number of each of their streams.
    now: Steps
    streams: Sequence[int]
    #: Set where the steps are in order: the step before each, and whether there is one.
    before: Steps
    linked: Mask
    #: For a record of several episodes, the times at which one begins.
    starts: Mask | None = None

    def __init__(
        self, record: Any, root: Field, layout: Layout, numbers: Sequence[int] | None = None
    ) -> None:
        """`numbers` are those of the record's streams, where it holds only some."""
        self.numbers = numbers
        self.record, self.root, self.layout, self.order = record, root, layout, layout.order
        self.reader = StepReader(layout.leading, root if layout.lists else None)
        self.faults: list[Violation] = []
        self.warnings: list[Violation] = []
        self.notes: list[Violation] = []
        self.unchecked = self.reader.unread
        #: Findings that depend on numbers which are still on an accelerator.
        self.later: list[Later[Report]] = []
        #: For each finding, the position along the leading axes of every step that shows it, in order of time.
        self.positions: dict[Violation, list[tuple[int, ...]]] = {}
        #: The same for the findings of a review, each position with how many records ago it was.
        self.earlier: dict[Violation, list[tuple[int, tuple[int, ...]]]] = {}

    @functools.cached_property
    def follows_on(self) -> Mask | None:
        """Whether each step starts where the one before ended; None if the observations do not compare."""
        return self.now.starts_where_ended(self.before)

    def added_to(self, report: Report) -> Report:
        """The report with what the rules have found."""
        if not (self.faults or self.warnings or self.notes or self.unchecked):
            return report
        return dataclasses.replace(
            report,
            violations=(*report.violations, *self.faults),
            warnings=(*report.warnings, *self.warnings),
            notes=(*report.notes, *self.notes),
            unchecked=(*report.unchecked, *self.unchecked),
        )

    def report(
        self,
        rule: Rule,
        role: str,
        where: Mask,
        expected: str,
        actual: str,
        weak: bool = False,
        back: int = 0,
        hint: str = "",
        below: Path = (),
    ) -> None:
        """Report the steps that `where` marks, if any. `weak` evidence only warns.

        `back=1` blames the step before each. For a record's first step, that is at a time of -1.
        `below` leads from the role's field to the part of it that is at fault.
        """
        if not np.count_nonzero(where):
            return
        positions = [self.reader.index(time - back, stream) for time, stream in np.argwhere(where).tolist()]
        hint = f"{hint or rule.hint}\nIf this is intended, put `rules: {{{rule.name}: false}}` in the spec."
        path, first = (*rule.spec.roles[role], *below), tuple(max(at, 0) for at in positions[0])
        violation = Violation("trajectory", path, expected, actual, hint, first, rule.problem, rule.name)
        (self.warnings if weak else self.faults).append(violation)
        self.positions[violation] = positions

    def report_agents(
        self, rule: Rule, role: str, below: Path, wrong: Mask, weak: Mask, expected: str, actual: str
    ) -> None:
        """`report`, for marks that are [time, stream, agent]. Those that are also `weak` only warn."""
        for marks, is_weak in ((wrong & ~weak, False), (wrong & weak, True)) if wrong.any() else ():
            if marks.any():
                whose = f", for agent {np.argwhere(marks)[0, 2]}" if marks.shape[2] > 1 else ""
                self.report(
                    rule, role, np.asarray(marks.any(axis=2)), expected, actual + whose, is_weak, below=below
                )
