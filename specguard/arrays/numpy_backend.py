"""NumPy arrays, and plain Python scalars."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import dtypes
from specguard.arrays.base import Array, Backend


class Bfloat16(np.ndarray):
    """A float32 array that stands for bfloat16 values read from a file, since NumPy has no such dtype."""


class Fetched(np.ndarray):
    """A copy on the host of an array in a traced program, which may have been on any device."""


class NumPy(Backend):
    name = "NumPy"

    def describe(self, x: Any) -> Array:
        if not isinstance(x, np.ndarray | np.generic):
            x = np.asarray(x)  # array-likes, such as lazily stacked frames
        dtype = "bfloat16" if isinstance(x, Bfloat16) else dtypes.of_numpy(x.dtype)
        # TensorFlow and Reverb hand strings over as object arrays.
        if dtype == "object" and x.size and all(isinstance(item, str | bytes) for item in x.flat):
            dtype = "string"
        return Array(x, self, dtype, x.shape, "any" if isinstance(x, Fetched) else "cpu")

    def to_numpy(self, x: Any) -> NDArray[Any]:
        array = np.asarray(x)
        return array.astype(np.float32) if dtypes.of_numpy(array.dtype) == "bfloat16" else array

    def cast(self, x: Any, dtype: str) -> Any:
        if dtype == "bfloat16":
            import ml_dtypes

            return x.astype(ml_dtypes.bfloat16)
        with np.errstate(under="ignore"):
            return x.astype(dtype)

    def copy(self, x: Any) -> Any:
        return x.copy() if isinstance(x, np.ndarray) else x


class Python(Backend):
    name = "Python"

    def describe(self, x: Any) -> Array:
        kind = next(kind for kind in SCALAR_TYPES if isinstance(x, kind))
        return Array(x, self, f"Python {kind.__name__}", ())

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def cast(self, x: Any, dtype: str) -> Any:
        if dtype == "string":
            return np.asarray(x)[()]
        return NUMPY.cast(np.asarray(x), dtype)[()]

    def clip(self, x: Any, low: NDArray[Any], high: NDArray[Any]) -> Any:
        clipped = min(max(x, low.item()), high.item())
        return type(x)(clipped) if type(x)(clipped) == clipped else clipped  # an int in a float field


SCALAR_TYPES = (bool, int, float, complex, str, bytes)
NUMPY = NumPy()
PYTHON = Python()
