"""What the formats share that keep many episodes in one HDF5 file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from specguard.report import Path
from specguard.sources import episode_arrays, hdf5, hdf5_trial, hdf5_walk, reader_faults, unread
from specguard.sources.base import Request, SourceError
from specguard.sources.episode_arrays import Columns
from specguard.sources.episodes import Block, Dataset, EpisodeId, Found
from specguard.spec import Spec

#: A child process is started for each part, which costs as much as reading some dozens of small episodes.
_PART_SCALE = 4
#: The sample of a file is this many runs, each of this many episodes.
_RUNS, _RUN = 16, 8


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
    arrange: Callable[[Columns, Spec | None], Columns] | None = None
    #: The fields that a spec need not declare.
    ignore: frozenset[Path] = frozenset()
    #: The bytes of the arrays that are part of no episode, by the name of their group or dataset.
    outside: dict[str, int] = field(default_factory=dict)


def dataset(path: pathlib.Path, contents: Contents, request: Request) -> Dataset:
    listed, contents = contents, dataclasses.replace(contents, skipped=dict(contents.skipped))
    episodes, skipped = contents.episodes, contents.skipped
    if not episodes:
        raise SourceError(f"the {contents.kind} has no episodes, so nothing was checked")
    survey, first = episode_arrays.Survey(), episodes[: episode_arrays.SAMPLE]
    with _opened(path, contents, first, request.spec) as columns_at:
        for position in range(len(first)):
            with contextlib.suppress(Exception):  # reported when its part is read
                survey.add(columns_at(position))
    storage = survey.storage(request.spec, False, skipped)
    if survey.lengths and not unread.is_allowed(request.spec):
        advice = f"move it into the episodes, or to a file of its own; {unread.ALLOW_EXTRA}"
        unread.require_most(survey.usual_bytes * len(episodes), contents.outside, "not in an episode", advice)
    size = path.stat().st_size // len(episodes)
    parts = episode_arrays.parts([size] * len(episodes), _PART_SCALE)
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

    def read(positions: Sequence[int]) -> Iterator[Block]:
        own = [episodes[n] for n in positions]
        with _opened(path, contents, own, request.spec) as columns_at:
            for position, episode in enumerate(own):
                yield block_of(episode, functools.partial(columns_at, position))

    sizes = [sum(max(episodes[n].claimed or usual, 0) for n in part) for part in parts]
    return Dataset(
        contents.kind,
        sizes,
        lambda part: read(parts[part]),
        ignore=contents.ignore if request.spec else frozenset(),
        findings=contents.findings,
        skipped=skipped,
        reopen=functools.partial(dataset, path, listed),
        # The parts of large episodes hold few, and are a sample as they are.
        sample=(lambda: read(_spread(len(episodes)))) if len(parts[0]) >= _RUNS * _RUN / 4 else None,
    )


def _spread(count: int) -> Sequence[int]:
    if count <= _RUNS * _RUN:
        return range(count)
    return [run * (count - _RUN) // (_RUNS - 1) + n for run in range(_RUNS) for n in range(_RUN)]


@contextlib.contextmanager
def _opened(
    path: pathlib.Path, contents: Contents, episodes: Sequence[Episode], spec: Spec | None
) -> Iterator[Callable[[int], Columns]]:
    """A function that gives the columns of the episode at a position, once a child process has survived them."""

    def members(position: int) -> contextlib.nullcontext[dict[Path, Any]]:
        names = episodes[position].members.items()
        return contextlib.nullcontext({own: hdf5_walk.child(group, name) for own, name in names})

    def columns(position: int) -> Columns:
        if (stored := loaded.pop(position, None)) is None:
            with members(position) as items:
                stored = hdf5_trial.columns(items, contents.skipped)
        return contents.arrange(stored, spec) if contents.arrange else stored

    with hdf5_walk.root_of(path) as root:
        group = root if contents.group is None else hdf5_walk.child(root, contents.group)
        openers = [functools.partial(members, position) for position in range(len(episodes))]
        failure, loaded = hdf5_trial.run(openers, contents.skipped)
        hdf5.refuse_if_died(failure)
        yield columns
