"""HDF5 datasets whose values lie in the file as NumPy would hold them.

Reading these directly is faster than through the library, above all where they are stored in chunks.
"""

from __future__ import annotations

import itertools
import math
import pathlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.sources import file_arrays
from specguard.sources.columns import Column, Key, checked_size
from specguard.sources.files import StoredFile, read_at

_LEAST_BYTES = 64 << 10
#: For smaller chunks, a loop in Python costs more than the copy that it spares.
_LEAST_CHUNK_BYTES = 16 << 10


def column(dataset: Any) -> Column | None:
    """None where the library has to do the reading."""
    import h5py

    if dataset.dtype.kind not in "biuf" or dataset.nbytes <= _LEAST_BYTES or dataset.file.userblock_size:
        return None
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return None
    file = StoredFile(pathlib.Path(dataset.file.filename))
    if dataset.chunks:
        return _from_chunks(dataset, file)
    if (offset := dataset.id.get_offset()) is None:
        return None
    return file_arrays.contiguous(dataset.name, file, offset, dataset.shape, dataset.dtype)


def _from_chunks(dataset: Any, file: StoredFile) -> Column | None:
    name, shape, chunk, dtype = dataset.name, dataset.shape, dataset.chunks, dataset.dtype
    if dataset.id.get_create_plist().get_nfilters() or not hasattr(dataset.id, "chunk_iter"):
        return None
    if math.prod(chunk) * dtype.itemsize < _LEAST_CHUNK_BYTES:
        return None
    offsets: dict[tuple[int, ...], int] = {}
    dataset.id.chunk_iter(lambda info: offsets.update({info.chunk_offset: info.byte_offset}))
    # The values that a chunk has side by side are copied as one, which NumPy does much faster.
    run = math.gcd(shape[-1], chunk[-1]) if shape[1:] else 1
    unit = np.dtype((np.void, run * dtype.itemsize))
    row_bytes = math.prod(chunk[1:]) * dtype.itemsize

    def read(key: Key) -> NDArray[Any]:
        spans = [
            range(length)[part]
            for length, part in zip(shape, [*key, *[slice(None)] * len(shape)], strict=False)
        ]
        starts = [
            range(span.start - span.start % size, span.stop, size)
            for span, size in zip(spans, chunk, strict=True)
        ]
        corners = list(itertools.product(*starts))
        if len(key) == len(shape) > 1 or not all(corner in offsets for corner in corners):
            return np.asarray(dataset[key])  # a part of a run, or chunks that were never written
        rows = np.empty([len(span) for span in spans], dtype)
        with file.opened() as stream:
            for corner in corners:
                checked_size(name, chunk, dtype, file.size - offsets[corner])
                # Only the rows that are asked for, since a chunk may be far larger than those.
                top, bottom = max(spans[0].start - corner[0], 0), min(spans[0].stop - corner[0], chunk[0])
                data = read_at(stream, offsets[corner] + top * row_bytes, (bottom - top) * row_bytes)
                block, corner = data.view(dtype).reshape(-1, *chunk[1:]), (corner[0] + top, *corner[1:])
                inside = block[
                    tuple(
                        slice(max(s.start - at, 0), s.stop - at) for s, at in zip(spans, corner, strict=True)
                    )
                ]
                first = (max(at - span.start, 0) for span, at in zip(spans, corner, strict=True))
                place = tuple(slice(at, at + size) for at, size in zip(first, inside.shape, strict=True))
                rows[place].view(unit)[...] = inside.view(unit)
        return rows

    return Column(shape, dtype, read, grain=chunk[0])
