"""One zarr array as a column, put together from its chunks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import brackets, quote
from specguard.sources import reader_faults, zarr_codecs
from specguard.sources.base import SourceError
from specguard.sources.columns import Column, Key
from specguard.sources.zarr_files import Store
from specguard.sources.zarr_metadata import Metadata

Position = tuple[int, ...]
_MOST_CHUNK_BYTES = 1 << 30
#: Decoded chunks that the next read may need too.
_KEPT_BYTES = 96 << 20
#: A chunk with no file reads as the fill value, so a false shape would scan for ever.
_ALWAYS_PLAUSIBLE_BYTES, _MOST_COMPRESSION = 1 << 28, 5000
_ALWAYS_PLAUSIBLE_CHUNKS = 1 << 18
#: An array with more runs of chunks that have no file is taken to hold the fill value often.
_MOST_LOST = 100
#: How much is read on each side of such a run, to see whether the fill value is usual there.
_ROWS_AROUND, _BYTES_AROUND = 1024, 8 << 20
_ABSENT = (1 << 64) - 1


class ZarrArray:
    def __init__(self, store: Store, folder: str, metadata: Metadata, stored_bytes: int) -> None:
        """`folder` is empty or ends with a slash. `stored_bytes` is the size of the whole store."""
        self._store, self._folder, self._metadata = store, folder, metadata
        shape, chunk, dtype = metadata.shape, metadata.chunk, metadata.dtype
        self._decode = zarr_codecs.decoder(metadata.codecs, chunk, dtype)
        self._grid = [-(length // -size) for length, size in zip(shape, chunk, strict=True)]
        self._chunk_bytes = math.prod(chunk) * dtype.itemsize
        #: How many chunks one file holds along each axis.
        self._in_file = [1] * len(shape)
        if metadata.sharding:
            self._in_file = [
                outer // size for outer, size in zip(metadata.sharding.shape, chunk, strict=True)
            ]
            codecs = metadata.sharding.index_codecs
            self._decode_index = zarr_codecs.decoder(codecs, (*self._in_file, 2), np.dtype("u8"))
            self._index_bytes = 16 * math.prod(self._in_file) + 4 * sum(
                name == "crc32c" for name, _ in codecs
            )
        if max(self._chunk_bytes, 16 * math.prod(self._in_file)) > _MOST_CHUNK_BYTES:
            raise SourceError("its chunks are larger than 1 GiB, which is the most that specguard reads")
        size = math.prod(length or 1 for length in shape) * dtype.itemsize
        if size > max(_ALWAYS_PLAUSIBLE_BYTES, stored_bytes * _MOST_COMPRESSION) or math.prod(
            self._grid
        ) > max(_ALWAYS_PLAUSIBLE_CHUNKS, stored_bytes):
            raise SourceError(f"it claims {brackets(shape)}, which is far more than the store holds")
        self._fill = metadata.fill()
        self._kept: dict[Position, NDArray[Any]] = {}
        self._index = functools.lru_cache(16)(self._read_index)
        self.column = Column(shape, dtype.newbyteorder("="), self._read, grain=chunk[0] if chunk else 1)

    def rows_without_files(self) -> Iterator[range]:
        """The runs of rows of which nothing is stored."""
        if not self._grid or 0 in self._grid:
            return
        bands, *others = (-(count // -held) for count, held in zip(self._grid, self._in_file, strict=True))
        rows = self._metadata.chunk[0] * self._in_file[0]
        for band in range(bands):
            files = itertools.product([band], *map(range, others))
            if not any(self._folder + self._metadata.file_name(file) in self._store.sizes for file in files):
                yield range(band * rows, min((band + 1) * rows, self._metadata.shape[0]))

    def lost_rows(self) -> list[range]:
        """The runs of rows that lack a file, if no stored row around them holds just the fill value."""
        shape = self._metadata.shape
        if not shape or 0 in shape or self.column.dtype.kind not in "iuf":
            return []
        sizes = [size * held for size, held in zip(self._metadata.chunk, self._in_file, strict=True)]
        bands, *others = (range(-(length // -size)) for length, size in zip(shape, sizes, strict=True))
        lost = set[range]()
        for across in itertools.product(*others):
            names = (self._folder + self._metadata.file_name((band, *across)) for band in bands)
            absent = np.array([name not in self._store.sizes for name in names])
            edges = (np.flatnonzero(np.diff(absent, prepend=False, append=False)) * sizes[0]).tolist()
            key = [slice(at * size, (at + 1) * size) for at, size in zip(across, sizes[1:], strict=True)]
            runs = [
                range(start, min(stop, shape[0])) for start, stop in zip(edges[::2], edges[1::2], strict=True)
            ]
            if absent.mean() <= 0.5 and len(lost) + len(runs) <= _MOST_LOST:
                lost.update(runs if all(self._stands_out(run, runs, key) for run in runs) else ())
        return sorted(lost, key=lambda run: (run.start, run.stop))

    def _stands_out(self, run: range, runs: list[range], across: list[slice]) -> bool:
        shape = self._metadata.shape
        count = min(_ROWS_AROUND, _BYTES_AROUND // (math.prod(shape[1:]) * self.column.dtype.itemsize) + 1)
        low = max([0, run.start - count, *(other.stop for other in runs if other.start < run.start)])
        high = min([shape[0], run.stop + count, *(other.start for other in runs if other.start > run.start)])
        try:
            around = np.concatenate(
                [self._read((rows, *across)) for rows in (slice(low, run.start), slice(run.stop, high))]
            )
        except SourceError:  # reported when its rows are read
            return False
        around = around.reshape(len(around), -1)
        is_fill = np.isnan(around) if np.isnan(self._fill) else around == self._fill
        # A counter or an id is rightly 0 for a while, and so is a mask or an action among a few.
        is_rich = around.shape[1] > 64 or bool((around != np.round(around)).any())
        return is_rich and not is_fill.all(axis=1).any()

    def _read(self, key: Key) -> NDArray[Any]:
        shape, chunk = self._metadata.shape, self._metadata.chunk
        spans = [
            range(length)[part]
            for length, part in zip(shape, [*key, *[slice(None)] * len(shape)], strict=False)
        ]
        rows = np.empty([len(span) for span in spans], self.column.dtype)
        if not rows.size:
            return rows
        along = [
            range(span.start // size, span[-1] // size + 1) for span, size in zip(spans, chunk, strict=True)
        ]
        kept: dict[Position, NDArray[Any]] = {}
        for position in itertools.product(*along):
            values = self._kept[position] if position in self._kept else self._chunk(position)
            if position and position[0] == along[0][-1] and len(kept) * self._chunk_bytes < _KEPT_BYTES:
                kept[position] = values
            inside, place = _overlap(position, chunk, spans)
            rows[place] = values[inside]
        self._kept = kept
        return rows

    def _chunk(self, position: Position) -> NDArray[Any]:
        file = [at // held for at, held in zip(position, self._in_file, strict=True)]
        name = self._folder + self._metadata.file_name(file)
        try:
            start, size = (0, self._store.sizes[name]) if name in self._store.sizes else (_ABSENT, 0)
            if start != _ABSENT and self._metadata.sharding:
                within = tuple(at % held for at, held in zip(position, self._in_file, strict=True))
                start, size = map(int, self._index(name)[within])
            if start == _ABSENT:
                return np.broadcast_to(self._fill, self._metadata.chunk)
            if size > (
                _MOST_CHUNK_BYTES if self.column.dtype.hasobject else 9 * self._chunk_bytes + (1 << 16)
            ):
                raise SourceError("it is far larger than its shape needs")
            return self._decode(self._store.read(name, start, size))
        except Exception as error:
            raise SourceError(
                f"the chunk {quote(name)} cannot be read: {reader_faults.cause_of(error)}"
            ) from None

    def _read_index(self, name: str) -> NDArray[Any]:
        assert self._metadata.sharding is not None
        start = 0 if self._metadata.sharding.index_first else self._store.sizes[name] - self._index_bytes
        return self._decode_index(self._store.read(name, start, self._index_bytes))


def _overlap(position: Position, chunk: Position, spans: Sequence[range]) -> tuple[Key, Key]:
    """What a chunk shares with the spans: as a key into the chunk, and as one into the spans."""
    inside, place = [], []
    for at, size, span in zip(position, chunk, spans, strict=True):
        start, stop = max(at * size, span.start), min((at + 1) * size, span.stop)
        inside.append(slice(start - at * size, stop - at * size))
        place.append(slice(start - span.start, stop - span.start))
    return tuple(inside), tuple(place)
