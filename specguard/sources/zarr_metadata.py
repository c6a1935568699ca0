"""What `.zarray` (format 2) and `zarr.json` (format 3) say about an array, in one form."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import quote
from specguard.sources.base import SourceError
from specguard.sources.zarr_codecs import Codec

_MOST_AXES = 16


@dataclass(frozen=True)
class Sharding:
    """Several chunks in one file, with an index of where each lies."""

    shape: tuple[int, ...]
    index_codecs: Sequence[Codec]
    index_first: bool


@dataclass(frozen=True)
class Metadata:
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype[Any]
    #: As the JSON spells it.
    fill_value: Any
    codecs: Sequence[Codec]
    #: A file's name is its position in the grid, after `prefix` and joined by `separator`.
    prefix: tuple[str, ...]
    separator: str
    sharding: Sharding | None = None

    def file_name(self, position: Sequence[int]) -> str:
        return self.separator.join((*self.prefix, *map(str, position))) or "0"

    def fill(self) -> NDArray[Any]:
        """What a chunk that has no file holds."""
        value, dtype = self.fill_value, self.dtype
        if dtype.kind in "OU":
            return np.array(value if isinstance(value, str) else "", dtype)
        if not value:
            return np.zeros((), dtype)
        if dtype.kind in "SV":
            return np.frombuffer(base64.b64decode(value).ljust(dtype.itemsize, b"\0"), dtype)[:1].reshape(())
        if dtype.kind == "c":
            return np.array(complex(*map(float, value)), dtype)
        if isinstance(value, str) and value.startswith("0x"):
            return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">")).reshape(())
        return np.array(float(value) if isinstance(value, str) else value, dtype)


def of_format_2(document: Any) -> Metadata:
    shape = _sizes(document["shape"], 0)
    codecs = [
        (str(codec["id"]), codec)
        for codec in (*(document.get("filters") or ()), document["compressor"])
        if codec
    ]
    if document["order"] == "F":
        codecs.insert(0, ("transpose", {"order": range(len(shape))[::-1]}))
    name = document["dtype"]
    dtype = np.dtype(name if isinstance(name, str) else [tuple(member) for member in name])
    if dtype.shape or not dtype.itemsize or (dtype.hasobject and dtype.names):
        raise SourceError(f"it has the dtype {quote(name)}, which specguard does not read")
    separator = document.get("dimension_separator") or "."
    return Metadata(
        shape, _sizes(document["chunks"], 1, shape), dtype, document["fill_value"], codecs, (), separator
    )


def of_format_3(document: Any) -> Metadata:
    shape = _sizes(document["shape"], 0)
    grid, settings = _named(document["chunk_grid"])
    keys, key_settings = _named(document["chunk_key_encoding"])
    if grid != "regular" or keys not in ("default", "v2") or document.get("storage_transformers"):
        raise SourceError(
            "it has a chunk grid, key encoding or storage transformer that specguard does not read"
        )
    chunk, codecs, sharding = (
        _sizes(settings["chunk_shape"], 1, shape),
        list(map(_named, document["codecs"])),
        None,
    )
    if [name for name, _ in codecs] == ["sharding_indexed"]:
        inner = codecs[0][1]
        sharding = Sharding(
            chunk, list(map(_named, inner["index_codecs"])), inner.get("index_location") == "start"
        )
        chunk, codecs = _sizes(inner["chunk_shape"], 1, shape), list(map(_named, inner["codecs"]))
        if any(outer % size for outer, size in zip(sharding.shape, chunk, strict=True)):
            raise SourceError("its shards do not hold a whole number of chunks")
    prefix, separator = (("c",), "/") if keys == "default" else ((), ".")
    separator = key_settings.get("separator", separator)
    dtype = _dtype(*_named(document["data_type"]))
    return Metadata(shape, chunk, dtype, document["fill_value"], codecs, prefix, separator, sharding)


def _named(entry: Any) -> Codec:
    if isinstance(entry, str):
        return entry, {}
    return entry["name"].removeprefix("numcodecs."), entry.get("configuration", {})


def _dtype(name: str, settings: Any) -> np.dtype[Any]:
    if name in ("string", "bytes", "variable_length_bytes"):
        return np.dtype(object)
    if name == "fixed_length_utf32":
        return np.dtype(("U", max(settings["length_bytes"] // 4, 1)))
    if name == "null_terminated_bytes":
        return np.dtype(("S", max(settings["length_bytes"], 1)))
    if name.rstrip("0123456789") not in ("bool", "int", "uint", "float", "complex"):
        raise SourceError(f"it has the dtype {quote(name)}, which specguard does not read")
    return np.dtype(name)


def _sizes(sizes: Any, least: int, like: tuple[int, ...] | None = None) -> tuple[int, ...]:
    if like is not None:  # an axis of length 0 may have chunks of length 0
        sizes = [size or int(not length) for size, length in zip(sizes, like, strict=True)]
    if len(sizes) > _MOST_AXES or not all(type(size) is int and least <= size < 1 << 62 for size in sizes):
        raise SourceError("its metadata gives no valid shape")
    return tuple(sizes)
