"""Formats that store episodes. A reader describes one as a `Dataset`, and this module turns that into chunks.

Short episodes are joined into one chunk, since it costs about as much to check a thousand rows as ten.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from specguard.checking import Layout, Order
from specguard.report import Path
from specguard.sources import conventions, reader_faults
from specguard.sources.base import Chunk, Request, Scope, Source
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, Dataset, EpisodeRows
from specguard.sources.tables import CHUNK_BYTES, CHUNK_ROWS, Table
from specguard.spec import Spec


def source(dataset: Dataset, request: Request) -> Source:
    spec = conventions.viewed_as(request.spec, dataset.view) if dataset.view else request.spec
    return Source(
        dataset.kind,
        spec and conventions.arrays_only(spec),
        sum(dataset.sizes),
        chunks(dataset, spec, range(len(dataset.sizes))),
        Layout(order=Order.STORED, ignore=dataset.ignore),
        dataset.skipped,
        dataset=dataset,
    )


def chunks(dataset: Dataset, spec: Spec | None, parts: Iterable[int]) -> Iterator[Chunk]:
    return chunks_of(dataset, spec, itertools.chain.from_iterable(map(dataset.read, parts)))


def chunks_of(dataset: Dataset, spec: Spec | None, blocks: Iterable[Block]) -> Iterator[Chunk]:
    for block in _joined(blocks) if dataset.joins else blocks:
        if 0 in block.lengths:
            pairs = zip(block.episodes, block.lengths, strict=True)
            empty = [reader_faults.without_steps(episode) for episode, length in pairs if not length]
            yield Chunk(None, scope=Scope.REMARKS, findings=empty)
        lengths = np.array(block.lengths, np.intp)
        steps = EpisodeRows(block.episodes, np.cumsum(lengths) - lengths, np.zeros_like(lengths), lengths)
        if block.findings or block.frames:
            yield Chunk(None, scope=Scope.REMARKS, findings=block.findings, frames=block.frames)
        for chunk in _table(dataset, block.columns, spec, dataset.skipped):
            if chunk.leading:
                yield dataclasses.replace(chunk, episodes=steps)
            else:  # one step, of a field whose size varies
                at, step = steps.locate(chunk.within["step"])
                within = {"episode": steps.ids[at], "step": int(step)}
                together = chunk.together and dataclasses.replace(chunk.together, episodes=steps)
                yield dataclasses.replace(chunk, within=within, together=together)
        lasts = EpisodeRows(block.episodes, np.arange(len(lengths)), lengths, lengths)
        for chunk in _table(dataset, block.last, spec, {}):
            if chunk.scope is Scope.VALUES:
                yield dataclasses.replace(chunk, scope=Scope.TAIL, episodes=lasts)


def _table(
    dataset: Dataset, columns: Mapping[Path, Column], spec: Spec | None, skipped: dict[str, str]
) -> Iterable[Chunk]:
    table = Table(columns, spec, ("time",), None, dataset.ignore, skipped, {}, "step", dataset.flat)
    return table.chunks() if columns else ()


def _joined(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, with each run of small ones of one form as a single block."""
    run, form, size, rows = list[tuple[Block, list[Any]]](), None, 0, 0
    for block in blocks:
        own, own_size = _form(block), sum(frames.pixels.nbytes for frames in block.frames)
        for c in block.columns.values():
            own_size += c.nbytes
        own = own if own_size < CHUNK_BYTES / 4 else None
        if run and (own != form or size + own_size > CHUNK_BYTES or rows + sum(block.lengths) > CHUNK_ROWS):
            yield _join(run)
            run, size, rows = [], 0, 0
        if own is None:
            yield block
            continue
        # The reader may close its file before the next block.
        arrays = [
            c.read((slice(0, c.shape[0]),)) if c.held is None else c.held
            for c in (*block.columns.values(), *block.last.values())
        ]
        run.append((block, arrays))
        form, size, rows = own, size + own_size, rows + sum(block.lengths)
    if run:
        yield _join(run)


def _form(block: Block) -> list[Any] | None:
    """None for a block that cannot be joined to others."""
    form = []
    for columns, rows in ((block.columns, sum(block.lengths)), (block.last, len(block.lengths))):
        for path, column in columns.items():
            if column.cells or column.shape[:1] != (rows,):
                return None
            form.append((columns is block.last, path, column.dtype, column.shape[1:]))
    return form


def _join(run: list[tuple[Block, list[Any]]]) -> Block:
    blocks = [block for block, _ in run]
    parts = zip(*(arrays for _, arrays in run), strict=True)
    joined = (np.concatenate(own, dtype=None if own[0].dtype.isnative else own[0].dtype) for own in parts)
    firsts = (*blocks[0].columns.values(), *blocks[0].last.values())
    columns = (Column.of(x, c.dtype) for x, c in zip(joined, firsts, strict=True))
    return Block(
        {path: next(columns) for path in blocks[0].columns},
        [episode for block in blocks for episode in block.episodes],
        [length for block in blocks for length in block.lengths],
        {path: next(columns) for path in blocks[0].last},
        [found for block in blocks for found in block.findings],
        [frames for block in blocks for frames in block.frames],
    )
