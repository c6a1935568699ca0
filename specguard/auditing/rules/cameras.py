"""Cameras of which only some frames are decoded. Compression blurs their pixels, so nothing is compared exactly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.rules import frozen_field
from specguard.auditing.rules.base import About, Finding, SourceRule, Stretch
from specguard.checking.rules.dead_field import DeadField
from specguard.report import Path
from specguard.sources.episodes import Frames

#: The most by which the pixels of one colour differ, and the mean difference of two frames that show the same.
_BLANK, _SAME = 3, 0.5
_NO_FRAMES = "no frame was decoded"


def is_blank(pixels: NDArray[Any]) -> bool:
    return bool(pixels.size) and bool(
        np.ptp(pixels.reshape(-1, pixels.shape[-1])[::7], axis=0).max() <= _BLANK
    )


class BlankCamera(SourceRule):
    name = DeadField.name

    def why_idle(self) -> str | None:
        return _NO_FRAMES  # the rule of this name on the columns always runs, and speaks for both

    def take_frames(self, frames: Frames, is_blank: bool) -> None:
        if is_blank:
            actual = f"one colour in all {len(frames.steps):,} frames that were decoded"
            violation = self.violation(frames.path, DeadField.problem, "a picture", actual, DeadField.hint)
            self.found.append(
                Finding(violation, [Stretch(frames.episode, step, None) for step in frames.steps])
            )


class FrozenCamera(SourceRule):
    name = frozen_field.FrozenField.name

    def __init__(self, about: About) -> None:
        super().__init__(about)
        #: For each camera and episode: the least change over three frames in a row, and their steps.
        self._least: dict[Path, list[tuple[float, Stretch]]] = {}

    def why_idle(self) -> str | None:
        return None if self._least else frozen_field.FrozenField(self.about).why_idle() or _NO_FRAMES

    def take_frames(self, frames: Frames, is_blank: bool) -> None:
        if len(frames.steps) >= 3 and not is_blank:
            some = frames.pixels.reshape(len(frames.steps), -1)[:, ::7].astype(np.int16)
            changes = np.abs(np.diff(some, axis=0)).mean(axis=1)
            pairs = np.maximum(changes[1:], changes[:-1])
            at = int(pairs.argmin())
            steps = Stretch(
                frames.episode, frames.steps[at], None, frames.steps[at + 2] - frames.steps[at] + 1
            )
            self._least.setdefault(frames.path, []).append((float(pairs[at]), steps))

    def merge(self, later: Any) -> None:
        for path, episodes in later._least.items():
            self._least.setdefault(path, []).extend(episodes)

    def findings(self) -> Iterator[Finding]:
        for path, episodes in self._least.items():
            usual = float(np.quantile([change for change, _ in episodes], 0.7))
            if frozen := [steps for change, steps in episodes if change < min(_SAME, usual / 10)]:
                actual = (
                    f"the same picture for {frozen[0].length:,} steps, going by the frames that were decoded"
                )
                expected = "pictures that change, as in the other episodes"
                yield Finding(
                    self.violation(path, frozen_field.PROBLEM, expected, actual, frozen_field.HINT), frozen
                )
