"""The number formats, worked out from their bit widths."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class FloatFormat(NamedTuple):
    #: Bits of precision.
    digits: int
    #: The range of `frexp`'s exponent over the normal numbers.
    least_exponent: int
    most_exponent: int

    @property
    def largest(self) -> float:
        return math.ldexp(1 - 2.0**-self.digits, self.most_exponent)

    def spacing(self, x: float) -> float:
        """The distance from `x` to the next number away from zero."""
        exponent = max(math.frexp(x)[1], self.least_exponent) if x else self.least_exponent
        return math.ldexp(1, exponent - self.digits)


FLOATS = {
    "float32": FloatFormat(24, -125, 128),
    "float64": FloatFormat(53, -1021, 1024),
    "float16": FloatFormat(11, -13, 16),
    "bfloat16": FloatFormat(8, -125, 128),
}
INTEGERS = ("int64", "int32", "uint8", "int8", "int16", "uint16", "uint32", "uint64")
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


def spelled_out(names: tuple[str, ...] | None) -> list[str]:
    """The dtypes that a field's `dtype` stands for."""
    families = {"float": tuple(FLOATS), "int": INTEGERS}
    return list(dict.fromkeys(member for name in names or () for member in families.get(name, (name,))))


def carrier(dtype: str) -> np.dtype[Any]:
    """The NumPy dtype in which values are kept until they are handed to a framework."""
    return np.dtype({"bfloat16": np.float32, "string": object}.get(dtype, dtype))


def span(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype in FLOATS:
        return -FLOATS[dtype].largest, FLOATS[dtype].largest
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def snapped(values: Any, dtype: str) -> NDArray[np.float64]:
    """The nearest numbers of a float dtype. Those past its range become infinite."""
    # Every framework reaches bfloat16 by way of float32.
    x = snapped(values, "float32") if dtype == "bfloat16" else np.asarray(values, np.float64)
    layout = FLOATS[dtype]
    with np.errstate(all="ignore"):
        shift = layout.digits - np.maximum(np.frexp(x)[1], layout.least_exponent)
        near = np.ldexp(np.rint(np.ldexp(x, shift)), -shift)
        return np.where(np.abs(near) > layout.largest, np.copysign(np.inf, near), near)
