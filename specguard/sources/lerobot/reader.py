"""A LeRobot folder as a `Dataset`. A part is one data file or a run of small ones, with the videos of its episodes."""

from __future__ import annotations

import contextlib
import pathlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from specguard.report import Path, Violation
from specguard.report.text import quote
from specguard.sources import cameras, datasets
from specguard.sources.arrow import arrays, files, grouping
from specguard.sources.arrow.pictures import Pictures, holds_pictures
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.cameras import Camera
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, Dataset, Found, Frames
from specguard.sources.lerobot import catalog, findings, small_files, statistics
from specguard.sources.lerobot.catalog import Episode
from specguard.sources.lerobot.folder import Folder
from specguard.sources.lerobot.info import ADDED, INFO, Info
from specguard.sources.lerobot.small_files import DataFile
from specguard.sources.lerobot.videos import Videos


def find(path: pathlib.Path) -> pathlib.Path | None:
    return path if (path / INFO).is_file() else None


def read(path: pathlib.Path, request: Request) -> Source:
    folder = Folder(path)
    info = Info(folder)
    episodes = catalog.episodes(folder, info)
    found, damaged = list(findings.of_metadata(folder, info, episodes)), []
    try:
        stored = statistics.stored(folder, info)
    except SourceError as error:  # the rows can be checked without them
        stored, damaged = {}, [findings.unreadable_statistics(str(error))]
    all_cameras, by_file = [*info.images, *info.videos], dict[str, dict[int, Episode]]()
    for episode in episodes:
        by_file.setdefault(episode.file, {})[episode.number] = episode

    def dataset(request: Request) -> Dataset:
        skipped = info.skipped()
        cameras.note_sampling(all_cameras, request.frames, skipped)
        parts = _Parts(folder, info, by_file, request, skipped)
        return Dataset(
            f"LeRobot {info.version} dataset",
            parts.sizes,
            parts.read,
            schema=info.schema,
            view=cameras.view_without(all_cameras),
            ignore=frozenset((name,) for name in ADDED),
            flat=True,
            names=info.names,
            fps=info.fps,
            statistics=stored,
            findings=[*found, *_against_spec(all_cameras, request), *damaged],
            skipped=skipped,
            reopen=dataset,
        )

    return datasets.source(dataset(request), request)


def _against_spec(stored: Iterable[Camera], request: Request) -> Iterator[Found]:
    """The frames are held against info.json, and info.json against the spec."""
    for camera in stored:
        wanted = cameras.declared(camera.name, request.spec)
        if wanted and camera.size and (fault := cameras.wrong_size(wanted, *camera.size)):
            yield Found(fault)


class _Parts:
    def __init__(
        self,
        folder: Folder,
        info: Info,
        by_file: dict[str, dict[int, Episode]],
        request: Request,
        skipped: dict[str, str],
    ) -> None:
        self._folder, self._info, self._frames, self._skipped = folder, info, request.frames, skipped
        self._spec = request.spec or info.schema
        self._converter = arrays.Converter(self._spec, skipped)
        self._not_arrays = {*info.unread, *(camera.name for camera in info.images)}
        self._video_lengths = Counter[str]()
        for own in by_file.values() if info.videos else ():
            for episode in own.values():
                for clip in episode.clips:
                    self._video_lengths[clip.file] += episode.length
        self._most = cameras.episodes_to_a_block([*info.images, *info.videos], self._frames)
        self._parts = small_files.runs(list(by_file.items()), info, self._most)
        self.sizes = [sum(e.length for _, listed in run for e in listed.values()) for run in self._parts]

    def read(self, part: int) -> Iterator[Block]:
        run = self._parts[part]
        if len(run) > 1 and (block := self._read_together(run)) is not None:
            yield block
            return
        for name, listed in run:
            yield from self._read_file(name, listed)

    def _read_together(self, run: list[DataFile]) -> Block | None:
        """None if any of the files is odd, for each to be judged by itself."""
        if (table := small_files.joined(self._folder, run, self._not_arrays)) is None:
            return None
        skipped, listed = dict[str, str](), {n: e for _, own in run for n, e in own.items()}
        columns, bad = arrays.Converter(self._spec, skipped).convert(arrays.members(table))
        if bad or skipped or len(listed) < len(run):
            return None
        block = Block(self._as_declared(columns), list(listed), [e.length for e in listed.values()])
        with contextlib.ExitStack() as resources:
            return self._completed(block, [], listed, [], self._videos(resources))

    def _read_file(self, name: str, listed: dict[int, Episode]) -> Iterator[Block]:
        unread = dict(listed)
        if (real := self._folder.locate(name)) is None:
            fault = findings.missing(findings.DATA, name)
        else:
            try:
                for block in self._blocks(real, listed):
                    for number in block.episodes:
                        unread.pop(int(number), None)
                    yield block
                if not unread:
                    return
                expected, problem = f"rows in {quote(name, 200)}", "an episode with no rows"
                fault = Violation("missing_field", findings.DATA, expected, "none", problem=problem)
            except files.Damaged as error:
                fault = findings.damaged(findings.DATA, name, real, error.cause)
        yield Block({}, [], [], findings=[Found(fault, episode=number) for number in unread or listed])

    def _blocks(self, real: str, listed: dict[int, Episode]) -> Iterator[Block]:
        with files.opened(real, "lerobot") as file, contextlib.ExitStack() as resources:
            videos = self._videos(resources)
            pictures = [self._pictures(file, camera) for camera in self._info.images]
            for table, numbers, lengths in self._tables(file, listed):
                columns, bad = self._converter.convert(arrays.members(table))
                block = Block(self._as_declared(columns), numbers, lengths)
                yield self._completed(block, bad, listed, pictures, videos)

    def _videos(self, resources: contextlib.ExitStack) -> list[Videos]:
        videos = (
            Videos(self._folder, c, self._info.fps, self._frames, self._skipped) for c in self._info.videos
        )
        return [resources.enter_context(contextlib.closing(video)) for video in videos]

    def _completed(
        self,
        block: Block,
        bad: list[arrays.BadRows],
        listed: dict[int, Episode],
        pictures: list[Pictures | Violation],
        videos: list[Videos],
    ) -> Block:
        """The block, with its findings and the frames of its cameras."""
        items: list[Found | Frames] = [*grouping.by_episode(bad, block.episodes, block.lengths)]
        items += findings.of_rows(block, listed, self._info)
        for number, length in (
            zip(map(int, block.episodes), block.lengths, strict=True) if pictures or videos else ()
        ):
            for column in pictures:
                if isinstance(column, Violation):
                    items.append(Found(column, episode=number))
                else:
                    items += column.sample(number, length)
            for video, clip in zip(videos, listed[number].clips if number in listed else (), strict=False):
                items += video.sample(number, length, clip, self._video_lengths[clip.file])
        block.findings, block.frames = cameras.sort_out(items)
        return block

    def _tables(
        self, file: files.ArrowFile, listed: dict[int, Episode]
    ) -> Iterator[tuple[Any, list[int], list[int]]]:
        import pyarrow as pa

        info, batches = (
            self._info,
            file.batches([name for name in file.names if name not in self._not_arrays]),
        )
        if not info.is_v3 and len(listed) == 1:
            if (table := grouping.joined(batches)) is not None:
                yield table, list(listed), [table.num_rows]
            return
        has_ids = "episode_index" in file.names and "episode_index" not in self._not_arrays
        if not has_ids or not pa.types.is_integer(file.schema.field("episode_index").type):
            raise files.Damaged("it has no column episode_index of whole numbers")
        yield from grouping.whole_episodes(batches, "episode_index", self._most)

    def _pictures(self, file: files.ArrowFile, camera: Camera) -> Pictures | Violation:
        expected = "a column of pictures"
        if camera.name not in file.names:
            return Violation("missing_field", camera.path, expected, "nothing", problem="no column")
        if not holds_pictures(kind := file.schema.field(camera.name).type):
            return Violation("dtype", camera.path, expected, quote(kind), problem="the wrong dtype")
        return Pictures(file, camera, self._frames, self._skipped, "lerobot")

    def _as_declared(self, columns: dict[Path, Column]) -> dict[Path, Column]:
        """A feature of shape [1] may be stored as a scalar or as a list of one, and a spec may say either."""
        for name, (_, field) in self._converter.declared(list(columns)).items():
            own, wanted = columns[name].shape[1:], (1,) if field is not None and field.shape == (1,) else ()
            if own != wanted and own in ((), (1,)) and name[0] in self._info.scalars:
                columns[name] = columns[name].reshaped(1, wanted)
        return columns
