"""What specguard needs from an array framework."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from specguard.report import Path, ValidationError, warn
from specguard.report.errors import compose
from specguard.report.text import brackets

Shape = tuple[int | None, ...]


@dataclass(slots=True)
class Array:
    """An array of any framework, or a Python scalar, with its metadata read."""

    value: Any
    backend: Backend
    dtype: str
    #: A size is None in a TensorFlow graph that does not know it, and the shape itself if the rank is unknown.
    shape: Shape | None
    device: str = "cpu"
    #: Whether its framework refuses to mix it with tensors on other devices.
    pinned: bool = False
    holds_graph: bool = False
    #: Why the values cannot be read, if they cannot.
    hidden: str | None = None

    def numpy(self) -> NDArray[Any]:
        return self.backend.to_numpy(self.value)

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[...]"
        return self.dtype + (brackets(self.shape) if self.shape else "")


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


class Backend:
    """One framework. The defaults suit those with NumPy's methods. No method changes its argument."""

    name: str

    def describe(self, x: Any) -> Array:
        raise NotImplementedError

    def to_numpy(self, x: Any) -> NDArray[Any]:
        """The values on the host, without a copy where the framework allows. bfloat16 comes as float32."""
        raise NotImplementedError

    def tracing(self, x: Any) -> Tracing | None:
        """If `x` stands for values that will exist only when a traced program runs, the way to check those."""
        return None

    def reshape(self, x: Any, shape: Shape) -> Any:
        return x.reshape(shape)

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    def cast(self, x: Any, dtype: str) -> Any:
        raise NotImplementedError

    def clip(self, x: Any, low: NDArray[Any], high: NDArray[Any]) -> Any:
        return x.clip(low.astype(x.dtype), high.astype(x.dtype))

    def copy(self, x: Any) -> Any:
        """An array that later writes to `x` do not reach. Immutable arrays are their own copy."""
        return x

    def move(self, x: Any, device: str) -> Any:
        raise ValueError(f"{self.name} data cannot live on {device}")
