"""How a traced program calls back into a check. Each framework that traces has a subclass of `Tracing`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from specguard.report import Path, ValidationError, warn
from specguard.report.errors import compose


class Run(NamedTuple):
    """What a check is told of the run of a traced program that called it."""

    #: Lines for the message, on where the data was.
    note: str = ""
    #: Whether an error would end the run. If not, a fault can only warn.
    can_stop: bool = True

    def noting(self, line: str) -> Run:
        return self._replace(note="\n".join(filter(None, (self.note, line))))


#: Takes a record of NumPy arrays. It raises to stop the run, and returns False to have the record dropped.
Judge = Callable[[Any, Run], bool]


class Tracing:
    """How a framework's traced program calls a check, each time that it runs."""

    #: Whether it calls only for records that a test on the device suspects. That test is written with `numpy`.
    screens: ClassVar[bool] = False
    numpy: ClassVar[Any] = None

    def calls_back(self) -> bool:
        """Whether the program that is being traced can call Python at all."""
        return True

    def gate(self, record: Any, judge: Judge, suspect: Callable[[], Any], decides: bool = False) -> Any:
        """Have the program call `judge`, and return a verdict for `after` and `when`.

        `suspect()` gives a boolean, traced or not, that is false only if `judge` would have nothing to say.
        `decides` says that the verdict may drop a write.
        """
        raise NotImplementedError

    def require(self, record: Any, check: Callable[[Any], object], suspect: Callable[[], Any]) -> Any:
        """`gate`, for a check that raises `ValidationError`."""
        said: set[Any] = set()

        def judge(values: Any, run: Run) -> bool:
            try:
                check(values)
            except ValidationError as error:
                if not run.note:
                    raise
                report, title = error.report, error._parts[0]
                if run.can_stop:
                    raise ValidationError(report, title, run.note) from None
                if not said.issuperset(causes := {(fault.code, fault.path) for fault in report.violations}):
                    said.update(causes)
                    warn(compose(report, title, run.note))
            return True

        return self.gate(record, judge, suspect)

    def glance(
        self, when: Any, record: Any, part: Callable[[Path, Any], Any], look: Callable[[Any, Run], object]
    ) -> bool:
        """In the runs that `when` marks, show `look` the `part` of each array. Returns whether that can be done."""
        return False

    def after(self, verdict: Any, record: Any) -> Any:
        """The record, such that no effect of its use comes before the verdict."""
        return record

    def when(self, verdict: Any, write: Callable[[], Any], dropped: Callable[[], Any] | None) -> Any:
        """`write()`, after the verdict. With `dropped`, a false verdict gives the result of that instead."""
        raise NotImplementedError
