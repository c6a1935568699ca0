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
from specguard.sources import file_arrays, files, pickles, tables, unread
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, viewed

MAGIC = b"\x93NUMPY"
#: Room for a structured array with thousands of fields.
_LARGEST_HEADER = 1 << 18


def header(name: str, file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype. `file` is left at the first value."""
    try:
        major, minor = npy_format.read_magic(file)
        if major not in (1, 2, 3):
            raise SourceError(
                f"{quote(name)} is in .npy format {major}.{minor}, which specguard does not read"
            )
        size = int.from_bytes(file.read(2 if major == 1 else 4), "little")
        if size > _LARGEST_HEADER:
            raise SourceError(f"the header of {quote(name)} is over the limit of {_LARGEST_HEADER:,} bytes")
        if len(text := file.read(size)) < size:
            raise EOFError("it is cut short")
        if major == 3:  # format 2, but in UTF-8, for which NumPy has no public parser
            text = text.decode().encode("ascii", "backslashreplace")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2, and escapes in damaged ones
            return npy_format.read_array_header_2_0(
                io.BytesIO(len(text).to_bytes(4, "little") + text), max_header_size=len(text)
            )
    except SourceError:
        raise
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
    file = files.StoredFile(path)
    with file.opened(buffering=-1) as stream:
        shape, fortran, dtype = header(path.name, stream)
        start = stream.tell()
        if dtype.hasobject:
            column, used = Column.of(pickles.load_array(path.name, stream)), stream.tell()
        else:
            column = file_arrays.contiguous(path.name, file, start, shape, dtype, fortran)
            used = start + math.prod(shape) * dtype.itemsize
    if left := file.size - used:
        rest, why = f"{plural(left, 'byte')} of {path.name}", "they follow its first array"
        unread.require_most(used, {rest: left}, why, "join the arrays, and save them with one np.save")
        skipped[rest] = why
    return column


def read_file(path: pathlib.Path, request: Request) -> Source:
    skipped: dict[str, str] = {}
    members = _column(path, skipped).members()
    columns = {inner or (path.stem,): column for inner, column in members.items()}
    return tables.plain("NumPy .npy", columns, request, skipped=skipped, flat=True)


def read_folder(folder: pathlib.Path, request: Request) -> Source:
    columns, skipped = {}, dict[str, str]()
    other_data: dict[str, int] = {}
    for path in sorted(files.walk(folder)):
        name = path.relative_to(folder).as_posix()
        if path.suffix == ".npy" and (path.is_file() or not path.exists()):  # a broken link is an error
            columns.update(named(name.removesuffix(".npy"), _column(path, skipped)))
        else:
            skipped[name] = "a link to a folder" if path.is_dir() else "not a .npy file"
            if files.holds_data(name) and path.is_file():
                other_data[name] = path.stat().st_size
    if columns and not unread.is_allowed(request.spec):
        advice = f"name each of these files as a source; {unread.ALLOW_EXTRA}"
        unread.require_most(sum(map(unread.size, columns.values())), other_data, "not .npy files", advice)
    return tables.plain("folder of .npy files", columns, request, skipped=skipped, flat=True)
