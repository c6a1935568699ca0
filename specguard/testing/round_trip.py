"""Runs of generated steps through new buffers, until a sample shows a step that never went in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from specguard.arrays import containers, memory
from specguard.checking import Checker, Layout
from specguard.report import Report, ValidationError, Violation
from specguard.report.errors import compose
from specguard.report.text import escape, plural
from specguard.spec import Spec
from specguard.strategies import examples
from specguard.strategies.drafts import framework_named
from specguard.testing import randomness
from specguard.testing.driving import Driver, is_torchrl
from specguard.testing.inserted_steps import InsertedSteps

__tracebackhide__ = __unittest = True

#: Short runs are sampled after every insert, so that a fault is met at the insert that causes it.
_SHORT_RUN, _SHORT_RUNS = 40, 6
_LONG_RUN_SAMPLES = 60
_KEEPS_REFERENCE = (
    "The buffer keeps the array itself, so a later write to it changes the stored step.\n"
    "Fix: store a copy. If callers never reuse an array, pass overwrite=False."
)


def find_failure(
    make_buffer: Callable[[], Any],
    spec: Spec,
    insert: Any,
    sample: Any,
    framework: str | None,
    steps: int,
    overwrite: bool,
) -> str | None:
    """The message for the first fault found."""
    with randomness.seeded():
        framework = framework_named(framework or ("torch" if is_torchrl(make_buffer()) else "numpy"))
    with randomness.seeded():  # afresh, as torch may only now have been imported
        short = examples.runs(spec, min(steps, _SHORT_RUN) + 1, framework, _SHORT_RUNS)
        short += examples.runs(spec, min(steps, _SHORT_RUN) + 1, framework, 1, extreme=True)
        long = examples.runs(spec, steps + 1, framework, 1) if steps > _SHORT_RUN else []
        # Overwriting comes last, so that whatever fails only then is known to be caused by it.
        runs_to_try = [(draft, False) for draft in (*short, *long)]
        runs_to_try += [(draft, True) for draft in (short[0], *long) if overwrite]
        sampled = False
        for draft, overwrites in runs_to_try:
            buffer = make_buffer()
            run = _Run(
                Driver(buffer, spec, insert, sample), InsertedSteps(draft, framework), spec, overwrites
            )
            try:
                report = run.first_fault()
            except ValidationError as error:  # a guarded buffer saw it first
                return str(error)
            if not report.ok:
                name, inserts = escape(type(buffer).__name__), plural(run.inserted, "insert")
                return compose(report, f"after {inserts}, {name} gave back a step that never went in")
            sampled = sampled or run.sampled
            early_error = run.early_error
    if not sampled and early_error is not None:
        raise early_error
    return None if sampled else f"{escape(type(buffer).__name__)} never gave back a step, so none was checked"


class _Run:
    def __init__(self, driver: Driver, steps: InsertedSteps, spec: Spec, overwrites: bool) -> None:
        self._driver, self._steps, self._spec, self._overwrites = driver, steps, spec, overwrites
        self._checker = Checker(spec, autograd=False)
        self.inserted, self.sampled = 0, False
        #: What `sample` raised before it had ever worked.
        self.early_error: Exception | None = None

    def first_fault(self) -> Report:
        length = self._steps.length
        other = self._steps.step(0)
        every = max(1, length // _LONG_RUN_SAMPLES)
        while self.inserted < length:
            step = self._steps.next_step()
            self._driver.insert(step)
            self.inserted += 1
            for path, leaf in containers.leaves(step) if self._overwrites else ():
                if memory.region(leaf) is not None:
                    leaf[...] = containers.get(other, path)
            if self.inserted % every == 0 or self.inserted == length:
                for record, layout in self._sample():
                    if not (report := self._compare(record, layout)).ok:
                        return report
        return Report()

    def _sample(self) -> list[tuple[Any, Layout]]:
        try:
            records = self._driver.sample(self.inserted)
        except Exception as error:
            # A buffer with a batch size of its own may refuse until it holds that many steps.
            if self.sampled or isinstance(error, ValidationError):
                raise
            self.early_error = error
            return []
        self.sampled = self.sampled or bool(records)
        return records

    def _compare(self, record: Any, layout: Layout) -> Report:
        report = self._check_form(record, layout)
        if not report.ok and self._check_form(record, layout._replace(leading=())).ok:  # one step at a time
            report, layout = Report(), layout._replace(leading=())
        if not report.ok:
            return report
        faults = self._steps.faults(record, batched=bool(layout.leading))
        return Report(tuple(map(_as_aliasing, faults) if self._overwrites else faults))

    def _check_form(self, record: Any, layout: Layout) -> Report:
        """The sample's form. Its values are held against what was inserted, which says more."""
        return self._checker.check(record, layout, values=False).report


def _as_aliasing(fault: Violation) -> Violation:
    problem = "values that were written to the caller's array after the insert"
    return dataclasses.replace(fault, code="aliasing", hint=_KEEPS_REFERENCE, problem=problem)
