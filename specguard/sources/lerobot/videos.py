"""Holding a camera's videos against the rows of their episodes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Violation
from specguard.report.text import dotted, plural
from specguard.sources import cameras, mp4
from specguard.sources.cameras import Camera
from specguard.sources.episodes import Found, Frames
from specguard.sources.lerobot import findings
from specguard.sources.lerobot.catalog import Clip
from specguard.sources.lerobot.folder import Folder


class Videos:
    """One camera. The latest file stays open, since the next episode is often in it too."""

    def __init__(
        self, folder: Folder, camera: Camera, fps: float, count: int, skipped: dict[str, str]
    ) -> None:
        self._folder, self._camera, self._fps, self._count, self._skipped = (
            folder,
            camera,
            fps,
            count,
            skipped,
        )
        self._resources = contextlib.ExitStack()
        self._name: str | None = None
        self._latest: tuple[mp4.Video, NDArray[np.float64], str] | Violation

    def close(self) -> None:
        self._resources.close()

    def sample(self, episode: int, rows: int, clip: Clip, total: int) -> Iterator[Found | Frames]:
        """Some frames of an episode, and what is wrong with its video. The file should have `total` frames."""
        if clip.file != self._name:
            self.close()
            self._name, self._latest = clip.file, self._open(clip.file, total)
        if isinstance(self._latest, Violation):
            yield Found(self._latest, episode=episode)
            return
        (video, times, real), path, half = self._latest, self._camera.path, 0.5 / self._fps
        if clip.span is not None:
            times = times[slice(*np.searchsorted(times, np.array(clip.span) - half))]
        expected, actual = plural(rows, "frame"), plural(len(times), "frame")
        if len(times) < rows and not video.is_whole:
            yield Found(findings.damaged(path, clip.file, real, "it is cut short"), episode=episode)
        elif len(times) < rows:
            hint = "Training fails at the steps with no frame, or pairs rows with frames of other steps."
            fault = Violation("shape", path, expected, actual, hint, problem="fewer frames than rows")
            yield Found(fault, episode=episode)
        elif len(times) > rows:
            yield findings.disagreement(path, expected, actual, episode)
        elif abs((lasts := times[-1] - times[0]) - (rows - 1) / self._fps) > half:
            rate = f"{(rows - 1) / lasts:.4g}" if lasts else "frames that share one time"
            yield findings.disagreement(path, f"{self._fps:g} frames a second", rate, episode)
        if video.size and (wrong := cameras.wrong_size(self._camera, *video.size)):
            yield Found(wrong, episode=episode)
        elif video.obstacle and self._count:
            self._skipped[dotted(path)] = video.obstacle
        else:
            yield from self._decode(video, episode, times[:rows])

    def _open(self, name: str, total: int) -> tuple[mp4.Video, NDArray[np.float64], str] | Violation:
        if not name or (real := self._folder.locate(name)) is None:
            return findings.missing(self._camera.path, name)
        try:
            video = self._resources.enter_context(mp4.opened(real, "lerobot"))
            return video, video.times(total, self._fps), real
        except mp4.Damaged as cause:
            return findings.damaged(self._camera.path, name, real, str(cause))

    def _decode(self, video: mp4.Video, episode: int, times: NDArray[np.float64]) -> Iterator[Found | Frames]:
        frames = dict[int, NDArray[Any]]()
        for step in cameras.spread(len(times), self._count):
            try:
                frames[step] = video.frame(float(times[step]), 0.5 / self._fps)
            except mp4.Damaged as cause:
                yield Found(cameras.undecodable(self._camera, str(cause)), episode=episode, steps=[step])
        yield from cameras.as_frames(self._camera, episode, frames)
