"""Reading parts of files that another program may rewrite at any time.

Nothing is mapped into memory, since touching a mapped page of a file that has shrunk kills the process. No file
stays open between reads, so a folder may hold more files than a process may open.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import quote
from specguard.sources.base import SourceError

#: The suffixes of files that hold rows, as opposed to logs and notes.
_DATA = (
    *(".npy", ".npz", ".memmap", ".h5", ".hdf5", ".pt", ".pkl", ".safetensors"),
    *(".parquet", ".arrow", ".feather"),
)
_MOST_WATCHED = 50_000
#: How the file begins that Git LFS leaves in the place of data that was not fetched.
LFS_POINTER = b"version https://"


def _changed(subject: str) -> SourceError:
    return SourceError(f"{subject} changed while it was read; check a copy, or wait until it is written")


def holds_data(name: str) -> bool:
    return name.lower().endswith(_DATA) or ".tfrecord" in name


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class StoredFile:
    """A file as it is now. Reading it after it has changed raises a `SourceError`."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self._version = _version(path.stat())
        self.size = self._version[0]

    @contextlib.contextmanager
    def opened(self, buffering: int = 0) -> Iterator[BinaryIO]:
        with open(self.path, "rb", buffering) as stream:
            try:
                yield stream
            finally:
                if _version(os.fstat(stream.fileno())) != self._version:
                    raise _changed(quote(self.path.name))

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes. A false size allocates no more than the file holds."""
        with self.opened() as stream:
            return read_at(stream, offset, max(min(size, self.size - offset), 0)).tobytes()


def read_at(stream: Any, offset: int, size: int) -> NDArray[np.uint8]:
    data, done = np.empty(size, np.uint8), 0
    if size:
        stream.seek(offset)
    while done < size:
        if not (count := stream.readinto(data[done:])):
            raise EOFError("the file ends early")
        done += count
    return data


def walk(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    """The files below a folder, without hidden ones. Unlike `rglob`, it raises for a folder that is locked."""
    pending = [folder]
    while pending:
        current = pending.pop()
        with os.scandir(current) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
        pending += [current / entry.name for entry in visible if entry.is_dir(follow_symlinks=False)]
        yield from (current / entry.name for entry in visible if not entry.is_dir(follow_symlinks=False))


def change_detector(location: str) -> Callable[[], None]:
    """A function that raises a `SourceError` if the file, or a data file of the folder or glob, changes."""
    paths = [location]
    if os.path.isdir(location):
        names = (os.path.join(root, name) for root, _, names in os.walk(location) for name in names)
        paths = [path for path in itertools.islice(names, _MOST_WATCHED) if holds_data(path)]
    elif not os.path.exists(location) and "\0" not in location:
        matches = itertools.islice(glob.iglob(location, recursive=True), _MOST_WATCHED)
        paths = list(filter(holds_data, matches))
    versions = {path: _current_version(path) for path in paths}

    def require_unchanged() -> None:
        for path, version in versions.items():
            if version is not None and _current_version(path) != version:
                raise _changed("it" if path == location else quote(os.path.basename(path)))

    return require_unchanged


def _current_version(path: str) -> tuple[int, int] | None:
    try:
        return _version(os.stat(path))
    except (OSError, ValueError):
        return None
