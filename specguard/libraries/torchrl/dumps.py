"""Folders written by a TorchRL buffer's `dumps` or a TensorDict's `memmap`: JSON metadata and raw arrays."""

from __future__ import annotations

import json
import pathlib
import urllib.parse
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.libraries.torchrl import saved
from specguard.report import Path
from specguard.report.text import dotted, quote
from specguard.sources import file_arrays, tables
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, torch_dtype, viewed
from specguard.sources.files import StoredFile
from specguard.spec.field import MAX_LEVELS

_STORAGE = "storage_metadata.json"


def read(folder: pathlib.Path, request: Request) -> Source | None:
    meta = folder / "meta.json"
    if (folder / "buffer_metadata.json").is_file() or (folder / "storage" / _STORAGE).is_file():
        folder = folder / "storage"
    elif not ((folder / _STORAGE).is_file() or (meta.is_file() and b"tensordict" in meta.read_bytes())):
        return None
    skipped: dict[str, str] = {}
    if not (folder / _STORAGE).exists() and (folder / "meta.json").exists():
        columns = dict(_tensordict(folder, (), skipped))
        request = tables.for_tensordict(request, _json(folder / "meta.json").get("shape", ()))
        return tables.plain("memory-mapped TensorDict", columns, request, skipped=skipped)
    storage = _json(folder / _STORAGE)
    if storage["is_pytree"]:
        columns = dict(_pytree(folder, storage["metadata"]))
        batch = next((column.shape[:1] for column in columns.values()), ())
    else:
        columns = dict(_tensordict(folder, (), skipped))
        batch = tuple(_json(folder / "meta.json").get("shape", ()))
    writer = folder.resolve().parent / "writer" / "metadata.json"
    cursor = _json(writer).get("cursor") if writer.is_file() and not _ranks_rows(writer) else None
    if storage["is_pytree"] and (request.leading or storage["len"] > batch[0]):
        batch = next(iter(columns.values())).shape[: len(request.leading or "te")]
    return saved.source("TorchRL dump", columns, batch, storage["len"], cursor, request, skipped)


def _ranks_rows(writer: pathlib.Path) -> bool:
    return "rank_key" in _json(writer)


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
            skipped[dotted(here)] = "a nested tensor"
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
