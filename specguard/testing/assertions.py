"""The four assertions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from specguard.conversion import as_spec
from specguard.report import CODES, Report, Violation, warn
from specguard.report.errors import compose
from specguard.report.text import dotted, escape, unknown
from specguard.spec.model import label
from specguard.validation import check

# pytest leaves this module's frames out of a traceback, and unittest does the same for the second name.
__tracebackhide__ = __unittest = True


def assert_conforms(data: Any, spec: Any, leading: Any = ()) -> None:
    """Fail unless `data` conforms to `spec`. What could not be checked gives a `SpecWarning`."""
    spec = as_spec(spec)
    _conclude(check(data, spec, leading), f"the data does not match {label(spec)}")


def assert_violates(
    data: Any,
    spec: Any,
    code: str | None = None,
    path: str | Sequence[str | int] | None = None,
    leading: Any = (),
) -> None:
    """Fail unless `data` has a fault, with this `code` and at this `path` where they are given.

    `path` is a tuple of keys, or the keys joined by dots.
    """
    if code is not None and code not in CODES:
        raise ValueError(unknown("code", code, CODES))
    spec = as_spec(spec)
    report = check(data, spec, leading)
    if not any(code in (None, fault.code) and _is_at(fault, path) for fault in report.violations):
        wanted = "a fault" if code is None else f"a fault [{code}]"
        if path is not None:
            wanted += f" at {escape(path) if isinstance(path, str) else dotted(tuple(path))}"
        found = "no fault" if report.ok else "only other faults"
        raise AssertionError(compose(report, f"expected {wanted}, but {label(spec)} finds {found}"))


def _is_at(fault: Violation, path: str | Sequence[str | int] | None) -> bool:
    if isinstance(path, str):
        return path == ".".join(map(str, fault.path))
    return path is None or tuple(path) == fault.path


def assert_buffer_conforms(buffer: Any, spec: Any) -> None:
    """Fail unless every step that `buffer` holds conforms to `spec`. The buffer is left as it is."""
    from specguard.testing.holdings import inspect_buffer

    spec = as_spec(spec)
    report, where = inspect_buffer(buffer, spec)
    _conclude(report, f"what {escape(type(buffer).__name__)} holds does not match {label(spec)}", where)


def _conclude(report: Report, title: str, outcome: str = "") -> None:
    if not report.ok:
        raise AssertionError(compose(report, title, outcome))
    if report.warnings or report.unchecked:
        warn(str(report))


def assert_round_trip(
    make_buffer: Callable[[], Any],
    spec: Any,
    *,
    insert: str | Callable[[Any, Any], Any] | None = None,
    sample: str | Callable[..., Any] | None = None,
    framework: str | None = None,
    steps: int = 2500,
    overwrite: bool = True,
) -> None:
    """Fail unless generated steps come out of a buffer as they went in. Global random state is kept.

    Args:
        make_buffer: gives a new, empty buffer each time it is called.
        insert: the method that takes one step, or a function `(buffer, step)`. By default push, add, append,
            insert or store.
        sample: the method that gives a batch, or a function `(buffer, count)` or `(buffer)`.
        framework: "numpy", "torch" or "tensorflow". By default NumPy, and torch for a TorchRL buffer.
        steps: the length of the longest run. Only a buffer of a smaller capacity wraps around.
        overwrite: whether to write over each array after inserting it, as some environments do.
    """
    from specguard.testing.round_trip import find_failure

    if not callable(make_buffer):
        raise TypeError("make_buffer must be a function that builds a new buffer, such as lambda: Memory(8)")
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, got {steps}")
    failure = find_failure(make_buffer, as_spec(spec), insert, sample, framework, steps, overwrite)
    if failure is not None:
        raise AssertionError(failure)
