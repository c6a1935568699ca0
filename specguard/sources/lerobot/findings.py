"""Where the files and the metadata disagree."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from specguard.report import Path, Violation
from specguard.report.text import plural, quote
from specguard.sources.arrow import grouping
from specguard.sources.arrow.arrays import BadRows
from specguard.sources.episodes import Block, Found
from specguard.sources.lerobot.catalog import Episode
from specguard.sources.lerobot.folder import Folder, is_pointer
from specguard.sources.lerobot.info import Info

#: What findings about a data file, as opposed to one field, are listed under.
DATA: Path = ("data",)
_FETCH = "Fetch the file again, or leave its episodes out of training."


def missing(path: Path, name: str) -> Violation:
    expected = f"the file {quote(name, 200)}" if name else "a file in meta/episodes"
    return Violation("missing_field", path, expected, "nothing", _FETCH, problem="a missing file")


def damaged(path: Path, name: str, real: str, cause: str) -> Violation:
    cause = "a Git LFS pointer; run git lfs pull" if is_pointer(real) else cause
    problem = "a file that is damaged or cut short"
    return Violation(
        "structure", path, "a whole file", f"{quote(name, 200)} ({cause})", _FETCH, problem=problem
    )


def unreadable_statistics(cause: str) -> Found:
    problem = "statistics that cannot be read"
    return Found(
        Violation("structure", ("stats",), "statistics", cause, problem=problem, rule="statistics"),
        "warnings",
    )


def disagreement(path: Path, expected: str, actual: str, episode: int | None = None) -> Found:
    return Found(_mismatch(path, expected, actual), "warnings", episode)


def _mismatch(path: Path, expected: str, actual: str) -> Violation:
    hint = "LeRobot finds an episode's rows and frames by the metadata, so training may read the wrong ones."
    problem = "a value that disagrees with the metadata"
    return Violation("trajectory", path, expected, actual, hint, problem=problem, rule="timestamps")


def of_metadata(folder: Folder, info: Info, episodes: Sequence[Episode]) -> Iterator[Found]:
    for key, actual in (("total_episodes", len(episodes)), ("total_frames", sum(e.length for e in episodes))):
        if info.totals.get(key, actual) != actual:
            yield disagreement((key,), f"{info.totals[key]:,}", f"{actual:,} in the list of episodes")
    for number, count in Counter(episode.number for episode in episodes).items():
        if count > 1:
            yield disagreement(("episode_index",), "one entry for each episode", f"{count:,} entries", number)
    ranges = [(e.number, e.length, *e.indices) for e in sorted(episodes, key=lambda e: e.number) if e.indices]
    for (before, _, _, end), (number, length, start, stop) in itertools.pairwise([(-1, 0, 0, 0), *ranges]):
        if stop - start != length:
            yield disagreement(("dataset_to_index",), f"{start + length:,}", f"{stop:,}", number)
        if start != end and number != before:
            yield disagreement(("dataset_from_index",), f"{end:,}", f"{start:,}", number)
    named = {episode.file for episode in episodes}
    if strays := [name for name in folder.listed("data/*/*.parquet") if name not in named]:
        others = f"{plural(len(strays), 'other file')}, not read, such as {quote(strays[0], 200)}"
        found = disagreement(DATA, plural(len(named), "file"), others)
        yield found._replace(level="violations") if len(strays) > len(named) else found


def of_rows(block: Block, listed: Mapping[int, Episode], info: Info) -> Iterator[Found]:
    """`listed` has the episodes that the metadata puts in the block's file."""
    firsts = []
    for number, length in zip(map(int, block.episodes), block.lengths, strict=True):
        episode = listed.get(number)
        firsts.append(episode.indices[0] if episode and episode.indices else -1)
        if episode is None:
            yield disagreement(("episode_index",), "an episode listed for this file", str(number), number)
        elif episode.length != length:
            yield disagreement(("length",), plural(episode.length, "row"), plural(length, "row"), number)
    bad = [*_of_index(block, firsts), *_of_labels(block, info)]
    yield from (
        found._replace(level="warnings") for found in grouping.by_episode(bad, block.episodes, block.lengths)
    )


def _integers(block: Block, name: str) -> np.typing.NDArray[np.int64] | None:
    column = block.columns.get((name,))
    if column is None or column.dtype.kind not in "iu" or column.shape[1:] not in ((), (1,)):
        return None
    return column.read((slice(None),)).ravel().astype(np.int64, copy=False)


def _of_index(block: Block, firsts: list[int]) -> Iterator[BadRows]:
    """`index` counts up by one, from each episode's first value where that is listed (not -1)."""
    if (index := _integers(block, "index")) is None:
        return
    expected, start = np.empty_like(index), 0
    np.add(index[:-1], 1, out=expected[1:])
    for first, length in zip(firsts, block.lengths, strict=True):
        expected[start] = index[start] if first < 0 else first
        start += length
    if len(rows := (index != expected).nonzero()[0]):
        yield BadRows(_mismatch(("index",), f"{expected[rows[0]]:,}", f"{index[rows[0]]:,}"), rows)


def _of_labels(block: Block, info: Info) -> Iterator[BadRows]:
    numbers = None if info.is_v3 else _integers(block, "episode_index")
    if numbers is not None:
        listed = np.repeat(block.episodes, block.lengths)
        if len(rows := (numbers != listed).nonzero()[0]):
            yield BadRows(_mismatch(("episode_index",), str(listed[rows[0]]), str(numbers[rows[0]])), rows)
    tasks, total = _integers(block, "task_index"), info.totals.get("total_tasks")
    if tasks is not None and total and len(rows := ((tasks < 0) | (tasks >= total)).nonzero()[0]):
        yield BadRows(
            _mismatch(("task_index",), f"one of {plural(total, 'task')}", str(tasks[rows[0]])), rows
        )
