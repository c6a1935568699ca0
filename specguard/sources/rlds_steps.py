"""From one `tf.train.Example`, whose features are flat lists, to the steps of an RLDS episode."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources import rlds_images, tfrecord
from specguard.sources.base import SourceError
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, EpisodeId, Found, Frames
from specguard.sources.rlds_features import Feature


class TooLarge(SourceError):
    """A limit of the reader, which is no fault of the episode."""


def block(record: bytes, episode: EpisodeId, features: Mapping[Path, Feature], frames: int) -> Block:
    example = tfrecord.features(record)
    values: dict[Path, Any] = {}
    for path in features:
        if (stored := example.get("/".join(map(str, ("steps", *path))))) is not None:
            numbers = tfrecord.numbers(stored)
            values[path] = stored.texts.value if numbers is None else numbers
    if not values:
        raise SourceError("a record with none of the features in features.json")
    steps = _step_count(values, features)
    columns, findings, decoded = dict[Path, Column](), list[Found](), list[Frames]()
    room = tfrecord.MOST_BYTES
    for path, feature in features.items():
        flat = values.get(path)
        if feature.encoding == "image":
            images = () if flat is None or isinstance(flat, np.ndarray) else flat
            for item in rlds_images.examine(path, episode, images, feature, steps, frames):
                findings.append(item) if isinstance(item, Found) else decoded.append(item)
        elif flat is None or (feature.optional and not len(flat)):
            continue
        elif isinstance(flat, np.ndarray):
            columns[path] = Column.of(_shaped(_as_declared(flat, feature.dtype), feature.shape, steps))
        elif feature.encoding == "none":
            columns[path] = Column.of(
                _shaped(np.array(list(flat), object), feature.shape, steps), np.dtype("S1")
            )
        else:
            rows = _unpacked(path, flat, feature, room)
            room -= sum(row.nbytes for row in rows)
            columns[path] = Column.of_cells(rows).stacked()
    return Block(columns if steps else {}, [episode], [steps], findings=findings, frames=decoded)


def _step_count(values: Mapping[Path, Any], features: Mapping[Path, Feature]) -> int:
    """What most features agree on."""
    votes = Counter[int]()
    for path, flat in values.items():
        feature = features[path]
        size = math.prod(size or 0 for size in feature.shape) if feature.encoding == "none" else 1
        if size and len(flat):
            votes[-(len(flat) // -size)] += 1
    if not votes and any(map(len, values.values())):
        raise SourceError("a record in which no feature shows the number of steps")
    return max(votes, key=votes.__getitem__, default=0)


def _as_declared(flat: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Values that the declared dtype cannot hold stay as they are, so that the check reports them."""
    if dtype == "string" or (flat.dtype.kind == "f") != dtype.startswith("float"):
        return flat
    if dtype == "uint64":
        return flat.view(np.uint64)
    with np.errstate(all="ignore"):
        cast = flat.astype(dtype, copy=False)
    return cast if flat.dtype.kind == "f" or cast is flat or np.array_equal(cast, flat) else flat


def _shaped(flat: NDArray[Any], shape: tuple[int | None, ...], steps: int) -> NDArray[Any]:
    """A list that does not fit gets the shape that comes nearest, so that the check reports it."""
    known = math.prod(size for size in shape if size is not None)
    free = len(flat) // max(steps * known, 1) if None in shape else 1
    own = tuple(free if size is None else size for size in shape)
    if len(flat) == steps * known * free:
        return flat.reshape(steps, *own)
    if steps and len(flat) and not len(flat) % steps:
        return flat.reshape(steps, -1)
    return flat.reshape(-1, *own) if known * free and not len(flat) % (known * free) else flat


def _unpacked(path: Path, strings: Sequence[bytes], feature: Feature, room: int) -> list[NDArray[Any]]:
    dtype, rows = np.dtype(feature.dtype), []
    for data in strings:
        if feature.encoding == "zlib":
            fixed = None not in feature.shape
            most = math.prod(size or 0 for size in feature.shape) * dtype.itemsize if fixed else room
            stream = zlib.decompressobj()
            data = stream.decompress(data, min(most, room) + 1)
            if (room := room - len(data)) < 0:
                raise TooLarge(
                    "an episode unpacks to more than 2 GiB, which is the most that specguard reads"
                )
            if not stream.eof:
                raise SourceError(f"a step whose {dotted(path)} is cut short, or longer than its shape")
        rows.append(_shaped(np.frombuffer(data, dtype), feature.shape, 1))
    return [row[0] if len(row) == 1 else row for row in rows]
