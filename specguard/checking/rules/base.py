"""What a rule is, and what it is shown."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from specguard.checking.layout import Layout
from specguard.checking.quick import QuickTest
from specguard.checking.steps import Mask, StepReader, Steps
from specguard.report import Path, Violation
from specguard.spec import Field, Spec


class Rule:
    """One rule, for one spec.

    What it remembers between steps is a value that it is handed and hands back. It never changes that value in
    place, since the step may yet go unstored.
    """

    #: As in `rules: {NAME: false}`.
    name: ClassVar[str]
    #: The roles that the spec must have. A rule that needs none looks at the record itself, not at its steps.
    needs: ClassVar[tuple[str, ...]] = ()
    #: Whether it compares a step with the one before, and so needs the steps in order.
    across_steps: ClassVar[bool] = False
    #: The cause in a few words, to follow "the field has", and the advice.
    problem: ClassVar[str]
    hint: ClassVar[str]
    #: Its state before the first step.
    start: ClassVar[Any] = None

    def __init__(self, spec: Spec, buffer: weakref.ref[Any] | None) -> None:
        """`buffer` is given where it may keep the very arrays that are inserted."""
        self.spec = spec

    def why_idle(self) -> str | None:
        """What keeps it from applying to this spec and buffer, if anything does."""
        if not self.spec.roles.keys() >= set(self.needs):
            return "the spec lacks a role that they need" if self.spec.roles else "the spec has no roles"
        return None

    def check(self, window: Window, state: Any) -> Any:
        """Report what breaks the rule to `window`, and return the new state."""
        raise NotImplementedError

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        """Write tests that pass only where `check` would report nothing, and return the new state's source."""
        raise NotImplementedError

    def after_gap(self, state: Any) -> Any:
        """The state when the next step need not follow the last."""
        return state

    def after_emptying(self, state: Any) -> Any:
        return self.after_gap(state)

    def allow_for(self, state: Any, other: Any) -> Any:
        """The state when the step before may instead have been one that was lost, or one of another thread."""
        return state


class Window:
    """One record as the rules see it, and what they found in it."""

    #: Set where the record has steps: they, and the number of each of their streams.
    now: Steps
    streams: Sequence[int]
    #: Set where the steps are in order: the step before each, and whether there is one.
    before: Steps
    linked: Mask

    def __init__(self, record: Any, root: Field, layout: Layout) -> None:
        self.record, self.root, self.layout, self.order = record, root, layout, layout.order
        self.reader = StepReader(layout.leading)
        self.faults: list[Violation] = []
        self.warnings: list[Violation] = []
        self.unchecked: list[tuple[Path, str]] = []
        #: For each finding, the position along the leading axes of every step that shows it, in order of time.
        self.positions: dict[Violation, list[tuple[int, ...]]] = {}

    @functools.cached_property
    def follows_on(self) -> Mask | None:
        """Whether each step starts where the one before ended; None if the observations do not compare."""
        return self.now.starts_where_ended(self.before)

    def report(
        self,
        rule: Rule,
        role: str,
        where: Mask,
        expected: str,
        actual: str,
        weak: bool = False,
        back: int = 0,
    ) -> None:
        """Report the steps that `where` marks, if any. `weak` evidence only warns.

        `back=1` blames the step before each. For a record's first step, that is at a time of -1.
        """
        if not np.count_nonzero(where):
            return
        positions = [self.reader.index(time - back, stream) for time, stream in np.argwhere(where).tolist()]
        hint = f"{rule.hint}\nIf this is intended, put `rules: {{{rule.name}: false}}` in the spec."
        path, first = rule.spec.roles[role], tuple(max(at, 0) for at in positions[0])
        violation = Violation("trajectory", path, expected, actual, hint, first, rule.problem, rule.name)
        (self.warnings if weak else self.faults).append(violation)
        self.positions[violation] = positions
