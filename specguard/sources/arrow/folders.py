"""Several Parquet or Arrow files as one source: an episode in each, many in each, or the shards of one table."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from specguard.report.text import quote
from specguard.sources import cameras, datasets, reader_faults
from specguard.sources.arrow import files, plain
from specguard.sources.base import Request, Source, SourceError, require
from specguard.sources.episode_names import EpisodeFile
from specguard.sources.episodes import Block, Dataset, EpisodeId

SUFFIXES = (".parquet", ".arrow", ".feather")
#: As Hugging Face, Spark, Dask and pyarrow name the pieces of a table.
_SHARD = re.compile(r"[0-9]-of-[0-9]|^(part|shard)[-_.]?[0-9]")


class _Facts(NamedTuple):
    """What a first look at a file shows."""

    file: EpisodeFile
    rows: int = 0
    kind: str = ""
    schema: Any = None
    #: Its column of episode ids, if each episode's rows lie together, and those ids.
    column: str | None = None
    ids: Sequence[EpisodeId] = ()
    #: Why it cannot be read.
    cause: str | None = None


class _Joined:
    """Files of one schema, whose rows follow on. One is open at a time."""

    def __init__(self, run: Sequence[_Facts]) -> None:
        self._run, self.kind, self.schema = run, f"{run[0].kind} files", run[0].schema
        self.names: list[str] = self.schema.names

    def count_rows(self) -> int:
        return sum(own.rows for own in self._run)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        for own in self._run:
            with files.opened(own.file.path, plain.EXTRA) as file:
                yield from file.batches(names)


def read(named: Sequence[EpisodeFile], request: Request, skipped: dict[str, str]) -> Source:
    require("pyarrow", plain.EXTRA, "Parquet and Arrow")
    schemas = list[Any]()
    facts = [_look_at(file, request, skipped, schemas) for file in named]
    if not (sound := [own for own in facts if own.cause is None]):
        raise SourceError(f"none of its files can be read; {quote(named[0].name)}: {facts[0].cause}")
    contents = plain.Contents.of(_Joined(sound), request)
    # In "episode=3/part-0.parquet" it is the folder that counts, and the file is a whole episode.
    are_shards = all(_SHARD.search(f.path.name) for f in named) and len({f.path.name for f in named}) == len(
        named
    )
    if are_shards and not any(own.column for own in sound):
        return plain.as_table(_one_table(facts), contents, request, skipped)
    if request.leading not in (None, ("time",)):
        raise SourceError("each file is read as episodes, along time; to use --leading, name each of them")
    cameras.note_sampling(contents.cameras, request.frames, skipped)
    runs = _runs(facts)
    ids = [id_ for run in runs for id_, _ in itertools.groupby(id_ for own in run for id_ in own.ids)]
    are_unique = len(set(ids)) == len(ids) > 1 and all(own.column for own in sound)
    are_single = not are_unique and all(len(own.ids) <= 1 for own in sound)
    runs = runs if are_unique else [[own] for own in facts]

    def read_run(part: int) -> Iterator[Block]:
        run, file = runs[part], runs[part][0].file
        try:
            if run[0].cause is not None:
                raise SourceError(run[0].cause)
            rows, column = _Joined(run), None if are_single else run[0].column
            own = plain.Contents.of(rows, request)
            for block in plain.blocks(
                rows, own, column, request, skipped, file.id if are_single else file.name
            ):
                yield block if are_unique or column is None else _within(file, block)
        except SourceError as error:
            lost = [id_ for own in run for id_ in own.ids] if are_unique else []
            is_numbered = are_single or (are_unique and all(list(own.ids) == [own.file.id] for own in sound))
            cause = reader_faults.cause_of(error)
            episodes = lost or [file.id if is_numbered else file.name]
            yield reader_faults.without_rows(
                [reader_faults.unreadable(file.name, cause, id_) for id_ in episodes]
            )

    return datasets.source(
        Dataset(
            f"{sound[0].kind} files",
            [sum(own.rows for own in run) for run in runs],
            read_run,
            view=contents.view,
            flat=True,
            findings=reader_faults.of_numbering([file.id for file in named]),
            skipped=skipped,
        ),
        request,
    )


def _look_at(file: EpisodeFile, request: Request, skipped: dict[str, str], schemas: list[Any]) -> _Facts:
    """`schemas` holds the latest one, so that equal ones are kept once."""
    with contextlib.ExitStack() as stack:
        try:
            file.require_plain()
            opened = stack.enter_context(files.opened(file.path, plain.EXTRA))
            column = plain.id_column(opened, request)
            ids = None if column is None else plain.episodes_in(opened, column, skipped)
            rows = opened.count_rows()
        except (SourceError, OSError) as error:
            return _Facts(file, cause=reader_faults.cause_of(error))
    if schemas != [opened.schema]:
        schemas[:] = [opened.schema]
    return _Facts(file, rows, opened.kind, schemas[0], None if ids is None else column, ids or ())


def _one_table(facts: Sequence[_Facts]) -> _Joined:
    for own in facts:
        if own.cause is not None:
            raise SourceError(f"{quote(own.file.name)}: {own.cause}")
        if own.schema != facts[0].schema:
            names = f"{quote(facts[0].file.name)} and {quote(own.file.name)}"
            raise SourceError(f"the columns of {names} differ in name or type; name each file as a source")
    return _Joined(facts)


def _runs(facts: Sequence[_Facts]) -> list[list[_Facts]]:
    """The files, with those together across which an episode goes on."""
    runs = list[list[_Facts]]()
    for own in facts:
        last = runs[-1][-1] if runs else None
        if last and last.ids and own.ids and last.ids[-1] == own.ids[0] and last.schema == own.schema:
            runs[-1].append(own)
        else:
            runs.append([own])
    return runs


def _within(file: EpisodeFile, block: Block) -> Block:
    """Where each file counts its episodes afresh."""
    block.episodes = [f"{file.name}/{episode}" for episode in block.episodes]
    block.findings = [found._replace(episode=f"{file.name}/{found.episode}") for found in block.findings]
    block.frames = [frames._replace(episode=f"{file.name}/{frames.episode}") for frames in block.frames]
    return block
