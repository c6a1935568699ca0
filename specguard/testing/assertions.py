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
    """Fail a test if some data has a fault.

    Warnings, and values that could not be read, give a `SpecWarning`.

    Args:
        data: One step, or a batch of steps.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes in front of each field's own shape, as in `check`.

    Raises:
        AssertionError: The data has a fault. The message lists each.
        SpecError: The spec cannot be read.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[4]"})
        >>> specguard.testing.assert_conforms({"obs": np.zeros((8, 4), np.float32)}, spec, leading=("batch",))
    """
    spec = as_spec(spec)
    _conclude(check(data, spec, leading), f"the data does not match {label(spec)}")


def assert_violates(
    data: Any,
    spec: Any,
    code: str | None = None,
    path: str | Sequence[str | int] | None = None,
    leading: Any = (),
) -> None:
    """Fail a test unless some data has the fault that you expect.

    Args:
        data: One step, or a batch of steps.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        code: The fault's code, such as `"dtype"`. By default any will do.
        path: The faulty field, as a tuple of keys or the keys joined by dots. By default any will do.
        leading: The axes in front of each field's own shape, as in `check`.

    Raises:
        AssertionError: No fault has this code and this path.
        ValueError: `code` is unknown.
        SpecError: The spec cannot be read.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[4]"})
        >>> specguard.testing.assert_violates({"obs": np.zeros(4)}, spec, code="dtype", path="obs")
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
    """Fail a test if any step that a buffer holds has a fault.

    Args:
        buffer: A buffer, guarded or not. It is not changed. One of your own must keep a list or deque of
            steps, or have `__len__` and an array named after each field.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.

    Raises:
        AssertionError: A stored step has a fault.
        TypeError: The steps cannot be found, or cannot be read without changing the buffer.
        SpecError: The spec cannot be read.

    Example:
        >>> steps = [{"reward": 1.0}, {"reward": np.nan}]
        >>> specguard.testing.assert_buffer_conforms(steps, specguard.Spec({"reward": "float32"}))
        Traceback (most recent call last):
        AssertionError: what list holds does not match the spec
        ...
        Faulty: 1 of 2 stored records, the first at position 1.
    """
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
    """Fail a test unless generated steps come out of a buffer just as they went in.

    This finds storage in too narrow a dtype, arrays that are kept without a copy, and fields that get out
    of step. The steps are the same on every call, and the global random states are put back afterwards.

    Args:
        make_buffer: A function that gives a new, empty buffer each time it is called.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        insert: The name of the method that takes one step, or a function `(buffer, step)`. By default
            `push`, `add`, `append`, `insert`, `store`, `put` or `remember`.
        sample: The name of the method that gives a batch, or a function `(buffer, count)` or `(buffer)`. By
            default `sample`.
        framework: `"numpy"`, `"torch"` or `"tensorflow"`. By default NumPy, and torch for a TorchRL buffer.
        steps: The length of the longest run. Keep the capacity below it, so that the buffer wraps around.
        overwrite: Whether to write over each array after inserting it, as some environments do.

    Raises:
        AssertionError: A sample holds a step that never went in, or the buffer never gives a step back.
        TypeError: `make_buffer` cannot be called, or the buffer lacks one of the two methods.
        ValueError: `steps` is below 1.
        SpecError: The spec cannot be read.
        ImportError: Hypothesis is not installed.

    Example:
        >>> class Memory(list):
        ...     def push(self, obs):
        ...         self.append({"obs": obs})  # no copy
        ...     def sample(self, count):
        ...         return self[-count:]
        >>> specguard.testing.assert_round_trip(Memory, specguard.Spec({"obs": "float32[4]"}), steps=20)
        Traceback (most recent call last):
        AssertionError: after ... Memory gave back a step that never went in
        ...
          Fix: store a copy. If callers never reuse an array, pass overwrite=False.
    """
    from specguard.testing.round_trip import find_failure

    if not callable(make_buffer):
        raise TypeError("make_buffer must be a function that builds a new buffer, such as lambda: Memory(8)")
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, got {steps}")
    failure = find_failure(make_buffer, as_spec(spec), insert, sample, framework, steps, overwrite)
    if failure is not None:
        raise AssertionError(failure)
