"""The two errors and the warning."""

from __future__ import annotations

import linecache
import os
import sys
import textwrap
import warnings
from types import CodeType, FrameType
from typing import Any

from specguard.report.results import Report
from specguard.report.text import Path, dotted, escape

#: Once torch has loaded its compiler, a guarded call passes through a wrapper of that too.
OWN_FRAMES = ("specguard.", "torch._dynamo.eval_frame")
#: The methods of extensions that stand between the user's line and a guard.
INTERCEPTS: set[CodeType] = set()
_OWN_FOLDER, _STANDARD_FOLDER = (
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), textwrap.__file__)
)


def compose(report: Report, title: str, outcome: str = "") -> str:
    """A whole message: what was checked, the faults, and what became of the data."""
    return "\n\n".join(filter(None, [title, textwrap.indent(str(report), "  "), outcome]))


class ValidationError(ValueError):
    """The error for data that has a fault. It is a `ValueError`, and can be pickled.

    Args:
        report: What was found.
        title: The first line of the message, which says what was checked.
        outcome: The end of the message, which says what became of the data.

    Attributes:
        report: The `Report`, with every fault.

    Example:
        >>> try:
        ...     specguard.validate({"reward": np.inf}, specguard.Spec({"reward": "float32"}))
        ... except specguard.ValidationError as error:
        ...     print(error.report.violations[0].code)
        non_finite
    """

    __module__ = "specguard"
    ag_pass_through = True  # or TensorFlow's autograph would rewrap it, losing the report

    def __init__(self, report: Report, title: str = "the data does not match the spec", outcome: str = ""):
        super().__init__(compose(report, title, outcome))
        self.report = report
        self._parts = (title, outcome)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report, *self._parts), self.__dict__


class SpecError(ValueError):
    """The error for a spec that is itself wrong, or cannot be read. It is a `ValueError`.

    Each argument is an attribute too.

    Args:
        problem: What is wrong.
        key: The keys that lead to the mistake, as a tuple. It is empty if they are not known.
        file: The spec's file, or None.
        line: The line of the mistake, counted from 1, or None.

    Example:
        >>> try:
        ...     specguard.loads("fields: {reward: {dtype: float32, mn: 0}}")
        ... except specguard.SpecError as error:
        ...     print(error.line, error.key, error.problem)
        1 ('fields', 'reward', 'mn') unknown key 'mn'. Did you mean 'min'?
    """

    __module__ = "specguard"
    ag_pass_through = True
    #: Whether the spec is well formed, and it is a buffer that disagrees with it.
    _is_contradiction = False

    def __init__(self, problem: str, key: Path = (), file: str | None = None, line: int | None = None):
        place = [escape(file)] if file else []
        if line is not None:
            place = [f"{place[0]}:{line}" if place else f"line {line}"]
        if key:
            place.append(dotted(key))
        super().__init__(": ".join([*place, problem]))
        self.problem, self.key, self.file, self.line = problem, key, file, line

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.key, self.file, self.line)


class SpecWarning(UserWarning):
    """The warning for a fault that was let through, or for a finding too uncertain to raise.

    It is a `UserWarning`, so Python's warning filters apply to it.

    Example:
        >>> import warnings
        >>> steps = specguard.guard([], {"reward": "float32"}, insert="append", on_violation="drop")
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always", specguard.SpecWarning)
        ...     steps.append({"reward": np.nan})
        >>> print(caught[0].message)
        insert 1 into list does not match the spec
          1 field has NaN or infinity [non_finite]
        ...
    """

    __module__ = "specguard"


def warn(message: str) -> None:
    """Give a `SpecWarning` at the nearest line outside specguard."""
    warnings.warn(message, SpecWarning, stacklevel=_nearest_caller()[1])


def calling_line() -> str:
    """The place and the text of the nearest line in the user's own code, or else in any code outside specguard."""
    nearest = frame = _nearest_caller()[0]
    while frame is not None and _is_installed(frame.f_code.co_filename):
        frame = frame.f_back
    if (frame := frame or nearest) is None:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, number).strip()
    return f"{escape(os.path.basename(file))}:{number}" + (f": {escape(text[:200])}" if text else "")


def _is_installed(file: str) -> bool:
    return "-packages" in file or file.startswith((_OWN_FOLDER, _STANDARD_FOLDER, "<frozen", "<specguard"))


def _nearest_caller() -> tuple[FrameType | None, int]:
    """The first frame outside specguard, and its `stacklevel` for the function that asks."""
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and (
        frame.f_globals.get("__name__", "").startswith(OWN_FRAMES) or frame.f_code in INTERCEPTS
    ):
        frame, level = frame.f_back, level + 1
    return frame, level
