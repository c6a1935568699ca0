"""zarr stores: plain arrays, or diffusion policy's `data/KEY` with `meta/episode_ends`."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path, Violation
from specguard.report.text import dotted, error_line, plural, quote
from specguard.sources import datasets, episode_arrays, nesting, reader_faults, tables, unread, zarr_metadata
from specguard.sources.base import Chunk, Request, Scope, Source, SourceError, require
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, Dataset, Found
from specguard.sources.zarr_array import ZarrArray
from specguard.sources.zarr_codecs import ImageCodec
from specguard.sources.zarr_files import Store
from specguard.spec.editing import at
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS

_ENDS: Path = ("meta", "episode_ends")
_MOST_EPISODES = 10_000_000
_NO_FILE = "a chunk that was lost reads as the fill value, and so does one that holds nothing else"


def read(store: Store, request: Request) -> Source:
    require("numcodecs", "zarr", "zarr")
    skipped: dict[str, str] = {}
    arrays = dict(_arrays(store, request, skipped))
    if _ENDS in arrays and request.leading in (None, ("time",)) and not _declares(request, ("meta",)):
        return datasets.source(_episodes(arrays, request, skipped), request)
    findings = list[Found]()
    for path, array in arrays.items():
        if lost := array.lost_rows():
            findings += [Found(_lost(path), "warnings", steps=own) for own in lost]
        elif rows := sum(map(len, _suspect_rows(array))):
            skipped[f"whether {plural(rows, 'row')} of {dotted(path)} were written"] = _NO_FILE
    source = tables.plain("zarr store", _columns(arrays), request, skipped=skipped)
    source.chunks = itertools.chain(source.chunks, [Chunk(None, scope=Scope.REMARKS, findings=findings)])
    return source


def _arrays(store: Store, request: Request, skipped: dict[str, str]) -> Iterator[tuple[Path, ZarrArray]]:
    names = sorted(name for name in store.sizes if name.rpartition("/")[2] in ("zarr.json", ".zarray"))
    if len(names) > MAX_FIELDS or any(name.count("/") > MAX_LEVELS for name in names):
        raise SourceError(
            f"it has more than {MAX_FIELDS:,} arrays and groups, or {MAX_LEVELS} levels of them"
        )
    stored_bytes = sum(store.sizes.values())
    for name in names:
        *groups, file = name.split("/")
        path, document, folder = tuple(groups) or (store.name,), store.document(name), name.removesuffix(file)
        try:
            if file == "zarr.json" and document["node_type"] == "group":
                continue
            parse = zarr_metadata.of_format_3 if file == "zarr.json" else zarr_metadata.of_format_2
            array = ZarrArray(store, folder, parse(document), stored_bytes)
        except SourceError as error:
            if not isinstance(error, ImageCodec) or _declares(request, path) or _declares(request, path[1:]):
                raise SourceError(f"the array {quote('/'.join(path))} is not read: {error}") from None
            skipped[dotted(path)] = str(error)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = error_line(error)
            raise SourceError(f"{quote(name)} is not as zarr writes it ({cause})") from None
        else:
            yield path, array


def _declares(request: Request, path: Path) -> bool:
    root = request.spec and request.spec._sized
    return bool(root and path and at(root, nesting.spec_paths([path, ("",)], root, False)[path]))


def _columns(arrays: Mapping[Path, ZarrArray]) -> dict[Path, Column]:
    return {
        (*path, *inner): c for path, array in arrays.items() for inner, c in array.column.members().items()
    }


def _episodes(arrays: Mapping[Path, ZarrArray], request: Request, skipped: dict[str, str]) -> Dataset:
    data = {path[1:]: array for path, array in arrays.items() if path[0] == "data" and path[1:]}
    outside = {
        dotted(path): array.column.nbytes
        for path, array in arrays.items()
        if path[0] != "data" and path != _ENDS
    }
    skipped.update(dict.fromkeys(outside, "not under data"))
    columns = _columns(data)
    for path in [path for path, column in columns.items() if not column.shape]:
        skipped[dotted(path)] = "not one value per row"
        del columns[path]
    if not columns:
        raise SourceError("it has meta/episode_ends, and no array under data that specguard reads")
    if not unread.is_allowed(request.spec):
        advice = f"move it there, or name the array's own folder as a source; {unread.ALLOW_EXTRA}"
        unread.require_most(sum(c.nbytes for c in columns.values()), outside, "not under data", advice)
    lengths = [column.shape[0] for column in columns.values()]
    ends, findings = _ends(arrays[_ENDS].column, max(lengths, key=lambda rows: (lengths.count(rows), rows)))
    starts, rows = np.concatenate([[0], ends[:-1]]).astype(np.int64), int(ends.max(initial=0))
    for path, column in columns.items():
        if column.shape[0] > rows:
            expected, actual = plural(rows, "row"), f"{column.shape[0]:,}"
            findings.append(
                Found(Violation("batch_axis", path, expected, actual, problem="more rows than the others"))
            )
    findings += [found for path, array in data.items() for found in _without_files(path, array, starts, ends)]
    row_bytes = sum(column.row_bytes for column in columns.values())
    parts = episode_arrays.parts([length * row_bytes for length in (ends - starts).tolist()], 32)

    def block_of(episodes: range) -> Block:
        start, stop = int(starts[episodes[0]]), int(ends[episodes[-1]])
        own = {
            path: dataclasses.replace(c.between(min(start, c.shape[0]), min(stop, c.shape[0])), grain=c.grain)
            for path, c in columns.items()
        }
        steps = (ends - starts)[episodes.start : episodes.stop].tolist()
        return Block(episode_arrays.read_through(own), list(episodes), steps)

    def blocks(episodes: range) -> Iterator[Block]:
        """A run that holds a bad chunk is halved until the episodes in that chunk are found."""
        try:
            block = block_of(episodes)
            if len(episodes) == 1 or len({column.shape[0] for column in block.columns.values()}) == 1:
                yield block
                return
        except SourceError as error:
            if len(episodes) == 1:
                fault = reader_faults.unreadable(f"episode {episodes[0]}", str(error), episodes[0])
                yield reader_faults.without_rows([fault])
                return
        yield from blocks(episodes[: len(episodes) // 2])
        yield from blocks(episodes[len(episodes) // 2 :])

    sizes = [int(ends[part[-1]] - starts[part[0]]) for part in parts]
    return Dataset(
        "zarr dataset", sizes, lambda part: blocks(parts[part]), findings=findings, skipped=skipped
    )


def _ends(column: Column, rows: int) -> tuple[NDArray[np.int64], list[Found]]:
    """Where each episode ends, corrected so that every row is in one episode."""
    if len(column.shape) != 1 or column.dtype.kind not in "iu" or column.shape[0] > _MOST_EPISODES:
        raise SourceError(f"meta/episode_ends is not a list of at most {_MOST_EPISODES:,} whole numbers")
    stored, findings = column.read(()).astype(np.int64), list[Found]()
    ends = np.maximum.accumulate(np.clip(stored, 0, rows))
    for episode in np.flatnonzero(ends != stored)[:1000].tolist():
        expected = f"meta/episode_ends to rise to {rows:,}, the number of rows"
        violation = Violation(
            "structure", (), expected, f"{stored[episode]:,}", problem="an end that is out of place"
        )
        findings.append(Found(violation, episode=episode))
    if (last := int(ends.max(initial=0))) < rows:
        findings.append(
            reader_faults.miscounted(f"{last:,} rows, as meta/episode_ends says", f"{rows:,}", len(ends))
        )
        ends = np.append(ends, rows)
    return ends, findings


def _suspect_rows(array: ZarrArray) -> Iterator[range]:
    """Rewards and flags are often all zero, so only arrays with several values in a row are suspect."""
    return array.rows_without_files() if math.prod(array.column.shape[1:]) > 1 else iter(())


def _lost(path: Path) -> Violation:
    hint = (
        "These rows read as the fill value, which no row around them holds.\n"
        "Fix: copy or download the store again, or leave these rows out."
    )
    problem = "chunks that seem to be lost"
    return Violation(
        "trajectory", path, "a file for each chunk", "none", hint, None, problem, "unwritten_rows"
    )


def _without_files(path: Path, array: ZarrArray, starts: NDArray[Any], ends: NDArray[Any]) -> Iterator[Found]:
    violation = Violation(
        "structure",
        path,
        "a file for each chunk",
        "none",
        _NO_FILE.capitalize() + ".",
        problem="chunks with no file",
    )
    lost = array.lost_rows()
    for rows in lost or _suspect_rows(array):
        for episode in range(np.searchsorted(ends, rows.start, "right"), np.searchsorted(starts, rows.stop)):
            start, end = int(starts[episode]), int(ends[episode])
            yield Found(
                _lost(path) if lost else violation,
                "warnings" if lost else "notes",
                episode,
                range(max(rows.start, start) - start, min(rows.stop, end) - start),
            )
