"""The encoded images of an RLDS episode: one for each step, of which a few are decoded."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from specguard.report import Path, Violation
from specguard.report.text import brackets, plural
from specguard.sources import reader_faults
from specguard.sources.base import require
from specguard.sources.episodes import EpisodeId, Found, Frames
from specguard.sources.rlds_features import Feature

_MOST_PIXELS = 1 << 25
#: TensorFlow converts an image to the declared number of channels.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def library() -> Any:
    return require("PIL.Image", "rlds", "encoded images")


def examine(
    path: Path, episode: EpisodeId, images: Sequence[bytes], feature: Feature, steps: int, frames: int
) -> Iterator[Found | Frames]:
    """`frames` says how many of the images to decode. They are spread evenly, from the first to the last."""

    def found(code: str, expected: str, actual: str, problem: str, at: Sequence[int] = ()) -> Found:
        return Found(Violation(code, path, expected, actual, problem=problem), episode=episode, steps=at)

    if len(images) != steps:
        yield found("batch_axis", plural(steps, "image"), f"{len(images):,}", "not one image for each step")
    count, pixels = min(len(images), steps), dict[int, Any]()
    for step in np.linspace(0, count - 1, min(frames, count)).round().astype(int).tolist():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about large images, which have a lower limit here
                image = library().open(
                    io.BytesIO(images[step]), formats=["PNG", "JPEG", "GIF", "BMP", "WEBP"]
                )
            size = (image.height, image.width)
            if any(
                declared not in (None, actual) for declared, actual in zip(feature.shape, size, strict=False)
            ):
                actual = brackets((*size, len(image.getbands())))
                yield found("shape", brackets(feature.shape), actual, "images of another size", [step])
            elif image.height * image.width <= _MOST_PIXELS:
                image.load()
                if feature.dtype == "uint8":  # depth images are 16-bit, or floats packed into four channels
                    mode = _MODES.get(feature.shape[2] or 3, "RGB")
                    pixels[step] = np.asarray(image.convert(mode)).reshape(*size, -1)
        except Exception as error:
            is_image = not isinstance(error, library().UnidentifiedImageError)
            cause = (
                reader_faults.cause_of(error)
                if is_image
                else f"{plural(len(images[step]), 'byte')} of no image"
            )
            yield found("structure", "an image", cause, "images that cannot be decoded", [step])
    for shape in dict.fromkeys(frame.shape for frame in pixels.values()):
        alike = [step for step, frame in pixels.items() if frame.shape == shape]
        yield Frames(path, episode, alike, np.stack([pixels[step] for step in alike]))
