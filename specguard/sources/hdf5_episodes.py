"""What the formats share that keep many episodes in one HDF5 file."""

from __future__ import annotations

import contextlib
import functools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from specguard.report import Path
from specguard.sources import episode_arrays, hdf5_trial, hdf5_walk, reader_faults, unread
from specguard.sources.base import Request, SourceError
from specguard.sources.episode_arrays import Columns
from specguard.sources.episodes import Block, Dataset, EpisodeId, Found


@dataclass
class Episode:
    id: EpisodeId
    #: What messages call it.
    name: str
    #: The groups and datasets that hold it, by the path of their field.
    members: dict[Path, str]
    #: Its steps according to the metadata.
    claimed: int | None = None


@dataclass
class Contents:
    kind: str
    episodes: Sequence[Episode]
    findings: Sequence[Found]
    skipped: dict[str, str]
    #: The group in which the episodes' members lie, unless that is the root.
    group: str | None = None
    #: Turns an episode's arrays as they are stored into its fields.
    arrange: Callable[[Columns], Columns] = lambda columns: columns
    ignore: frozenset[Path] = frozenset()
    #: The bytes of the arrays that are part of no episode, by the name of their group or dataset.
    outside: dict[str, int] = field(default_factory=dict)


def dataset(path: pathlib.Path, contents: Contents, request: Request) -> Dataset:
    episodes, skipped = contents.episodes, contents.skipped
    if not episodes:
        raise SourceError(f"the {contents.kind} has no episodes, so nothing was checked")
    survey, first = episode_arrays.Survey(), episodes[: episode_arrays.SAMPLE]
    with _opened(path, contents, first) as columns_at:
        for position in range(len(first)):
            with contextlib.suppress(Exception):  # reported when its part is read
                survey.add(columns_at(position))
    storage = survey.storage(request.spec, False, skipped)
    if survey.lengths and not unread.is_allowed(request.spec):
        advice = f"move it into the episodes, or to a file of its own; {unread.ALLOW_EXTRA}"
        unread.require_most(survey.usual_bytes * len(episodes), contents.outside, "not in an episode", advice)
    parts = episode_arrays.batches([path.stat().st_size // len(episodes)] * len(episodes))
    usual = max(survey.lengths, default=1)

    def block_of(episode: Episode, read: Callable[[], Columns]) -> Block:
        try:
            columns = episode_arrays.read_through(read())
        except Exception as error:
            fault = reader_faults.unreadable(episode.name, reader_faults.cause_of(error), episode.id)
            return reader_faults.without_rows([fault])
        if not columns and episode.claimed != 0:
            fault = reader_faults.missing(f"{episode.name}/*", "the file", episode.id)
            return reader_faults.without_rows([fault])
        block = storage.block(episode.id, columns)
        if episode.claimed not in (None, steps := block.lengths[0]):
            expected = f"{episode.claimed:,} steps, as num_samples says"
            block.findings = [reader_faults.miscounted(expected, f"{steps:,}", episode.id)]
        return block

    def read(part: int) -> Iterator[Block]:
        own = [episodes[n] for n in parts[part]]
        with _opened(path, contents, own) as columns_at:
            for position, episode in enumerate(own):
                yield block_of(episode, functools.partial(columns_at, position))

    sizes = [sum(max(episodes[n].claimed or usual, 0) for n in part) for part in parts]
    return Dataset(
        contents.kind, sizes, read, ignore=contents.ignore, findings=contents.findings, skipped=skipped
    )


@contextlib.contextmanager
def _opened(
    path: pathlib.Path, contents: Contents, episodes: Sequence[Episode]
) -> Iterator[Callable[[int], Columns]]:
    """A function that gives the columns of the episode at a position, once a child process has survived them."""

    def members(position: int) -> contextlib.nullcontext[dict[Path, Any]]:
        names = episodes[position].members.items()
        return contextlib.nullcontext({own: hdf5_walk.child(group, name) for own, name in names})

    def columns(position: int) -> Columns:
        if position in loaded:
            return contents.arrange(loaded.pop(position))
        with members(position) as items:
            return contents.arrange(hdf5_trial.columns(items, contents.skipped))

    with hdf5_walk.root_of(path) as root:
        group = root if contents.group is None else hdf5_walk.child(root, contents.group)
        openers = [functools.partial(members, position) for position in range(len(episodes))]
        failure, loaded = hdf5_trial.run(openers, contents.skipped)
        hdf5_walk.refuse_after(failure)
        yield columns
