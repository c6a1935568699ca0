"""`.npz` archives, compressed or not. Each member is read as a stream."""

from __future__ import annotations

import contextlib
import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path
from specguard.sources import files, npy, tables, unread
from specguard.sources.base import Request, Source
from specguard.sources.columns import Column, Key, checked_size, viewed


def read(archive: zipfile.ZipFile, request: Request) -> Source:
    skipped: dict[str, str] = {}
    found = columns(archive, request.resources, skipped)
    if not unread.is_allowed(request.spec):
        names = (name for name in skipped if files.holds_data(name) and not name.startswith("__MACOSX/"))
        other_data = {name: archive.getinfo(name).file_size for name in names}
        advice = "unpack the archive, and check these files"
        unread.require_most(sum(map(unread.size, found.values())), other_data, "not .npy files", advice)
    return tables.plain("NumPy .npz", found, request, skipped=skipped, flat=True)


def columns(
    archive: zipfile.ZipFile, resources: contextlib.ExitStack, skipped: dict[str, str]
) -> dict[Path, Column]:
    found = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/"):
            name = member.filename.removesuffix(".npy")
            stream = resources.enter_context(archive.open(member))
            found.update(npy.named(name, _column(name, stream, member.file_size)))
        elif not member.is_dir():
            skipped[member.filename] = "not an array"
    return found


def _column(name: str, stream: IO[bytes], size: int) -> Column:
    shape, fortran, dtype = npy.header(name, stream)
    start = stream.tell()
    if not dtype.hasobject:
        checked_size(name, shape, dtype, size - start)
    if dtype.hasobject or fortran or not shape:
        return npy.whole(name, stream.read(), shape, fortran, dtype)
    latest: list[Any] = [None, None]  # the fields of a structured array all ask for the same rows

    def read(key: Key) -> NDArray[Any]:
        if key != latest[0]:
            spans = [range(*part.indices(length)) for part, length in zip(key, shape, strict=False)]
            first = sum(span.start * math.prod(shape[axis + 1 :]) for axis, span in enumerate(spans))
            sizes = (*map(len, spans), *shape[len(spans) :])
            if 0 in sizes:
                return np.zeros(sizes, dtype)
            if stream.tell() != (offset := start + first * dtype.itemsize):
                stream.seek(offset)
            latest[:] = key, viewed(name, stream.read(math.prod(sizes) * dtype.itemsize), sizes, dtype)
        return latest[1]

    return Column(shape, dtype, read)
