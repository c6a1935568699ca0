"""The episodes that the metadata lists, and the files in which each lies."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from specguard.report.text import quote
from specguard.sources.arrow import files
from specguard.sources.base import SourceError
from specguard.sources.lerobot.folder import Folder, is_pointer, whole_number
from specguard.sources.lerobot.info import Info

MOST_EPISODES = 5_000_000
_V3_COLUMNS = ("episode_index", "length", "data/chunk_index", "data/file_index")
_V3_RANGE = ("dataset_from_index", "dataset_to_index")
_V3_VIDEO = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")


class Clip(NamedTuple):
    """The part of a video that shows one episode."""

    file: str
    #: In seconds. None: the whole video.
    span: tuple[float, float] | None = None


class Episode(NamedTuple):
    number: int
    length: int
    file: str
    #: In the order of `Info.videos`.
    clips: tuple[Clip, ...]
    #: The first value of its column `index`, and one more than the last. Only v3 records them.
    indices: tuple[int, int] | None = None


def episodes(folder: Folder, info: Info) -> list[Episode]:
    if info.totals.get("total_episodes") == 0 and not folder.listed("data/*/*.parquet"):
        raise SourceError("it has no episodes, as when a recording stops before the first is saved")
    found = list(itertools.islice((_of_v3 if info.is_v3 else _of_v2)(folder, info), MOST_EPISODES + 1))
    if len(found) > MOST_EPISODES:
        raise SourceError(f"it lists more than {MOST_EPISODES:,} episodes")
    if not found:
        raise SourceError("its metadata lists no episodes, so nothing was checked")
    return found


def _of_v2(folder: Folder, info: Info) -> Iterator[Episode]:
    for where, line in folder.read_lines("meta/episodes.jsonl"):
        number, length = (
            whole_number(line.get(key), f"{key} on {where}") for key in ("episode_index", "length")
        )
        keys = {"episode_index": number, "episode_chunk": number // info.chunks_size}
        clips = (Clip(info.video_path.fill({**keys, "video_key": camera.name})) for camera in info.videos)
        yield Episode(number, length, info.data_path.fill(keys), tuple(clips))


def _of_v3(folder: Folder, info: Info) -> Iterator[Episode]:
    if not (names := folder.listed("meta/episodes/*/*.parquet")):
        raise SourceError("meta/episodes/ is missing or empty, as when a recording is not finalized")
    of_videos = [[f"videos/{camera.name}/{key}" for key in _V3_VIDEO] for camera in info.videos]
    wanted = [*_V3_COLUMNS, *_V3_RANGE, *(column for columns in of_videos for column in columns)]

    @functools.cache
    def data_file(chunk: int, file: int) -> str:
        return info.data_path.fill({"chunk_index": chunk, "file_index": file})

    for name in names:
        for columns in _batches(folder, name, wanted):
            numbers, lengths, chunks, parts, starts, stops = (
                _whole_numbers(columns[key], f"{key} in {name}") for key in (*_V3_COLUMNS, *_V3_RANGE)
            )
            clips = [
                [_clip(info, camera.name, row) for row in zip(*map(columns.__getitem__, keys), strict=True)]
                for camera, keys in zip(info.videos, of_videos, strict=True)
            ]
            by_episode = zip(*clips, strict=True) if clips else itertools.repeat(())
            ranges = zip(starts, stops, strict=True)
            yield from map(Episode, numbers, lengths, map(data_file, chunks, parts), by_episode, ranges)


def _whole_numbers(values: list[Any], what: str) -> list[int]:
    if set(map(type, values)) == {int} and min(values) >= 0 and max(values) < 2**53:
        return values
    return [whole_number(value, what) for value in values]


def _clip(info: Info, camera: str, values: tuple[Any, ...]) -> Clip:
    """With no file, where the episode was recorded and its video never encoded."""
    chunk, file, start, stop = values
    if not all(type(value) in (int, float) and abs(value) < 2**53 for value in values):
        return Clip("")
    keys = {"video_key": camera, "chunk_index": int(chunk), "file_index": int(file)}
    return Clip(info.video_path.fill(keys), (start, stop))


def _batches(folder: Folder, name: str, columns: list[str]) -> Iterator[dict[str, list[Any]]]:
    if (path := folder.locate(name)) is None:
        raise SourceError(f"{quote(name, 200)} is missing")
    if is_pointer(path):
        raise SourceError(f"{quote(name, 200)} is a Git LFS pointer and not the data; run git lfs pull")
    try:
        with files.opened(path, "lerobot") as file:
            absent = dict.fromkeys(column for column in columns if column not in file.names)
            if needed := [column for column in absent if not column.startswith("videos/")]:
                raise SourceError(f"{quote(name, 200)} has no column {needed[0]}")
            for table in file.batches([column for column in columns if column not in absent]):
                yield table.to_pydict() | {column: [None] * table.num_rows for column in absent}
    except files.Damaged as error:
        raise SourceError(f"{quote(name, 200)} is damaged or cut short ({error.cause})") from None
