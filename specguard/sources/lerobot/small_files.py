"""Version 2 has a file for each episode. Turning a hundred of them into arrays costs little more than turning one."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from specguard.sources import episode_arrays, tables
from specguard.sources.arrow import files, grouping
from specguard.sources.base import SourceError
from specguard.sources.lerobot.catalog import Episode
from specguard.sources.lerobot.folder import Folder
from specguard.sources.lerobot.info import Info
from specguard.spec.field import walk

#: A file's name, and the episodes that the metadata puts in it.
DataFile = tuple[str, dict[int, Episode]]
#: Files that take more room than this, whatever their features say, are read one by one.
_MOST_BYTES = 64 << 20


def runs(data: Sequence[DataFile], info: Info, most: int) -> list[list[DataFile]]:
    """The files, in runs of up to `most` that make about one chunk."""
    if info.is_v3 or info.images or any(len(listed) > 1 for _, listed in data):
        return [[file] for file in data]
    videos = {camera.path for camera in info.videos}
    shapes = (
        field.shape for path, field in walk(info.schema.root) if field.kind == "array" and path not in videos
    )
    row_bytes = 4 * sum(math.prod(n if type(n) is int else 1 for n in shape) for shape in shapes)
    sizes = [row_bytes * episode.length for _, listed in data for episode in listed.values()]
    parts = episode_arrays.parts(sizes, most_bytes=tables.CHUNK_BYTES)
    return [
        [data[n] for n in part[start : start + most]] for part in parts for start in range(0, len(part), most)
    ]


def joined(folder: Folder, run: Sequence[DataFile], left_out: Container[str]) -> Any:
    """The files as one table. None unless all can be read, have one schema, and are as long as they are listed."""
    found, size = list[Any](), 0
    for name, listed in run:
        (episode,) = listed.values()
        try:
            if not episode.length or (real := folder.locate(name)) is None:
                return None
            with files.opened(real, "lerobot") as file:
                table = grouping.joined(file.batches([own for own in file.names if own not in left_out]))
        except SourceError:
            return None
        if (
            table is None
            or table.num_rows != episode.length
            or (size := size + table.get_total_buffer_size()) > _MOST_BYTES
        ):
            return None
        found.append(table)
    import pyarrow as pa

    try:
        return pa.concat_tables(found)
    except pa.ArrowInvalid:  # the schemas differ
        return None
