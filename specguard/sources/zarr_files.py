"""The files of a zarr store, in a folder or a zip archive."""

from __future__ import annotations

import json
import os
import pathlib
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import IO, Any

from specguard.report.text import escape, quote
from specguard.sources.base import SourceError
from specguard.spec.field import MAX_LEVELS

METADATA = ("zarr.json", ".zgroup", ".zarray")
_MOST_JSON_BYTES = 16 << 20


@dataclass(frozen=True)
class Store:
    name: str
    #: The size of each file, by its path from the store's root. Nothing else is ever opened.
    sizes: Mapping[str, int]
    open: Callable[[str], IO[bytes]]

    def read(self, name: str, start: int, size: int) -> bytes:
        if not 0 <= start <= start + size <= self.sizes[name]:
            raise SourceError("it is cut short")
        with self.open(name) as file:
            file.seek(start)
            return file.read(size)

    def document(self, name: str) -> Any:
        if self.sizes[name] > _MOST_JSON_BYTES:
            raise SourceError(f"{quote(name)} is larger than {_MOST_JSON_BYTES >> 20} MiB")
        try:
            return json.loads(self.read(name, 0, self.sizes[name]))
        except RecursionError:
            raise SourceError(f"{quote(name)} is nested too deeply") from None
        except ValueError as error:
            raise SourceError(f"{quote(name)} is not valid JSON: {escape(error)}") from None


def in_folder(folder: pathlib.Path) -> Store | None:
    if not any((folder / name).is_file() for name in METADATA):
        return None
    sizes = dict(_files(str(folder), ""))
    return Store(folder.resolve().stem, sizes, lambda name: open(folder / name, "rb"))


def in_archive(path: pathlib.Path, archive: zipfile.ZipFile) -> Store | None:
    """The store may lie in a folder inside the archive."""
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    roots = {name.removesuffix(end) for name in names if (end := name.rpartition("/")[2]) in METADATA}
    if not roots or any(name.endswith(".npy") for name in names):
        return None
    root = min(roots, key=len)
    if not all(other.startswith(root) for other in roots):
        raise SourceError("the archive holds several zarr stores; unpack it, and name one of them")
    sizes = {name[len(root) :]: archive.getinfo(name).file_size for name in names if name.startswith(root)}
    # Forked workers would share the position in one open file.
    archives = {os.getpid(): archive}

    def open_member(name: str) -> IO[bytes]:
        if os.getpid() not in archives:
            archives[os.getpid()] = zipfile.ZipFile(path)
        return archives[os.getpid()].open(root + name)

    return Store(path.name.partition(".")[0], sizes, open_member)


def _files(folder: str, prefix: str) -> Iterable[tuple[str, int]]:
    if prefix.count("/") > 2 * MAX_LEVELS:
        raise SourceError(f"its folders are nested more than {2 * MAX_LEVELS} levels deep")
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            yield prefix + entry.name, entry.stat().st_size
        elif entry.is_symlink():
            raise SourceError(
                f"{quote(prefix + entry.name)} is a link to a folder or to nothing, and is not followed"
            )
