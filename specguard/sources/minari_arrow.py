"""Minari's Arrow and Parquet formats: a folder for each episode, with one row more than it has steps."""

from __future__ import annotations

import json
import math
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from specguard.report import Path
from specguard.report.text import quote
from specguard.sources import minari_spaces
from specguard.sources.arrow import arrays, files, grouping
from specguard.sources.base import SourceError
from specguard.sources.columns import Column
from specguard.sources.episodes import Found
from specguard.spec import Spec

#: The columns whose last row is padding.
_PADDED = ("actions", "rewards", "terminations", "truncations")


class Episodes:
    def __init__(
        self,
        folder: pathlib.Path,
        kind: str,
        spaces: Mapping[str, Any],
        spec: Spec | None,
        skipped: dict[str, str],
    ) -> None:
        self._folder, self._kind = folder, kind
        self._converter = arrays.Converter(spec, skipped, flat=False)
        self._spaces: dict[Path, tuple[Path, Any]] = {
            tuple(map(str, path)): (path, space) for path, space in minari_spaces.leaves(spaces)
        }
        self.numbers = sorted(int(p.name) for p in folder.iterdir() if re.fullmatch("0|[1-9][0-9]*", p.name))

    def steps(self, number: int) -> int | None:
        """As the episode's own metadata has them. It is written last, so it may be missing."""
        try:
            count = json.loads((self._folder / str(number) / "metadata.json").read_bytes())["total_steps"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return count if type(count) is int and count >= 0 else None

    def read(self, number: int) -> tuple[dict[Path, Column], list[Found]]:
        """The columns as Minari's HDF5 format has them."""
        table = grouping.joined(self._batches(number))
        if table is None:
            raise SourceError(f"episode {number} has no rows in the {quote(self._kind)} format")
        count = self.steps(number)
        count = table.num_rows - 1 if count is None else count
        stored, shapes, encoded = dict[Path, Any](), dict(_info_shapes(table.schema)), dict[Path, Column]()
        for name, array in arrays.members(table).items():
            path, space = self._spaces.get(name, (name, None))
            array = array.slice(0, count) if path[0] in _PADDED else array
            if space and str(array.type) == "binary" and minari_spaces.is_picture(space):
                encoded[path] = Column.of(array.to_numpy(zero_copy_only=False))
            else:
                stored[path] = array
                shapes.update({path: minari_spaces.shape_of(space)} if space else {})
        columns, bad = self._converter.convert(stored)
        for path, column in columns.items():
            if path in shapes and column.shape[1:] == (math.prod(shapes[path]),):
                columns[path] = column.reshaped(1, shapes[path])
        found = [Found(violation, episode=number, steps=rows.tolist()) for violation, rows in bad]
        # In the order in which HDF5 lists them, so that the format makes no difference to a spec.
        return dict(sorted((columns | encoded).items(), key=lambda item: tuple(map(str, item[0])))), found

    def _batches(self, number: int) -> Iterator[Any]:
        parts = (self._folder / str(number)).glob(f"part-*.{self._kind}")
        for path in sorted(filter(pathlib.Path.is_file, parts), key=lambda part: (len(part.name), part.name)):
            try:
                with files.opened(path, "minari") as file:
                    yield from file.batches(file.names)
            except files.Damaged as error:
                raise SourceError(f"episode {number} is damaged or cut short ({error.cause})") from None


def _info_shapes(fields: Any, path: Path = ()) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """An array among the infos is stored flat, and its field has the shape."""
    for field in fields:
        text = (field.metadata or {}).get(b"shape")
        if str(field.type).startswith("struct"):
            yield from _info_shapes(field.type, (*path, field.name))
        elif text is not None and re.fullmatch(rb"([0-9]+(,[0-9]+)*)?", text):
            yield (*path, field.name), tuple(map(int, text.split(b","))) if text else ()
