"""Arrays whose values lie in a file as NumPy would hold them in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from specguard.sources.columns import Column, Key, checked_size
from specguard.sources.files import StoredFile, read_at

#: Reading this many bytes costs about as much as asking for them.
_SMALL_READ = 16 << 10


def contiguous(
    name: str,
    file: StoredFile,
    offset: int,
    shape: Any,
    dtype: np.dtype[Any],
    fortran: bool = False,
    stop: int | None = None,
) -> Column:
    """The array that starts at `offset`. It must end by `stop`, or by the end of the file."""
    checked_size(name, shape, dtype, max(min(file.size, file.size if stop is None else stop) - offset, 0))
    steps = [math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape))]
    return strided(file, offset, tuple(shape), dtype, [step * dtype.itemsize for step in steps])


def strided(
    file: StoredFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Sequence[int]
) -> Column:
    """`strides` are in bytes. The caller has made sure that they stay inside the file."""

    def read(key: Key) -> NDArray[Any]:
        spans = [range(length)[part] for length, part in zip(shape, key, strict=False)]
        sizes = (*map(len, spans), *shape[len(spans) :])
        if 0 in sizes or not dtype.itemsize:
            return np.zeros(sizes, dtype)
        start = offset + sum(span.start * stride for span, stride in zip(spans, strides, strict=False))
        with file.opened() as stream:
            return _gather(stream, start, sizes, dtype, strides)

    return Column(shape, dtype, read)


def _gather(
    stream: BinaryIO, start: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Sequence[int]
) -> NDArray[Any]:
    """One read where the values lie close together. Scattered ones, as in Fortran order, take several."""
    reach = dtype.itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if reach <= max(2 * math.prod(shape) * dtype.itemsize, _SMALL_READ):
        return np.ndarray(shape, dtype, read_at(stream, start, reach).data, 0, strides)
    axis = max(range(len(shape)), key=lambda axis: strides[axis] * (shape[axis] > 1))
    half = shape[axis] // 2
    halves = [
        _gather(
            stream, start + first * strides[axis], (*shape[:axis], size, *shape[axis + 1 :]), dtype, strides
        )
        for first, size in ((0, half), (half, shape[axis] - half))
    ]
    return np.concatenate(halves, axis, dtype=dtype)
