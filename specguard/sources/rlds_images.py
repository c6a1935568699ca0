"""The encoded images of an RLDS episode: one for each step, of which a few are decoded."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from specguard.report import Path, Violation
from specguard.report.text import plural
from specguard.sources import cameras, reader_faults
from specguard.sources.base import SourceError, require
from specguard.sources.episodes import EpisodeId, Found, Frames
from specguard.sources.rlds_features import Feature

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")
#: TensorFlow converts an image to the declared number of channels.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def library() -> Any:
    return require("PIL.Image", "rlds", "encoded images")


def camera(path: Path, shape: Sequence[int | None] = ()) -> cameras.Camera:
    return cameras.Camera(".".join(map(str, path)), path, cameras.frame_size(shape[:2]))


def examine(
    path: Path, episode: EpisodeId, images: Sequence[bytes], feature: Feature, steps: int, frames: int
) -> Iterator[Found | Frames]:
    """`frames` says how many of the images to decode."""
    if len(images) != steps:
        counts = plural(steps, "image"), f"{len(images):,}"
        yield Found(
            Violation("batch_axis", path, *counts, problem="not one image for each step"), episode=episode
        )
    declared, pixels = camera(path, feature.shape), dict[int, Any]()
    for step in cameras.spread(min(len(images), steps), frames):
        try:
            image = _opened(images[step])
            if fault := cameras.wrong_size(declared, image.height, image.width):
                yield Found(fault, episode=episode, steps=[step])
                continue
            if image.height * image.width > cameras.MOST_PIXELS:
                raise SourceError(cameras.TOO_LARGE)
            image.load()
            if feature.dtype == "uint8":  # depth images are 16-bit, or floats packed into four channels
                converted = image.convert(_MODES.get(feature.shape[2] or 3, "RGB"))
                pixels[step] = np.asarray(converted).reshape(image.height, image.width, -1)
        except Exception as error:
            yield Found(
                cameras.undecodable(declared, reader_faults.cause_of(error)), episode=episode, steps=[step]
            )
    # The schema may leave the size open, so the frames may differ in it.
    for shape in dict.fromkeys(frame.shape for frame in pixels.values()):
        alike = [step for step, frame in pixels.items() if frame.shape == shape]
        yield Frames(path, episode, alike, np.stack([pixels[step] for step in alike]))


def _opened(data: bytes) -> Any:
    """The image with only its header read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about large images, which have a lower limit here
            return library().open(io.BytesIO(data), formats=_FORMATS)
    except library().UnidentifiedImageError:
        raise SourceError(f"{plural(len(data), 'byte')} of no known image format") from None
