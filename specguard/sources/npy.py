"""`.npy` files, alone or in a folder."""

from __future__ import annotations

import io
import math
import pathlib
import warnings
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from specguard.report import Path
from specguard.report.text import plural, quote
from specguard.sources import pickles, tables
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, mapped, viewed

MAGIC = b"\x93NUMPY"


def header(name: str, file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype. `file` is left at the first value."""
    try:
        major, _ = npy_format.read_magic(file)
        parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2, and escapes in damaged ones
            return parse(file)
    except Exception as error:
        raise SourceError(f"the header of {quote(name)} is damaged: {quote(error, 100)}") from None


def whole(name: str, data: Any, shape: Any, fortran: bool, dtype: np.dtype[Any]) -> Column:
    """The column in `data`, which starts after the header."""
    if not dtype.hasobject:
        return Column.of(viewed(name, data, shape, dtype, fortran))
    return Column.of(pickles.load_array(name, data))


def named(name: str, column: Column) -> dict[Path, Column]:
    """The column under its name, or each of its members under its own."""
    return {("/".join(map(str, (name, *path))),): inner for path, inner in column.members().items()}


def _column(path: pathlib.Path, skipped: dict[str, str]) -> Column:
    data = mapped(path)
    layout = header(path.name, data or io.BytesIO())
    rest = memoryview(data)[data.tell() :]
    column = whole(path.name, rest, *layout)
    if not column.dtype.hasobject and (left := len(rest) - math.prod(column.shape) * column.dtype.itemsize):
        skipped[f"{plural(left, 'byte')} of {path.name}"] = "they follow its first array"
    return column


def read_file(path: pathlib.Path, request: Request) -> Source:
    skipped: dict[str, str] = {}
    members = _column(path, skipped).members()
    columns = {inner or (path.stem,): column for inner, column in members.items()}
    return tables.plain("NumPy .npy", columns, request, skipped=skipped, flat=True)


def read_folder(folder: pathlib.Path, request: Request) -> Source:
    columns, skipped = {}, dict[str, str]()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not path.name.startswith("."):
            if path.suffix == ".npy":
                columns.update(named(name.removesuffix(".npy"), _column(path, skipped)))
            else:
                skipped[name] = "not a .npy file"
    return tables.plain("folder of .npy files", columns, request, skipped=skipped, flat=True)
