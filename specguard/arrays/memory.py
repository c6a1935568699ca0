"""Where a mutable array's values live, and whether they have changed."""

from __future__ import annotations

import sys
import zlib
from typing import Any, NamedTuple

import numpy as np


class Region(NamedTuple):
    """Equal for two arrays that are the same elements in memory."""

    address: int
    size: int

    def holds(self, other: Region) -> bool:
        """Whether `other` is this array, or a part of it such as a row."""
        return self.address <= other.address < self.address + self.size and other.size <= self.size


def _is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def region(x: Any) -> Region | None:
    """None for whatever cannot be written in place, or holds no values."""
    if isinstance(x, np.ndarray):
        return Region(x.__array_interface__["data"][0], x.nbytes) if x.size and x.dtype != object else None
    if _is_tensor(x):
        try:
            return Region(x.data_ptr(), x.nbytes) if x.data_ptr() and x.nbytes else None
        except RuntimeError:  # sparse and wrapped tensors have no storage of their own
            return None
    return None


def is_own_block(x: Any) -> bool:
    """Whether `x` is writable and all of its memory, as opposed to a row of some larger table."""
    if isinstance(x, np.ndarray):
        return x.flags.writeable and getattr(x.base, "nbytes", x.nbytes) <= x.nbytes
    return x.untyped_storage().nbytes() <= x.nbytes


def fingerprint(x: Any) -> Any:
    """Changes when the values of `x` do. `x` has a region."""
    if _is_tensor(x):
        if not x.is_cpu:  # counting its writes spares a wait for the device
            return None if x.is_inference() else x._version
        x = x.detach().resolve_conj().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    return (
        np.ndarray.tobytes(x)
        if x.nbytes <= 256
        else zlib.crc32(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)
    )


def surely_apart(a: Any, b: Any) -> bool:
    """A quick test that two different objects are not all the same memory. False means that it cannot tell."""
    if type(a) is np.ndarray and type(b) is np.ndarray:
        return (a.base is None and b.base is None) or not np.may_share_memory(a, b)
    if type(a) is dict and type(b) is dict:
        return any(x is not b.get(key) and surely_apart(x, b.get(key)) for key, x in a.items())
    if type(a) is type(b) and _is_tensor(a):
        try:
            return a.data_ptr() != b.data_ptr()
        except RuntimeError:
            return True
    return isinstance(a, int | float | np.generic) or b is None
