"""A Parquet or Arrow file by itself: episodes if a column numbers them, and otherwise a table of rows."""

from __future__ import annotations

import dataclasses
import itertools
import pathlib
from collections.abc import Iterator
from typing import NamedTuple

from specguard.checking.layout import View
from specguard.report.text import listing, quote
from specguard.sources import cameras, conventions, datasets, tables, unread
from specguard.sources.arrow import arrays, files, grouping
from specguard.sources.arrow.arrays import Converter
from specguard.sources.arrow.pictures import Pictures, holds_pictures
from specguard.sources.base import Chunk, Request, Scope, Source, SourceError
from specguard.sources.cameras import Camera
from specguard.sources.episodes import Block, Dataset, EpisodeId, Found
from specguard.spec.roles import NAMES

EXTRA = "parquet"
_EPISODE_COLUMNS = (*NAMES["episode_id"], "episode", "episode_idx", "collector.traj_ids", "traj_ids")
#: What pandas and Dask call an index that has no name.
_INDEXES = ("__index_level_0__", "__null_dask_index__")


def read(path: pathlib.Path, request: Request) -> Source:
    file = request.resources.enter_context(files.opened(path, EXTRA))
    contents, skipped = Contents.of(file, request), dict[str, str]()
    name = id_column(file, request)
    if name is None or episodes_in(file, name, skipped) is None:
        return as_table(file, contents, request, skipped)
    cameras.note_sampling(contents.cameras, request.frames, skipped)

    def read_all(part: int) -> Iterator[Block]:
        with files.opened(path, EXTRA) as own:
            yield from blocks(own, contents, name, request, skipped)

    dataset = Dataset(
        file.kind, [file.count_rows()], read_all, view=contents.view, flat=True, skipped=skipped
    )
    return datasets.source(dataset, request)


class Contents(NamedTuple):
    #: The columns of arrays, and those of encoded pictures.
    names: list[str]
    cameras: list[Camera]

    @classmethod
    def of(cls, file: files.Rows, request: Request) -> Contents:
        encoded = [field.name for field in file.schema if holds_pictures(field.type)]
        seen = [cameras.declared(name, request.spec) or Camera(name, (name,), None) for name in encoded]
        names = [name for name in file.names if name not in (*encoded, *_INDEXES)]
        if not names:
            raise SourceError("it holds no arrays")
        _refuse_if_all_ignored(file, names, request)
        return cls(names, seen)

    @property
    def view(self) -> View | None:
        return cameras.view_without(self.cameras) if self.cameras else None


def _refuse_if_all_ignored(file: files.Rows, names: list[str], request: Request) -> None:
    if not unread.requires_no_field(request.spec):
        return
    stored = list(arrays.members(file.schema.empty_table().select(names)))
    if not any(field for _, field in Converter(request.spec, {}).declared(stored).values()):
        raise unread.none_in_the_spec(stored)


def id_column(file: files.Rows, request: Request) -> str | None:
    import pyarrow as pa

    role = request.spec.roles.get("episode_id") if request.spec else None
    wanted = [mark.join(map(str, role)) for mark in "./"] if role else _EPISODE_COLUMNS
    name = next((name for name in wanted if name in file.names), None)
    if name is None or request.leading not in (None, ("time",)):
        return None
    kind = file.schema.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return (
        name
        if pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)
        else None
    )


def episodes_in(file: files.Rows, name: str, skipped: dict[str, str]) -> list[EpisodeId] | None:
    """The ids in the column `name`, in order, if each episode's rows lie together."""
    met, last = dict[EpisodeId, None](), None
    for table in file.batches([name]):
        ids = [] if table[name].null_count else grouping.runs(table[name].to_numpy())[0].tolist()
        new, before = ids[1:] if ids[:1] == [last] else ids, len(met)
        met.update(dict.fromkeys(new))
        if not ids or len(met) < before + len(new):
            why = "the rows of an episode do not lie together" if ids else "some rows have no id"
            skipped[f"episodes by {quote(name)}"] = why
            return None
        last = ids[-1]
    return list(met)


def blocks(
    file: files.Rows,
    contents: Contents,
    column: str | None,
    request: Request,
    skipped: dict[str, str],
    episode: EpisodeId = 0,
) -> Iterator[Block]:
    """With no `column` of ids, the file is the one `episode`."""
    converter, batches = Converter(request.spec, skipped), file.batches(contents.names)
    readers = [Pictures(file, camera, request.frames, skipped, "lerobot") for camera in contents.cameras]
    if column is not None:
        groups = grouping.whole_episodes(
            batches, column, cameras.episodes_to_a_block(contents.cameras, request.frames)
        )
    elif (whole := grouping.joined(batches)) is not None:
        groups = iter([(whole, [episode], [whole.num_rows])])
    else:
        yield Block({}, [episode], [0])
        return
    for table, own, lengths in groups:
        columns, bad = converter.convert(arrays.members(table))
        samples = (reader.sample(*pair) for reader in readers for pair in zip(own, lengths, strict=True))
        findings, frames = cameras.sort_out(itertools.chain(grouping.by_episode(bad, own, lengths), *samples))
        yield Block(columns, own, lengths, findings=findings, frames=frames)


def as_table(file: files.Rows, contents: Contents, request: Request, skipped: dict[str, str]) -> Source:
    cameras.note_sampling(contents.cameras, 0, skipped)
    if view := contents.view:
        request = dataclasses.replace(request, spec=conventions.viewed_as(request.spec, view))
    names = contents.names
    leading = ("time",) if request.leading is None else request.leading
    converter = Converter(request.spec, skipped)

    def pieces() -> Iterator[tuple[int, tables.Table, list[arrays.BadRows]]]:
        start, batches = 0, file.batches(names)
        # Without a first axis of free length, the rows cannot be judged a few at a time.
        in_parts = leading and not isinstance(leading[0], int)
        for batch in batches if in_parts else filter(None, [grouping.joined(batches)]):
            columns, bad = converter.convert(arrays.members(batch))
            if not columns:
                raise SourceError(f"none of its columns ({listing(names)}) can be read as an array")
            yield start, tables.Table(columns, request.spec, leading, skipped=skipped, flat=True), bad
            start += batch.num_rows

    def chunks(rest: Iterator[tuple[int, tables.Table, list[arrays.BadRows]]]) -> Iterator[Chunk]:
        for start, table, bad in rest:
            if bad:
                findings = [Found(violation, steps=(rows + start).tolist()) for violation, rows in bad]
                yield Chunk(None, scope=Scope.REMARKS, findings=findings)
            for chunk in table.chunks():
                if start and chunk.origin:
                    follows = leading[0] == "time" and chunk.scope is Scope.VALUES
                    origin = (chunk.origin[0] + start, *chunk.origin[1:])
                    chunk = dataclasses.replace(chunk, origin=origin, follows=chunk.follows or follows)
                yield chunk

    rest = pieces()
    if (first := next(rest, None)) is None:
        raise SourceError("it holds no rows, so nothing was checked")
    table = first[1]
    rows = file.count_rows() * table.rows // max(table.shape[0], 1) if table.shape else table.rows
    source = table.source(file.kind, assumed=request.leading is None)
    return dataclasses.replace(source, rows=rows, chunks=chunks(itertools.chain([first], rest)))
