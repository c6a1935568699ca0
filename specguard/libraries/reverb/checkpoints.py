"""Reverb checkpoints, read with no server: zlib-compressed TFRecord files of tables, items and chunks."""

from __future__ import annotations

import functools
import itertools
import math
import pathlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking import Layout, Order
from specguard.libraries.reverb.items import ItemReader, require_module
from specguard.report.text import listing, quote, unknown
from specguard.sources import conventions
from specguard.sources.base import Chunk, Request, Source, SourceError, require
from specguard.sources.columns import viewed

_TABLES, _ITEMS, _CHUNKS = "tables.tfrecord", "items.tfrecord", "chunks.tfrecord"
#: Around each record: its length and a checksum of that, and after it a checksum of the data.
_HEAD, _FOOT = 12, 4


class _Span(NamedTuple):
    """An item, and where it lies in its writer's episode."""

    episode: int
    start: int
    length: int
    #: Whether all its columns cover the same unbroken steps.
    aligned: bool
    item: Any
    #: Steps at its start that an earlier item has covered.
    repeated: int = 0
    #: The same for items that continue one another.
    series: int = 0

    @property
    def end(self) -> int:
        return self.start + self.length


def _find(folder: pathlib.Path) -> pathlib.Path | None:
    """`folder`, or the newest finished checkpoint in it."""
    if (folder / _TABLES).exists() or (folder / _CHUNKS).exists():
        return folder
    inside = [file.parent for file in folder.glob(f"*/{_TABLES}")]
    return max(inside, key=lambda path: ((path / "DONE").exists(), path.name), default=None)


def read(folder: pathlib.Path, request: Request) -> Source | None:
    if (found := _find(folder)) is None:
        return None
    folder = found
    if not (folder / "DONE").exists():
        raise SourceError(f"the checkpoint {quote(folder.name)} was never finished: it has no DONE file")
    schema = require_module("reverb.cc.schema_pb2")
    saved = require_module("reverb.cc.checkpointing.checkpoint_pb2").PriorityTableCheckpoint
    tables = {table.table_name: table for table in map(saved.FromString, _records(folder / _TABLES))}
    items = [item for table in tables.values() for item in table.deprecated_items]
    if (folder / _ITEMS).exists() or not items:
        items += map(schema.PrioritizedItem.FromString, _records(folder / _ITEMS))
    name = _chosen(list(tables), {item.table for item in items}, request.table)
    skipped = {f"table {quote(other)}": "choose it with --table" for other in tables if other != name}
    items = [item for item in items if item.table == name]
    needed = {
        part.chunk_key
        for item in items
        for column in item.flat_trajectory.columns
        for part in column.chunk_slices
    }
    chunks = {
        c.chunk_key: c
        for c in map(schema.ChunkData.FromString, _records(folder / _CHUNKS))
        if c.chunk_key in needed
    }
    if len(chunks) < len(needed):
        raise SourceError(
            f"{_CHUNKS} lacks {len(needed) - len(chunks):,} of the chunks that its items refer to"
        )
    signature = None
    if tables[name].HasField("signature"):
        coder = require_module("tensorflow.python.saved_model.nested_structure_coder")
        signature = coder.decode_proto(tables[name].signature)
    reader = ItemReader(signature, request, skipped)
    spans = _spans(items, chunks, whole=request.leading is not None)

    @functools.lru_cache(maxsize=256)
    def tensor(key: int, index: int) -> NDArray[Any]:
        return _decoded(
            (chunks[key].data.tensors or chunks[key].deprecated_data)[index], chunks[key].delta_encoded
        )

    def records() -> Iterator[Chunk]:
        yield from _steps(spans, tensor, reader)
        if signature is not None:
            yield reader.signature_chunk()

    spec = request.spec and conventions.arrays_only(request.spec)
    rows = sum(span.length - span.repeated for span in spans)
    return Source(
        f"Reverb checkpoint, table {quote(name)}", spec, rows, records(), Layout(order=Order.STORED), skipped
    )


def _chosen(names: list[str], filled: set[str], asked: str | None) -> str:
    if asked is not None and asked not in names:
        raise SourceError(unknown("table", asked, names))
    candidates = [asked] if asked is not None else [name for name in names if name in filled] or names[:1]
    if len(candidates) != 1:
        raise SourceError(f"choose one of its tables with --table: {listing(candidates) or 'it has none'}")
    return candidates[0]


def _records(path: pathlib.Path) -> Iterator[bytes]:
    """The records of one file. zlib's checksum covers all of them, so their own are ignored."""
    inflater, pending = zlib.decompressobj(), bytearray()
    with path.open("rb") as file:
        while block := file.read(1 << 16):
            pending += inflater.decompress(block)
            while len(pending) >= (end := _HEAD + int.from_bytes(pending[:8], "little")) + _FOOT:
                yield bytes(pending[_HEAD:end])
                del pending[: end + _FOOT]
    if pending or not inflater.eof:
        raise SourceError(f"{path.name} is cut short")


def _spans(items: list[Any], chunks: dict[int, Any], whole: bool) -> list[_Span]:
    """The items by episode and step. Episodes are numbered in the order in which they were written."""
    numbers: dict[int, int] = {}
    spans = []
    for item in sorted(items, key=lambda item: (item.inserted_at.seconds, item.inserted_at.nanos)):
        places, sparse = [], False
        for column in item.flat_trajectory.columns:
            first = column.chunk_slices[0]
            steps = chunks[first.chunk_key].sequence_range
            length = sum(part.length for part in column.chunk_slices)
            places.append(
                (numbers.setdefault(steps.episode_id, len(numbers)), steps.start + first.offset, length)
            )
            sparse |= any(chunks[part.chunk_key].sequence_range.sparse for part in column.chunk_slices)
        episode, start, _ = min(places)
        aligned = len(set(places)) == 1 and not sparse and not whole
        spans.append(_Span(episode, start, max(place[2] for place in places), aligned, item))
    return _without_repeats(sorted(spans, key=lambda span: span[:2]))


def _without_repeats(spans: list[_Span]) -> list[_Span]:
    """Sliding windows share their steps. Each is checked, and counted, once.

    Items over the same steps may yet hold other columns, as with one item for each agent. Those are other series.
    """
    result: list[_Span] = []
    #: For each series that reaches this far, the item that reaches furthest.
    latest: dict[int, _Span] = {}
    for span in spans:
        series = len(result)
        if span.aligned:
            latest = {n: s for n, s in latest.items() if s.episode == span.episode and s.end >= span.start}
            here = _chunks_at(span, span.start)
            earlier = [s for s in latest.values() if s.end > span.start and _chunks_at(s, span.start) == here]
            if not earlier and [s.end for s in latest.values()] == [span.start]:
                earlier = list(latest.values())
            if earlier:
                series, span = earlier[0].series, span._replace(repeated=earlier[0].end - span.start)
        if span.repeated < span.length:
            result.append(span._replace(series=series))
            if span.aligned:
                latest[series] = result[-1]
    return sorted(result, key=lambda span: span.series)


def _chunks_at(span: _Span, step: int) -> list[tuple[int, int]]:
    """Where each of the item's columns keeps this step."""
    found = []
    for column in span.item.flat_trajectory.columns:
        ends = itertools.accumulate(part.length for part in column.chunk_slices)
        part = column.chunk_slices[sum(end <= step - span.start for end in ends)]
        found.append((part.chunk_key, part.index))
    return found


def _steps(
    spans: list[_Span], tensor: Callable[[int, int], NDArray[Any]], reader: ItemReader
) -> Iterator[Chunk]:
    reached = None
    for span in spans:
        columns = []
        for column in span.item.flat_trajectory.columns:
            parts, skip = [], span.repeated
            for part in column.chunk_slices:
                if skip < part.length:
                    rows = tensor(part.chunk_key, part.index)[part.offset :]
                    if len(rows) < part.length:
                        raise SourceError("an item refers to steps beyond the end of its chunk")
                    parts.append(rows[skip : part.length])
                skip = max(skip - part.length, 0)
            columns.append(np.concatenate(parts))
        chunk = reader.chunk(columns, {"episode": span.episode}, span.start + span.repeated)
        chunk.follows = span.aligned and reached == (span.series, span.start + span.repeated)
        reached = (span.series, span.end) if span.aligned else None
        yield chunk


def _decoded(proto: Any, delta: bool) -> NDArray[Any]:
    tf = require_module("tensorflow")
    dtype = tf.as_dtype(proto.dtype)
    if dtype == tf.string:
        return np.asarray(tf.io.parse_tensor(proto.SerializeToString(), tf.string).numpy(), object)
    snappy = require("cramjam", "reverb", "a Reverb checkpoint").snappy
    shape, host = [dim.size for dim in proto.tensor_shape.dim], np.dtype(dtype.as_numpy_dtype)
    if snappy.decompress_raw_len(proto.tensor_content) != math.prod(shape) * host.itemsize:
        raise SourceError("a chunk is damaged: its shape and its size disagree")
    array = viewed("a chunk", bytes(snappy.decompress_raw(proto.tensor_content)), shape, host)
    if not delta or array.ndim < 2 or host.kind not in "iu":
        return array
    # Reverb takes differences along the first axis, of whole numbers only, and lets them wrap around.
    return np.cumsum(array, axis=0, dtype=host)
