"""A few small frames of each camera, gathered in constant memory for the HTML report."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.sources.base import Place

FRAMES, MOST_CAMERAS = 6, 48
#: In pixels. An array with a shorter side is not taken for a picture.
LONGEST_SIDE, _SHORTEST_SIDE = 192, 8
_CHANNELS = (1, 3, 4)


class Thumbnail(NamedTuple):
    place: Place
    #: [height, width, 1 or 3], uint8.
    pixels: NDArray[np.uint8]


class Album:
    """A sample of one camera's frames, in reading order. A frame's place alone decides whether it is kept."""

    def __init__(self) -> None:
        self.frames: list[Thumbnail] = []

    def add(self, frames: Iterable[tuple[Place, NDArray[Any]]]) -> None:
        for place, pixels in frames:
            if len(self.frames) < FRAMES or _rank(place) < max(_rank(own.place) for own in self.frames):
                self._keep(Thumbnail(place, thumbnail(pixels)))

    def merge(self, later: Album) -> None:
        for frame in later.frames:
            self._keep(frame)

    def _keep(self, frame: Thumbnail) -> None:
        self.frames.append(frame)
        if len(self.frames) > FRAMES:
            del self.frames[int(np.argmax([_rank(own.place) for own in self.frames]))]


def _rank(place: Place) -> int:
    return zlib.crc32(ascii(place).encode()) * 2654435761 % 2**32


def is_picture(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Bytes of [height, width], or any pixels with their channels first or last."""
    if len(shape) == 2:
        return dtype == np.uint8 and min(shape) >= _SHORTEST_SIDE
    if len(shape) != 3 or not (dtype.kind == "f" or dtype in (np.uint8, np.uint16)):
        return False
    channels, *sides = (shape[2], *shape[:2]) if shape[2] in _CHANNELS else shape
    return channels in _CHANNELS and min(sides) >= _SHORTEST_SIDE


def thumbnail(frame: NDArray[Any]) -> NDArray[np.uint8]:
    x = frame[..., None] if frame.ndim == 2 else frame
    x = x if x.shape[2] in _CHANNELS else np.moveaxis(x, 0, 2)
    x = x[..., 3:] if x.shape[2] == 4 and frame.shape[2] != 4 else x[..., :3]  # the latest of stacked frames
    return shrunk(x if x.dtype == np.uint8 else _as_bytes(x), LONGEST_SIDE)


def shrunk(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """A copy with no side longer than `side`, where each pixel is the mean of a square."""
    factor = -(max(pixels.shape[:2]) // -side)
    if factor == 1:
        return np.array(pixels)
    down, across = (min(factor, size) for size in pixels.shape[:2])
    height, width = pixels.shape[0] // down, pixels.shape[1] // across
    rows = pixels[: height * down].reshape(height, down, *pixels.shape[1:]).sum(axis=1, dtype=np.uint32)
    sums = sum(rows[:, start : width * across : across] for start in range(across))
    return np.asarray(sums // (down * across), np.uint8)


def _as_bytes(x: NDArray[Any]) -> NDArray[np.uint8]:
    """Values from 0 to 1 keep their brightness. Others, such as depths, are stretched from black to white."""
    finite = np.isfinite(x)
    low, high = (float(x[finite].min()), float(x[finite].max())) if finite.any() else (0.0, 1.0)
    low, high = (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)
    share = (np.where(finite, x, low).astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return np.asarray(np.round(share * 255), np.uint8)
