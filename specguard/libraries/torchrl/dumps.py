"""Folders written by a TorchRL buffer's `dumps` or a TensorDict's `memmap`: JSON metadata and raw arrays."""

from __future__ import annotations

import itertools
import json
import math
import pathlib
import urllib.parse
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.libraries.torchrl import saved
from specguard.report import Path
from specguard.report.text import dotted, quote
from specguard.sources import file_arrays, tables, unread
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, torch_dtype, viewed
from specguard.sources.files import StoredFile
from specguard.spec.field import MAX_LEVELS

_STORAGE = "storage_metadata.json"
_NESTED = "a nested tensor"


def read(folder: pathlib.Path, request: Request) -> Source | None:
    meta = folder / "meta.json"
    if (folder / "buffer_metadata.json").is_file() or (folder / "storage" / _STORAGE).is_file():
        folder = folder / "storage"
    elif not ((folder / _STORAGE).is_file() or (meta.is_file() and b"tensordict" in meta.read_bytes())):
        return None
    skipped: dict[str, str] = {}
    _refuse_other_checkpointers(folder)
    if not (folder / _STORAGE).exists() and (folder / "meta.json").exists():
        columns = dict(_tensordict(folder, (), skipped))
        request = tables.for_tensordict(request, _json(folder / "meta.json").get("shape", ()))
        _require_most(columns, skipped, request)
        return tables.plain("memory-mapped TensorDict", columns, request, skipped=skipped)
    storage = _json(folder / _STORAGE)
    if storage["is_pytree"]:
        columns = dict(_pytree(folder, storage["metadata"]))
        batch: tuple[int, ...] = ()
    else:
        columns = dict(_tensordict(folder, (), skipped))
        batch = tuple(_json(folder / "meta.json").get("shape", ()))
        _require_most(columns, skipped, request)
    writer = folder.resolve().parent / "writer" / "metadata.json"
    written = _json(writer) if writer.is_file() else {}
    cursor = None if "rank_key" in written else written.get("cursor")
    if storage["is_pytree"] and columns:
        shapes = [column.shape for column in columns.values()]
        rank = len(request.leading) if request.leading else _pytree_rank(shapes, storage["len"], written)
        batch = shapes[0][:rank]
    return saved.source("TorchRL dump", columns, batch, storage["len"], cursor, request, skipped)


def _refuse_other_checkpointers(folder: pathlib.Path) -> None:
    if (folder / "_storage_shape").is_dir() and (folder / "shift").is_dir():
        name = "FlatStorageCheckpointer or NestedStorageCheckpointer"
    elif (folder / _STORAGE).exists() or (folder / "meta.json").exists():
        return
    elif any(folder.glob("*.h5")):
        name = "H5StorageCheckpointer"
    elif (folder / "data_indices.json").is_file():
        name = "CompressedListStorageCheckpointer"
    else:
        return
    raise SourceError(
        f"it was saved by TorchRL's {name}, which specguard does not read; "
        "load it, and dump its steps from a LazyTensorStorage with the default checkpointer"
    )


def _require_most(columns: dict[Path, Column], skipped: dict[str, str], request: Request) -> None:
    """Counts entries, since the sizes of nested tensors are not in the metadata."""
    nested = {name: 1 for name, why in skipped.items() if why == _NESTED}
    if not unread.is_allowed(request.spec):
        advice = f"pad them to one shape; {unread.ALLOW_EXTRA}"
        unread.require_most(len(columns), nested, "nested tensors", advice)


def _pytree_rank(shapes: list[tuple[int, ...]], length: int, written: dict[str, Any]) -> int:
    """The storage's `ndim`, which is not saved. Its length counts every element along that many axes."""
    shared = len(list(itertools.takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False))))
    capacity, cursor, count = shapes[0][0], written.get("cursor"), written.get("write_count")
    # The rows along the first axis: up to the cursor, or all of them once the writer has gone round.
    for rows in (cursor, capacity) if cursor and count == cursor else (capacity, cursor):
        for rank in range(1, shared + 1):
            if rows and length == rows * math.prod(shapes[0][1:rank]):
                return rank
    return 1 if length <= capacity else 2


def _json(path: pathlib.Path) -> Any:
    if not path.is_file():
        raise SourceError(
            f"the dump is incomplete: it has no {quote(path.name)} in {quote(path.parent.name)}"
        )
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise SourceError(f"{quote(path.name)} is damaged or cut short: {error}") from None


def _array(path: pathlib.Path | None, name: str, entry: Any) -> Column:
    if path is None and 0 not in entry["shape"]:
        raise SourceError(f"the dump is incomplete: it has no file for {quote(name)}")
    shape, dtype = entry["shape"], torch_dtype(entry["dtype"])
    if path is None:
        return Column.of(viewed(name, b"", shape, dtype))
    return file_arrays.contiguous(name, StoredFile(path), 0, shape, dtype)


def _tensordict(folder: pathlib.Path, path: Path, skipped: dict[str, str]) -> Iterator[tuple[Path, Column]]:
    meta = _json(folder / "meta.json")
    if len(path) > MAX_LEVELS:
        raise SourceError(f"it is nested more than {MAX_LEVELS} levels deep")
    if "NonTensor" in meta.get("_type", ""):
        data = np.array(meta.get("data"), object)
        if data.ndim and all(isinstance(cell, str) for cell in data.flat):
            yield path, Column.of(data)
        else:
            skipped[dotted(path)] = "not a tensor"
        return
    if (folder / "_tensordict").is_dir():  # a tensorclass
        yield from _tensordict(folder / "_tensordict", path, skipped)
        return
    # Files are looked up in the listing, so that a key cannot lead out of the folder.
    files = {file.name: file for file in folder.iterdir()}
    files.update({urllib.parse.unquote(name): file for name, file in files.items()})
    for key, entry in meta.items():
        if not isinstance(entry, dict):
            continue
        here = (*path, key)
        if entry.get("is_nested"):
            skipped[dotted(here)] = _NESTED
        elif "dtype" in entry:
            yield here, _array(files.get(f"{key or '%'}.memmap"), key, entry)
        elif (key or "%") in files:
            yield from _tensordict(files[key or "%"], here, skipped)
        else:
            raise SourceError(f"the dump is incomplete: it has no folder for {quote(key)}")


def _pytree(folder: pathlib.Path, entries: Any) -> Iterator[tuple[Path, Column]]:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*.memmap")}
    for name, entry in entries.items():
        keys = ["data"] if name == "_-single-tensor-_" else name.split(".")
        column = _array(files.get(name.replace(".", "/") + ".memmap"), name, entry)
        yield tuple(int(key) if key.isdecimal() else key for key in keys), column
