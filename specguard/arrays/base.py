"""What specguard needs from an array framework."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from specguard.arrays.callbacks import Tracing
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
