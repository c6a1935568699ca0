"""Telling which framework a value belongs to, without importing any."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

import numpy as np

from specguard.arrays import containers, stacks
from specguard.arrays.base import Array, Backend
from specguard.arrays.numpy_backend import NUMPY, PYTHON, SCALAR_TYPES
from specguard.report.text import escape, listing, plural

_FRAMEWORKS = (
    ("torch", ("Tensor",), "torch_backend"),
    ("tensorflow", ("Tensor", "Variable"), "tf_backend"),
    ("jax", ("Array",), "jax_backend"),
)


@functools.lru_cache(maxsize=512)
def backend_of(cls: type) -> Backend | None:
    if issubclass(cls, np.ndarray | np.generic):  # first: numpy.float64 is also a float
        return NUMPY
    if issubclass(cls, SCALAR_TYPES):
        return PYTHON
    if cls is stacks.Unstacked:
        return _ragged()
    for framework, names, module in _FRAMEWORKS:
        bases = tuple(getattr(sys.modules.get(framework), name, ()) for name in names)
        tracer = framework == "jax" and any(base.__name__ == "Tracer" for base in cls.__mro__)
        if issubclass(cls, bases) or (tracer and "jax" in sys.modules):
            return importlib.import_module(f"specguard.arrays.{module}").BACKEND
    return None


def _ragged() -> Backend:
    return importlib.import_module("specguard.arrays.ragged").BACKEND  # it reads its rows with `describe`


def describe(x: Any) -> Array | None:
    """`x` with its metadata, or None if it is neither an array nor a scalar."""
    try:
        backend = backend_of(type(x))  # type: ignore[arg-type]
        if backend is None and hasattr(type(x), "__array__") and containers.kind(x) is None:
            backend = NUMPY
        elif backend is not None and backend.name == "torch" and x.is_nested:
            backend = _ragged()
        return None if backend is None else backend.describe(x)
    except Exception:  # what cannot be read is reported as being no array
        return None


def sketch(x: Any) -> str:
    """A few words for any object, for the "got" column. It never calls the object's own repr."""
    if x is None:
        return "None"
    array = describe(x)
    if array is not None:
        return str(array)
    name = escape(type(x).__name__)
    named = containers.keyed(x)
    if named is not None:
        return f"{name} with {listing(named, 4) or 'no keys'}"
    return f"{name} of {plural(len(x), 'item')}" if type(x) in (tuple, list) else name
