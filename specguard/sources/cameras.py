"""Cameras whose frames are stored encoded, so that only a sample of them is decoded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking.layout import View
from specguard.report import Path, Violation
from specguard.report.text import dotted, plural
from specguard.sources import nesting
from specguard.sources.episodes import EpisodeId, Found, Frames
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields

MOST_PIXELS = 1 << 26
TOO_LARGE = f"a frame of more than {MOST_PIXELS:,} pixels is not decoded"
_BLOCK_BYTES = 32 << 20
_USUAL_SIZE = (480, 640)


class Camera(NamedTuple):
    #: As the format spells it.
    name: str
    path: Path
    #: Height and width, if they are declared.
    size: tuple[int, int] | None


def frame_size(shape: Sequence[Any]) -> tuple[int, int] | None:
    """The height and width in a shape, whether its channels come first or last."""
    if len(shape) not in (2, 3) or not all(type(size) is int for size in shape):
        return None
    return (shape[1], shape[2]) if len(shape) == 3 and shape[0] <= 4 < shape[2] else (shape[0], shape[1])


def declared(name: str, spec: Spec | None) -> Camera | None:
    """The camera as a spec has it, if it does."""
    if spec is None:
        return None
    path = nesting.spec_paths([(name,)], spec._sized, True)[name,]
    field = at(spec._sized, path) if path else None
    return None if field is None else Camera(name, path, frame_size(field.shape))


def view_without(cameras: Iterable[Camera]) -> View:
    """A spec's fields less the cameras, which are not among the columns."""
    names = {camera.name for camera in cameras}

    def edit(path: Path, field: Field) -> Field | None:
        if any(mark.join(map(str, path)) in names for mark in "./"):
            return None
        holds_one = path and any(name.startswith(".".join(map(str, path)) + ".") for name in names)
        if holds_one and field.fields is not None and all(inner.optional for inner in field.fields.values()):
            return changed(field, optional=True) if field.fields else None
        return field

    return lambda root: map_fields(root, edit)


def note_sampling(cameras: Iterable[Camera], count: int, skipped: dict[str, str]) -> None:
    how = f"beyond a sample of {plural(count, 'frame')} from each episode" if count else "no frame is decoded"
    skipped.update({dotted(camera.path): how for camera in cameras})


def spread(length: int, count: int) -> list[int]:
    """Up to `count` steps of an episode, from its first to its last."""
    count = min(count, length)
    return [n * (length - 1) // max(count - 1, 1) for n in range(count)]


def episodes_to_a_block(cameras: Iterable[Camera], count: int) -> int:
    """How many episodes' frames to hold at once."""
    sizes = (camera.size or _USUAL_SIZE for camera in cameras)
    return max(_BLOCK_BYTES // max(count * sum(3 * height * width for height, width in sizes), 1), 1)


def as_frames(
    camera: Camera, episode: EpisodeId, frames: Mapping[int, NDArray[Any]]
) -> Iterator[Found | Frames]:
    """An episode's decoded frames, by step, as one array. Any that differ in size from the first are faults."""
    if not frames:
        return
    first = camera._replace(size=next(iter(frames.values())).shape[:2])
    steps = []
    for step, pixels in frames.items():
        if fault := wrong_size(first, *pixels.shape[:2]):
            yield Found(fault, episode=episode, steps=[step])
        else:
            steps.append(step)
    yield Frames(camera.path, episode, steps, np.stack([frames[step] for step in steps]))


def wrong_size(camera: Camera, height: int, width: int) -> Violation | None:
    if camera.size in (None, (height, width)):
        return None
    expected, actual = (f"height {h}, width {w}" for h, w in (camera.size or (0, 0), (height, width)))
    return Violation("shape", camera.path, expected, actual, problem="frames of the wrong size")


def undecodable(camera: Camera, cause: str) -> Violation:
    return Violation("structure", camera.path, "a frame", cause, problem="frames that cannot be decoded")


def sort_out(items: Iterable[Found | Frames]) -> tuple[list[Found], list[Frames]]:
    held = list(items)
    return [item for item in held if isinstance(item, Found)], [
        item for item in held if isinstance(item, Frames)
    ]
