"""Minari datasets, in HDF5, Arrow or Parquet. Each episode has one more observation than steps."""

from __future__ import annotations

import io
import json
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path
from specguard.report.text import escape, quote
from specguard.sources import datasets, hdf5, minari_arrow, minari_spaces
from specguard.sources.base import Request, Source, SourceError, require
from specguard.sources.columns import Column, Key
from specguard.sources.episodes import Block, Dataset, Found
from specguard.spec import Field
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
    spaces, skipped = minari_spaces.declared(metadata), dict[str, str]()
    images = {
        path: minari_spaces.shape_of(space)
        for path, space in minari_spaces.leaves(spaces)
        if metadata.get("jpeg_encoding", True) and minari_spaces.is_picture(space)
    }
    stored: _Hdf5Episodes | minari_arrow.Episodes
    if (kind := metadata.get("data_format", "hdf5")) == "hdf5":
        stored = _Hdf5Episodes(folder, request, skipped)
    elif kind in ("arrow", "parquet"):
        stored = minari_arrow.Episodes(folder, kind, spaces, request.spec, skipped)
    else:
        raise SourceError(
            f"it is a Minari dataset in the {quote(kind)} format, and specguard reads hdf5, arrow and parquet"
        )
    if len(stored.numbers) < (claimed := metadata.get("total_episodes", 0)):
        where = "" if kind == "hdf5" else f" in the {quote(kind)} format"
        raise SourceError(
            f"its metadata claims {escape(claimed)} episodes, and it has {len(stored.numbers)}{where}"
        )
    wants_next = request.spec is not None and "next_observations" in request.spec.fields

    def read_episode(part: int) -> Iterator[Block]:
        number = stored.numbers[part]
        yield _block(number, *stored.read(number), images, wants_next)

    dataset = Dataset(
        "Minari dataset",
        [stored.steps(number) or 0 for number in stored.numbers],
        read_episode,
        schema=minari_spaces.schema(spaces),
        view=_with_wide_rewards,
        ignore=_ADDED,
        joins=kind != "hdf5",
        skipped=skipped,
    )
    return datasets.source(dataset, request)


class _Hdf5Episodes:
    """A group for each episode, in one file."""

    def __init__(self, folder: pathlib.Path, request: Request, skipped: dict[str, str]) -> None:
        if not (folder / DATA).stat().st_size:
            raise SourceError("the dataset has no episodes, so nothing was checked")
        self._file, self._skipped = hdf5.opened(folder / DATA, request, "minari"), skipped
        self.numbers = sorted(int(name[8:]) for name in self._file if re.fullmatch("episode_[0-9]+", name))

    def steps(self, number: int) -> int:
        return len(self._file[f"episode_{number}"].get("rewards", ()))

    def read(self, number: int) -> tuple[dict[Path, Column], list[Found]]:
        found = hdf5.datasets(self._file[f"episode_{number}"], self._skipped)
        return {tuple(map(_key, path)): hdf5.column(dataset) for path, dataset in found}, []


def _key(name: Any) -> str | int:
    return int(name[7:]) if re.fullmatch("_index_[0-9]+", name) else name


def _with_wide_rewards(root: Field) -> Field:
    return map_fields(root, lambda path, field: as_float64(field) if path == ("rewards",) else field)


def _block(
    number: int,
    stored: Mapping[Path, Column],
    findings: list[Found],
    images: Mapping[Path, tuple[int, ...]],
    wants_next: bool,
) -> Block:
    steps, last = dict[Path, Column](), dict[Path, Column]()
    rewards = stored.get(("rewards",))
    count = rewards.shape[0] if rewards and rewards.shape else 0
    for path, column in stored.items():
        steps[path] = column
        if path in images and len(column.shape) <= 2:
            column = steps[path] = _decoded(column, images[path])
        if path == ("rewards",) and column.dtype.kind in "biuf":  # saved as whatever the env returned
            steps[path] = Column.of(column.read(()).astype(np.float64))
        length = column.shape[0] if column.shape else 0
        if length and (path[0] == "observations" or (path[0] == "infos" and length == count + 1)):
            steps[path], last[path] = column.between(0, length - 1), column.between(length - 1, length)
            if wants_next and path[0] == "observations":
                steps[("next_observations", *path[1:])] = column.between(1, length)
    return Block(steps, [number], [count], last, findings)


def _decoded(column: Column, shape: tuple[int, ...]) -> Column:
    image = require("PIL.Image", "minari", "JPEG observations")

    def frames(key: Key) -> NDArray[Any]:
        return np.stack([np.asarray(image.open(io.BytesIO(x), formats=["JPEG"])) for x in column.read(key)])

    if column.shape[0]:  # what the pictures are, and not what the space says that they are
        shape = frames((slice(0, 1),)).shape[1:]
    return Column((column.shape[0], *shape), np.dtype("uint8"), frames)
