"""Minari datasets in HDF5: a group for each episode, with one more observation than steps."""

from __future__ import annotations

import dataclasses
import io
import json
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking import Layout, Order
from specguard.report import Path
from specguard.report.text import quote
from specguard.sources import conventions, hdf5
from specguard.sources.base import Chunk, Request, Scope, Source, SourceError, require
from specguard.sources.columns import Column, Key
from specguard.sources.tables import Table
from specguard.spec import Field, Spec
from specguard.spec.editing import map_fields
from specguard.spec.widening import as_float64

DATA = "main_data.hdf5"
_ADDED: frozenset[Path] = frozenset({("infos",)})


def find(folder: pathlib.Path) -> pathlib.Path | None:
    for data in (folder / "data", folder):
        metadata = data / "metadata.json"
        if metadata.is_file() and ((data / DATA).exists() or b'"minari_version"' in metadata.read_bytes()):
            return data
    return None


def read(folder: pathlib.Path, request: Request) -> Source:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if (kind := metadata.get("data_format", "hdf5")) != "hdf5":
        raise SourceError(
            f"it is a Minari dataset in the {quote(kind)} format, and specguard reads only hdf5"
        )
    if not (folder / DATA).stat().st_size:
        raise SourceError("the dataset has no episodes, so nothing was checked")
    file = hdf5.opened(folder / DATA, request, "minari")
    numbers = sorted(int(name[8:]) for name in file if re.fullmatch("episode_[0-9]+", name))
    if len(numbers) < metadata.get("total_episodes", 0):
        raise SourceError(
            f"its metadata claims {metadata['total_episodes']} episodes, and it has {len(numbers)}"
        )
    images = {
        path: shape
        for name in ("observation", "action")
        if metadata.get("jpeg_encoding", True) and f"{name}_space" in metadata
        for path, shape in _images(json.loads(metadata[f"{name}_space"]), (f"{name}s",))
    }
    spec = conventions.viewed_as(request.spec, _with_wide_rewards)
    skipped: dict[str, str] = {}
    chunks = (chunk for n in numbers for chunk in _episode(file[f"episode_{n}"], n, spec, images, skipped))
    rows = sum(len(file[f"episode_{n}"].get("rewards", ())) for n in numbers)
    return Source(
        "Minari dataset",
        spec and conventions.arrays_only(spec),
        rows,
        chunks,
        Layout(order=Order.STORED, ignore=_ADDED),
        skipped,
    )


def _with_wide_rewards(root: Field) -> Field:
    return map_fields(root, lambda path, field: as_float64(field) if path == ("rewards",) else field)


def _episode(
    group: Any, number: int, spec: Spec | None, images: dict[Path, tuple[int, ...]], skipped: dict[str, str]
) -> Iterator[Chunk]:
    steps, last = dict[Path, Column](), dict[Path, Column]()
    count = len(group.get("rewards", ()))
    wants_next = spec is not None and "next_observations" in spec.fields
    for stored, dataset in hdf5.datasets(group, skipped):
        path = tuple(int(key[7:]) if re.fullmatch("_index_[0-9]+", str(key)) else key for key in stored)  # type: ignore[index]
        column = steps[path] = hdf5.column(dataset)
        if path in images and len(column.shape) <= 2:
            column = steps[path] = _decoded(column, images[path])
        if path == ("rewards",) and column.dtype.kind in "biuf":  # saved as whatever the env returned
            steps[path] = Column.of(column.read(()).astype(np.float64))
        length = column.shape[0] if column.shape else 0
        if length and (path[0] == "observations" or (path[0] == "infos" and length == count + 1)):
            steps[path], last[path] = column.between(0, length - 1), column.between(length - 1, length)
            if wants_next and path[0] == "observations":
                steps[("next_observations", *path[1:])] = column.between(1, length)
    place = {"episode": number}
    yield from Table(steps, spec, ("time",), None, _ADDED, skipped, place, "step").chunks()
    for chunk in Table(last, spec, ("time",), None, _ADDED, {}, place, "step").chunks():
        if chunk.scope is Scope.VALUES:
            yield dataclasses.replace(chunk, origin=(count,), scope=Scope.TAIL)


def _images(space: Any, path: Path) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """The spaces that Minari takes for pictures, and so saves as JPEG."""
    inner = space.get("subspaces", {})
    for key, subspace in inner.items() if isinstance(inner, dict) else enumerate(inner):
        yield from _images(subspace, (*path, key))
    shape = tuple(space.get("shape", ()))
    large = space.get("dtype") == "uint8" and len(shape) in (2, 3) and min(shape[:2]) >= 32
    if large and not np.any(space["low"]) and np.all(np.equal(space["high"], 255)):
        yield path, shape


def _decoded(column: Column, shape: tuple[int, ...]) -> Column:
    image = require("PIL.Image", "minari", "JPEG observations")

    def frames(key: Key) -> NDArray[Any]:
        return np.stack([np.asarray(image.open(io.BytesIO(x), formats=["JPEG"])) for x in column.read(key)])

    if column.shape[0]:  # what the pictures are, and not what the space says that they are
        shape = frames((slice(0, 1),)).shape[1:]
    return Column((column.shape[0], *shape), np.dtype("uint8"), frames)
