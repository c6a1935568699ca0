"""A folder or a glob of files that each hold one episode, as ALOHA, Dreamer and DrQ write them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import pathlib
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from specguard.report import Path
from specguard.report.text import listing, quote
from specguard.sources import (
    datasets,
    episode_arrays,
    hdf5_formats,
    hdf5_trial,
    hdf5_walk,
    npz,
    reader_faults,
)
from specguard.sources.arrow import folders as arrow_folders
from specguard.sources.base import Request, Source, SourceError, require
from specguard.sources.episode_arrays import Columns
from specguard.sources.episode_names import EpisodeFile, episode_ids, in_natural_order
from specguard.sources.episodes import Block, Dataset, EpisodeId, Found

_HDF5 = (".hdf5", ".h5")
_ARRAYS = (".npz", *_HDF5)
SUFFIXES = (*_ARRAYS, *arrow_folders.SUFFIXES)
_DATA = (*SUFFIXES, ".npy", ".pt", ".pkl", ".safetensors")
#: How many files are tried in search of the first readable ones.
_MOST_TRIED = 20
#: By the name of an HDF5 file: its columns if a child process has read them, or how that died.
_Tried = dict[str, Columns | str]


def _is_hdf5(file: EpisodeFile) -> bool:
    return file.name.lower().endswith(_HDF5)


def is_episode(path: str) -> bool:
    name = os.path.basename(path)
    return name.lower().endswith(SUFFIXES) and not name.startswith(".") and not os.path.isdir(path)


def read(paths: Sequence[str], request: Request) -> Source:
    """`paths` are all that the folder holds or the glob matches. Some of them are episodes."""
    paths = list(map(os.path.abspath, paths))
    folder = os.path.commonpath(list({os.path.dirname(path) for path in paths}))
    named = {path[len(folder) :].lstrip(os.sep): path for path in paths}
    names = in_natural_order(name for name, path in named.items() if is_episode(path))
    arrays, tables = (
        [n for n in names if n.lower().endswith(own)] for own in (_ARRAYS, arrow_folders.SUFFIXES)
    )
    names = max(arrays, tables, key=len)
    files = [
        EpisodeFile(pathlib.Path(named[name]), name, id_)
        for name, id_ in zip(names, episode_ids(names), strict=True)
    ]
    others = sorted(name for name in named.keys() - set(names) if not name.startswith("."))
    _require_most(len(files), [named[name] for name in others], {named[name] for name in names})
    kinds = "a Parquet or Arrow" if names is tables else "an .npz or HDF5"
    skipped = {listing(others, 3): f"not {kinds} file"} if others else {}
    if names is tables:
        return arrow_folders.read(files, request, skipped)
    if request.leading not in (None, ("time",)):
        raise SourceError("each file is read as one episode, along time; to use --leading, name each of them")
    if any(_is_hdf5(file) for file in files):
        require("h5py", "hdf5", "HDF5")
    dataset = _many_in_each(files, request, skipped) or _one_in_each(files, request, skipped)
    return datasets.source(dataset, request)


def _require_most(episodes: int, others: Sequence[str], given: set[str]) -> None:
    """Refuse a folder whose data lies mostly elsewhere, such as one with a `stats.npz` beside `train/`."""
    below = (
        os.path.join(root, name) for other in others for root, _, names in os.walk(other) for name in names
    )
    data = (path for path in itertools.chain(others, below) if path.lower().endswith(_DATA))
    left_out = (path for path in data if path not in given)
    if surplus := next(itertools.islice(left_out, episodes, None), None):
        raise SourceError(
            f"most of its data files would be left out, such as {quote(os.path.basename(surplus))}; "
            'name the episodes with a pattern, such as "FOLDER/**/*.npz"'
        )


def _one_in_each(files: Sequence[EpisodeFile], request: Request, skipped: dict[str, str]) -> Dataset:
    survey, causes = episode_arrays.Survey(), []
    for file in files[:_MOST_TRIED]:
        try:
            with _columns(file, _try([file], skipped), skipped) as columns:
                survey.add(columns)
        except Exception as error:
            causes.append(f"{quote(file.name)}: {reader_faults.cause_of(error)}")
        if len(survey.lengths) == episode_arrays.SAMPLE:
            break
    if len(causes) == len(files):
        raise SourceError(f"none of its files can be read; {causes[0]}")
    flat = not _is_hdf5(files[0])
    storage = survey.storage(request.spec, flat, skipped)
    parts = episode_arrays.parts([_size(file) for file in files])

    def read(part: int) -> Iterator[Block]:
        own = [files[n] for n in parts[part]]
        tried = _try(own, skipped)
        for file in own:
            with contextlib.ExitStack() as stack:
                try:
                    columns = stack.enter_context(_columns(file, tried, skipped))
                    block = storage.block(file.id, episode_arrays.read_through(columns))
                except Exception as error:
                    block = _unreadable(file, error, file.id)
                yield block

    usual = max(survey.lengths, default=1)
    sizes, notes = [usual * len(part) for part in parts], reader_faults.of_numbering([f.id for f in files])
    return Dataset("episode files", sizes, read, flat=flat, findings=notes, skipped=skipped)


@contextlib.contextmanager
def _columns(file: EpisodeFile, tried: _Tried, skipped: dict[str, str]) -> Iterator[Columns]:
    with contextlib.ExitStack() as stack:
        if isinstance(columns := tried.pop(file.name, None), str):
            raise SourceError(f"a file on which the HDF5 library {columns}")
        if columns is None and _is_hdf5(file):
            columns = hdf5_trial.columns(stack.enter_context(_members(file)), skipped)
        elif columns is None:
            file.require_plain()
            columns = npz.columns(stack.enter_context(zipfile.ZipFile(file.path)), stack, skipped)
        if not any(column.shape for column in columns.values()):
            raise SourceError("a file with no array of steps")
        yield columns


@contextlib.contextmanager
def _members(file: EpisodeFile) -> Iterator[dict[Path, Any]]:
    file.require_plain()
    with hdf5_walk.root_of(file.path) as root:
        yield {(): root}


def _try(files: Sequence[EpisodeFile], skipped: dict[str, str]) -> _Tried:
    """One child process tries all the HDF5 files. If it dies, each gets its own."""
    if not (risky := [file for file in files if _is_hdf5(file)]):
        return {}
    failure, loaded = hdf5_trial.run([functools.partial(_members, file) for file in risky], skipped)
    if failure is None:
        return {risky[position].name: columns for position, columns in loaded.items()}
    if len(risky) == 1:
        return {risky[0].name: failure}
    return {name: outcome for file in risky for name, outcome in _try([file], skipped).items()}


def _many_in_each(files: Sequence[EpisodeFile], request: Request, skipped: dict[str, str]) -> Dataset | None:
    """A folder of robomimic or d3rlpy files, as LIBERO has one for each task."""
    first = None
    for file in filter(_is_hdf5, files[:_MOST_TRIED]):
        with contextlib.suppress(Exception):
            file.require_plain()
            first = hdf5_formats.find(file.path, request)
            break
    if first is None:
        return None

    def read(part: int) -> Iterator[Block]:
        file = files[part]
        try:
            file.require_plain()
            if (dataset := hdf5_formats.find(file.path, request)) is None:
                raise SourceError(f"a file that is no {first.kind}")
            yield reader_faults.without_rows([_within(file, found) for found in dataset.findings])
            for inner in range(len(dataset.sizes)):
                for block in dataset.read(inner):
                    block.episodes = [f"{file.name}/{episode}" for episode in block.episodes]
                    block.findings = [_within(file, found) for found in block.findings]
                    yield block
            skipped.update(dataset.skipped)
        except Exception as error:
            yield _unreadable(file, error, file.name)

    kind, sizes = f"{first.kind}s", [sum(first.sizes)] * len(files)
    return Dataset(kind, sizes, read, ignore=first.ignore, skipped=skipped)


def _within(file: EpisodeFile, found: Found) -> Found:
    if found.episode is not None:
        return found._replace(episode=f"{file.name}/{found.episode}")
    actual = f"{found.violation.actual} in {quote(file.name)}"
    return found._replace(violation=dataclasses.replace(found.violation, actual=actual))


def _unreadable(file: EpisodeFile, error: Exception, episode: EpisodeId) -> Block:
    return reader_faults.without_rows(
        [reader_faults.unreadable(file.name, reader_faults.cause_of(error), episode)]
    )


def _size(file: EpisodeFile) -> int:
    try:
        return file.path.stat().st_size
    except OSError:
        return 0
