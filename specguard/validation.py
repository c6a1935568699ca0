"""`check`, `validate` and `Validator`: the checker, on one record."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

from specguard.arrays import tf_graph, tracing
from specguard.checking import Checker, Layout, Leading, Levels, Order, Pace, parse_leading, rules, screen
from specguard.checking.engine import never
from specguard.conversion import as_spec
from specguard.report import OK, Report, ValidationError, warn
from specguard.report.text import dotted, listing
from specguard.spec import Spec, roles
from specguard.spec.model import label

_Texts = str | Iterable[str]


class Validator:
    """A spec, prepared once for many records with the same leading axes.

    With `values=False` only structure, shapes, dtypes and devices are checked, and no value is read.
    `strict` makes warnings faults, and `ignore` silences causes such as "dtype:action".
    """

    __module__ = "specguard"

    def __init__(
        self, spec: Any, leading: Any = (), values: bool = True, *, strict: bool = False, ignore: _Texts = ()
    ) -> None:
        self._levels = Levels.parse(strict, ignore)
        self.spec: Spec = as_spec(spec)
        self.leading: Leading = parse_leading(leading)
        self.values = bool(values)
        self._layout = Layout(
            self.leading, order=Order.SEQUENCE if "time" in self.leading else Order.NONE, lists=True
        )
        # Nothing is ever committed, so each record is judged alone.
        guessed = roles.completed(self.spec._sized, self.spec.roles) if "time" in self.leading else {}
        pace = Pace.AT_ONCE if guessed.keys() - {"action", "reward"} else None
        self._checker = Checker(self.spec, rules.ALL if self.values else (), pace=pace)
        self._plan = self._checker.plan(self._layout, self.values)
        self._engine, self._plan.is_alone = self._plan.engine, True
        #: True if a record surely conforms.
        self._accepts: Callable[[Any], bool] = never
        self._clean = Report(coverage=self._checker.coverage(self._layout, self.values))
        self._said: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._levels._asdict()), (self.spec, self.leading, self.values)

    @tf_graph.unconverted
    def check(self, data: Any) -> Report:
        """Every fault of `data`."""
        if self._accepts(data):
            return self._clean
        return self._apply_rules(data, None)

    def _apply_rules(self, data: Any, report: Report | None) -> Report:
        """`check`, given the engine's report if there is one."""
        report = self._checker.check(data, self._layout, self.values, report).report
        if report is OK:
            tests = self._plan.tests_alone if self._plan.rules else (self._engine.accepts,)
            self._accepts = tests[-1] if tests else never
            return self._clean
        coverage, unread = self._clean.coverage, {dotted(path): why for path, why in report.unchecked if path}
        if coverage is not None and unread:
            coverage = dataclasses.replace(coverage, unchecked={**coverage.unchecked, **unread})
        return dataclasses.replace(self._levels.apply(report), coverage=coverage)

    @tf_graph.unconverted
    def validate(self, data: Any) -> None:
        """Raise `ValidationError` unless `data` conforms. Traced values are checked when the program runs."""
        if self._accepts(data):
            return
        report = self._apply_rules(data, None)
        if report is self._clean:
            return
        title = f"the data does not match {label(self.spec)}"
        if not report.ok:
            raise ValidationError(report, title)
        if report.warnings:
            warn(str(report))
        if (later := tracing.checked_later(data)) is not None:
            later.require(data, self.validate, lambda: screen.suspect(later, self._plan, data, self._levels))
            return
        for reason in {reason for _, reason in report.unchecked} - self._said:
            self._said.add(reason)
            names = listing(dotted(path) for path, why in report.unchecked if why == reason)
            logging.getLogger("specguard").warning(
                "specguard: not checked by validate (%s): %s", reason, names
            )


@functools.lru_cache(maxsize=64)
def _cached(spec: Spec, file: str | None, leading: Leading, values: bool, levels: Levels) -> Validator:
    return Validator(spec, leading, values, **levels._asdict())


def cached_validator(
    spec: Any, leading: Any, values: bool, strict: bool = False, ignore: _Texts = ()
) -> Validator:
    spec = as_spec(spec)
    return _cached(spec, spec._file, parse_leading(leading), bool(values), Levels.parse(strict, ignore))


@tf_graph.unconverted
def check(
    data: Any, spec: Any, leading: Any = (), values: bool = True, *, strict: bool = False, ignore: _Texts = ()
) -> Report:
    """Every fault of `data` against `spec`.

    `leading` lists the axes in front of each field's own shape: a name is any size that is equal in all
    fields, and an int is exact. The trajectory rules run along the axis named `time`.
    """
    return cached_validator(spec, leading, values, strict, ignore).check(data)


@tf_graph.unconverted
def validate(
    data: Any, spec: Any, leading: Any = (), values: bool = True, *, strict: bool = False, ignore: _Texts = ()
) -> None:
    """Like `check`, but raise `ValidationError` if there is a fault."""
    cached_validator(spec, leading, values, strict, ignore).validate(data)
