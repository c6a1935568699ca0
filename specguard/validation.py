"""`check`, `validate` and `Validator`: the checker, on one record."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

from specguard import registry
from specguard.arrays import tf_graph, tracing
from specguard.checking import Checker, Layout, Leading, Levels, Order, Pace, parse_leading, rules, screen
from specguard.checking.engine import never
from specguard.conversion import as_spec
from specguard.report import OK, Report, ValidationError, warn
from specguard.report.results import unchecked_by_reason
from specguard.report.text import dotted
from specguard.spec import Spec, roles
from specguard.spec.model import label

_Texts = str | Iterable[str]
_LOG = logging.getLogger("specguard")


class Validator:
    """`check` and `validate` with their options fixed, which is faster when they are called many times.

    Each call is judged alone: nothing is remembered of earlier data.

    Args:
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes in front of each field's own shape, as in `check`.
        values: Whether to read values. With False, only structure, shapes, dtypes and devices are checked.
        strict: Whether warnings count as faults.
        ignore: Findings to silence, as in `check`.

    Attributes:
        spec: The spec, as a `Spec`.
        leading: The leading axes, as a tuple.
        values: Whether values are read.

    Raises:
        SpecError: The spec cannot be read.
        ValueError: `leading` is no list of axes, or `ignore` names an unknown code or rule.
        TypeError: `strict` is not a bool, or `ignore` holds something other than text.

    Example:
        >>> batches = specguard.Validator(specguard.Spec({"reward": "float32"}), leading=("batch",))
        >>> [batches.check({"reward": np.zeros(size, np.float32)}).ok for size in (8, 32, (32, 1))]
        [True, True, False]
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
        # No history is kept between calls, so the rules have only this record to go on.
        guessed = roles.completed(self.spec._sized, self.spec.roles) if "time" in self.leading else {}
        serves_outside_rule = any(guessed.keys() >= set(rule.needs) for rule in registry.rules())
        pace = Pace.AT_ONCE if guessed.keys() - {"action", "reward"} or serves_outside_rule else None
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
        """Find every fault of some data, without raising.

        Args:
            data: Steps with this validator's leading axes.

        Returns:
            A `Report`, which is true if there is no fault.

        Example:
            >>> validator = specguard.Validator(specguard.Spec({"reward": "float32"}))
            >>> validator.check({"reward": np.nan}).violations[0].code
            'non_finite'
        """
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
        """Raise an error if some data has a fault, as the function `validate` does.

        Args:
            data: Steps with this validator's leading axes.

        Raises:
            ValidationError: The data has a fault.

        Example:
            >>> validator = specguard.Validator(specguard.Spec({"reward": "float32"}))
            >>> validator.validate({})
            Traceback (most recent call last):
            specguard.ValidationError: the data does not match the spec
            ... [missing_field]
            ...
        """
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
        for reason, names in unchecked_by_reason(report).items():
            if reason not in self._said:
                self._said.add(reason)
                _LOG.warning("specguard: not checked by validate (%s): %s", reason, names)


@functools.lru_cache(maxsize=64)
def _cached(
    spec: Spec, file: str | None, leading: Leading, values: bool, levels: Levels, registered: object
) -> Validator:
    """`file` and `registered` are only keys: the spec's file names it, and a new rule needs a new validator."""
    return Validator(spec, leading, values, **levels._asdict())


def cached_validator(
    spec: Any, leading: Any, values: bool, strict: bool = False, ignore: _Texts = ()
) -> Validator:
    spec = as_spec(spec)
    return _cached(
        spec, spec._file, parse_leading(leading), bool(values), Levels.parse(strict, ignore), registry.rules()
    )


@tf_graph.unconverted
def check(
    data: Any, spec: Any, leading: Any = (), values: bool = True, *, strict: bool = False, ignore: _Texts = ()
) -> Report:
    """Find every fault of some data, without raising.

    Args:
        data: One step, or a batch of steps. Any object is accepted: what does not fit is reported.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes in front of each field's own shape, as in `("batch", "time")`. A name stands for
            any size that all fields share, an int for that exact size, and None for any size. The rules that
            compare steps with each other run along the axis named `"time"`.
        values: Whether to read values. With False, only structure, shapes, dtypes and devices are checked.
        strict: Whether warnings count as faults.
        ignore: Findings to silence. Each is a code or a rule's name, with or without a field, as in
            `"continuity"` or `"dtype:action"`.

    Returns:
        A `Report`, which is true if there is no fault.

    Raises:
        SpecError: The spec cannot be read.
        ValueError: `leading` is no list of axes, or `ignore` names an unknown code or rule.
        TypeError: `strict` is not a bool, or `ignore` holds something other than text.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[4]", "reward": "float32"})
        >>> batch = {"obs": np.zeros((32, 4), np.float32), "reward": np.zeros((32, 1), np.float32)}
        >>> print(specguard.check(batch, spec, leading=("batch",)))
        1 field has the wrong shape [shape]
          reward   expected float32[32]   got float32[32, 1]
        ...
    """
    return cached_validator(spec, leading, values, strict, ignore).check(data)


@tf_graph.unconverted
def validate(
    data: Any, spec: Any, leading: Any = (), values: bool = True, *, strict: bool = False, ignore: _Texts = ()
) -> None:
    """Raise an error if some data has a fault.

    A finding that is only a warning gives a `SpecWarning`. Inside `tf.function` and `jax.jit`, values are
    checked each time that the compiled program runs, and a fault arrives as that framework's own error.

    Args:
        data: One step, or a batch of steps.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes in front of each field's own shape, as in `check`.
        values: Whether to read values. With False, only structure, shapes, dtypes and devices are checked.
        strict: Whether warnings count as faults.
        ignore: Findings to silence, as in `check`.

    Raises:
        ValidationError: The data has a fault.
        SpecError: The spec cannot be read.
        ValueError: `leading` is no list of axes, or `ignore` names an unknown code or rule.
        TypeError: `strict` is not a bool, or `ignore` holds something other than text.

    Example:
        >>> spec = specguard.Spec({"action": specguard.Field("int64", min=0, max=3)})
        >>> specguard.validate({"action": 2}, spec)
        >>> specguard.validate({"action": 4}, spec)
        Traceback (most recent call last):
        specguard.ValidationError: the data does not match the spec
          1 field has values out of bounds [bounds]
        ...
    """
    cached_validator(spec, leading, values, strict, ignore).validate(data)
