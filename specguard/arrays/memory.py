"""Where a mutable array's values live, and whether they have changed."""

from __future__ import annotations

import math
import sys
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import compiled, describe, devices

#: An address and a number of bytes. Equal for two arrays that are the same elements in memory.
Region = tuple[int, int]
#: A key that is equal for arrays that are the same elements in memory; a fingerprint that changes when the values do,
#: or None where they cannot be read; and a reference that dies with the memory.
#: For all of a NumPy array's own memory the key is that array's id, which is cheaper to get than its region.
Mark = tuple["int | Region", "int | OnDevice | None", weakref.ref[Any]]
#: Up to this many bytes, Python's own hash of a copy is the quickest fingerprint.
SMALL_BYTES = 512
#: Between these sizes, NumPy's arithmetic is quicker than a checksum.
_FEWEST_WEIGHTED, _MOST_WEIGHTED = 2**13, 2**20
_HALF = np.uint64(32)


class OnDevice:
    """A fingerprint that was taken on an accelerator, and is still there."""

    def __init__(self, value: Any, on: devices.Reductions) -> None:
        self._value, self._on = value, on

    def differs(self, other: OnDevice) -> devices.Later[bool]:
        return devices.Later(self._on, (self._value, other._value), lambda a, b: bool(a != b))

    def __eq__(self, other: object) -> bool:
        """This waits for the device."""
        return self is other or (isinstance(other, OnDevice) and not self.differs(other).now())


def _address(x: NDArray[Any]) -> int:
    return x.__array_interface__["data"][0]


def _weighted_sum(x: NDArray[Any]) -> int:
    if x.nbytes % 8 or not _FEWEST_WEIGHTED <= x.nbytes <= _MOST_WEIGHTED:
        return zlib.crc32(x.data)
    # A product carries a change only upwards, so two changes of a word's top bit, a float's sign, would cancel.
    words = np.frombuffer(x, np.uint64)
    folded = words >> _HALF
    folded ^= words
    return int(folded.dot(devices.weights(len(words))))


address: Callable[[NDArray[Any]], int] = compiled.MODULE.address if compiled.MODULE else _address
_of_many_bytes: Callable[[NDArray[Any]], int] = (
    compiled.MODULE.fingerprint if compiled.MODULE else _weighted_sum
)


def differing_rows(a: Any, b: Any, rows: int) -> NDArray[np.intp]:
    """The rows whose bytes differ, of two contiguous buffers of one size."""
    if compiled.MODULE:
        return np.frombuffer(compiled.MODULE.differing_rows(a, b, rows), bool).nonzero()[0]
    size, marked = len(b) // rows, np.zeros(rows, bool)
    word = np.dtype(f"u{math.gcd(size, 8)}")
    marked[
        (np.frombuffer(a, word) != np.frombuffer(b, word)).nonzero()[0] // max(size // word.itemsize, 1)
    ] = True
    return marked.nonzero()[0]


def holds(outer: Region, inner: Region) -> bool:
    """Whether `inner` is the same array as `outer`, or a part of it such as a row."""
    return outer[0] <= inner[0] < outer[0] + outer[1] and inner[1] <= outer[1]


def region(x: Any) -> Region | None:
    """None for whatever cannot be written in place, or holds no values."""
    if isinstance(x, np.ndarray):
        return (address(x), x.nbytes) if x.size and not x.dtype.hasobject else None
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


def marks(*values: Any) -> list[Mark]:
    """The marks of those values that have a region. The usual arrays cost no further Python call."""
    result: list[Mark] = []
    view: Any
    for x in values:
        if isinstance(x, np.ndarray):
            if not x.size or x.dtype.hasobject:
                continue
            view, owner = x, x.base if isinstance(x.base, np.ndarray) else x
            if not (is_dense := x.flags.c_contiguous):
                view = _in_memory_order(x)
                is_dense = view.flags.c_contiguous
            is_all = is_dense and owner.base is None and owner.nbytes == x.nbytes
            key = id(owner) if is_all else (address(view), x.nbytes)
        elif hasattr(x, "untyped_storage"):
            try:
                view = x.numpy() if type(x).__name__ == "Tensor" else None
            except (RuntimeError, TypeError):  # a graph, a device, a lazy view, or a dtype that NumPy lacks
                view = None
            if view is None or not view.size:
                if found := region(x):
                    result.append((found, _tensor_fingerprint(x), weakref.ref(x.untyped_storage())))
                continue
            key, owner = (x.data_ptr(), x.nbytes), x.untyped_storage()
            view = view if view.flags.c_contiguous else _in_memory_order(view)
        else:
            continue
        if view.nbytes <= SMALL_BYTES:
            fingerprint = hash(np.ndarray.tobytes(view))
        elif view.flags.c_contiguous and view.dtype.kind in "fiub":
            fingerprint = _of_many_bytes(view)
        else:
            fingerprint = _of_many_bytes(np.frombuffer(np.ndarray.tobytes(view), np.uint8))
        result.append((key, fingerprint, weakref.ref(owner)))
    return result


def _in_memory_order(x: NDArray[Any]) -> NDArray[Any]:
    """A mirrored or transposed view shows the same memory, and so must have the same fingerprint."""
    forwards = np.asarray(x)[tuple(slice(None, None, -1 if step < 0 else 1) for step in x.strides)]
    return forwards.transpose(_outermost_first(forwards.strides))


def _outermost_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=strides.__getitem__, reverse=True)


def _flattened(tensor: Any) -> Any:
    return (tensor if tensor.is_contiguous() else tensor.permute(_outermost_first(tensor.stride()))).reshape(
        -1
    )


def _tensor_fingerprint(x: Any) -> int | OnDevice | None:
    if not x.is_cpu:
        on = devices.reductions(describe(x))
        return OnDevice(on.fingerprints(_flattened(on.plain(x))), on) if on else None
    torch = sys.modules["torch"]
    plain = x.int_repr() if x.is_quantized else x.detach().resolve_conj().resolve_neg()
    # A fresh copy has a stride of 1 even if it has only one element, and `view` insists on that.
    flat = torch.empty(x.numel(), dtype=plain.dtype, device="cpu").copy_(_flattened(plain))
    raw = flat.view(torch.uint8).numpy()
    return hash(raw.tobytes()) if raw.nbytes <= SMALL_BYTES else _of_many_bytes(raw)
