"""Dtype names, shared by all frameworks, and what each dtype can hold."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

INT_RANGE = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
FLOAT_MAX = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}
COMPLEX = {"complex64": "float32", "complex128": "float64"}
#: The members of each family, the one that stands for the family first.
FAMILIES = {
    "float": ("float64", "float32", "float16", "bfloat16"),
    "int": ("int64", *(name for name in INT_RANGE if name != "int64")),
}
NAMES = ("bool", *INT_RANGE, *FLOAT_MAX, *COMPLEX, "string", *FAMILIES)


@functools.lru_cache(maxsize=256)
def members(names: tuple[str, ...]) -> tuple[str, ...]:
    """The dtypes that `names` allow, with families spelled out."""
    return tuple(dict.fromkeys(member for name in names for member in FAMILIES.get(name, (name,))))


@functools.lru_cache(maxsize=256)
def of_numpy(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "SUT":
        return "string"
    if not dtype.isnative:
        return f"{'big' if dtype.byteorder == '>' else 'little'}-endian {dtype.name}"
    return dtype.name


def on_host(name: str) -> np.dtype[Any]:
    """The NumPy dtype that carries `name`. NumPy has no bfloat16, which float32 holds exactly."""
    return np.dtype({"bfloat16": "float32", "string": "str"}.get(name, name))


def limits(name: str) -> tuple[Any, Any]:
    """The least and the greatest value of an integer or bool dtype. For any other they are infinite."""
    return INT_RANGE.get(name, (0, 1) if name == "bool" else (-math.inf, math.inf))


def rounded(values: Any, name: str) -> NDArray[Any]:
    """`values` rounded to the float dtype `name`. Too large a value becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        result = np.asarray(values).astype(on_host(name))
        if name == "bfloat16":  # float32's top half, rounded to nearest even
            bits = result.view(np.uint32).astype(np.int64)
            top = np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16 << 16).astype(np.uint32)
            result = np.where(np.isnan(result), result, top.view(np.float32))
    return result


def in_range(name: str, number: float) -> bool:
    """Whether dtype `name` holds `number`, allowing a float dtype to round it."""
    name = COMPLEX.get(name, name)
    if name in FLOAT_MAX:
        if abs(number) <= FLOAT_MAX[name] or (isinstance(number, float) and not math.isfinite(number)):
            return True
        return abs(number) <= FLOAT_MAX["float64"] and bool(np.isfinite(rounded(float(number), name)))
    low, high = (0, 1) if name == "bool" else INT_RANGE.get(name, (1, 0))
    return low <= number <= high and number == int(number)


def fitting(scalar: Any, names: Iterable[str]) -> str | None:
    """The first of `names` that a plain Python scalar fits."""
    return next((name for name in names if _fits(scalar, name)), None)


def _fits(scalar: Any, name: str) -> bool:
    if isinstance(scalar, str | bytes) or name == "string":
        return isinstance(scalar, str | bytes) and name == "string"
    if isinstance(scalar, complex):
        return name in COMPLEX and in_range(name, scalar.real) and in_range(name, scalar.imag)
    if name == "bool":
        return isinstance(scalar, bool)
    if name in INT_RANGE:
        return isinstance(scalar, int) and in_range(name, scalar)
    if not in_range(name, scalar):
        return False
    if isinstance(scalar, float) or abs(scalar) <= 256:
        return True
    return int(rounded(float(scalar), COMPLEX.get(name, name))) == scalar
