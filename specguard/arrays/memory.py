"""Where a mutable array's values live, and whether they have changed."""

from __future__ import annotations

import sys
import weakref
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from specguard.arrays import describe, devices

#: An address and a number of bytes. Equal for two arrays that are the same elements in memory.
Region = tuple[int, int]
#: An array's region; a fingerprint that changes when its values do; and a reference that dies with its memory.
#: The fingerprint is None where the values cannot be read.
Mark = tuple[Region, "int | OnDevice | None", weakref.ref[Any]]


class OnDevice:
    """A fingerprint that was taken on an accelerator, and is still there."""

    def __init__(self, value: Any, on: devices.Reductions) -> None:
        self._value, self._on = value, on

    def differs(self, other: OnDevice) -> devices.Later[bool]:
        return devices.Later(self._on, (self._value, other._value), lambda a, b: bool(a != b))

    def __eq__(self, other: object) -> bool:
        """This waits for the device."""
        return self is other or (isinstance(other, OnDevice) and not self.differs(other).now())


def holds(outer: Region, inner: Region) -> bool:
    """Whether `inner` is the same array as `outer`, or a part of it such as a row."""
    return outer[0] <= inner[0] < outer[0] + outer[1] and inner[1] <= outer[1]


def region(x: Any) -> Region | None:
    """None for whatever cannot be written in place, or holds no values."""
    if isinstance(x, np.ndarray):
        return (x.__array_interface__["data"][0], x.nbytes) if x.size and not x.dtype.hasobject else None
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(x, tensor):
        try:
            return (x.data_ptr(), x.nbytes) if not x.is_nested and x.data_ptr() and x.nbytes else None
        except RuntimeError:  # sparse and wrapped tensors have no storage of their own
            return None
    return None


def is_whole(x: Any) -> bool:
    """Whether `x` is all of its memory, as opposed to a row of some larger table. `x` has a region."""
    size = getattr(x.base, "nbytes", 0) if isinstance(x, np.ndarray) else x.untyped_storage().nbytes()
    return size <= x.nbytes


def is_own_block(x: Any) -> bool:
    return is_whole(x) and (not isinstance(x, np.ndarray) or x.flags.writeable)


def marks(values: Iterable[Any]) -> list[Mark | None]:
    """The mark of each value, or None where it has no region. The usual arrays cost no further Python call."""
    result: list[Mark | None] = []
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", None)
    for x in values:
        if isinstance(x, np.ndarray) and x.size and not x.dtype.hasobject:
            data = x.data if x.flags.c_contiguous and x.dtype.kind in "fiub" else np.ndarray.tobytes(x)
            place, owner = (x.__array_interface__["data"][0], x.nbytes), x.base
            result.append(
                (place, zlib.crc32(data), weakref.ref(owner if isinstance(owner, np.ndarray) else x))
            )
            continue
        try:
            view = x.numpy() if type(x) is tensor else None
        except (RuntimeError, TypeError):  # a graph, a device, a lazy view, or a dtype that NumPy lacks
            view = None
        if view is not None and view.size:
            result.append(
                ((x.data_ptr(), x.nbytes), zlib.crc32(view.tobytes()), weakref.ref(x.untyped_storage()))
            )
        elif not isinstance(x, int | float) and (found := region(x)) is not None:
            result.append((found, _tensor_fingerprint(x), weakref.ref(x.untyped_storage())))
        else:
            result.append(None)
    return result


def _tensor_fingerprint(x: Any) -> int | OnDevice | None:
    if not x.is_cpu:
        on = devices.reductions(describe(x))
        return OnDevice(on.fingerprints(on.plain(x).reshape(-1)), on) if on else None
    torch = sys.modules["torch"]
    plain = x.int_repr() if x.is_quantized else x.detach().resolve_conj().resolve_neg()
    # A fresh copy has a stride of 1 even if it has only one element, and `view` insists on that.
    flat = torch.empty(x.numel(), dtype=plain.dtype, device="cpu").copy_(plain.reshape(-1))
    return zlib.crc32(flat.view(torch.uint8).numpy().data)
