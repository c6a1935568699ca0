"""What `torch.save` writes: a zip archive with a pickle, and the bytes of each tensor's storage beside it.

`torch.load(weights_only=True)` refuses the deques, namedtuples and NumPy arrays of hand-written memories, so
the pickle is read as plain data here, and the tensors become columns that read from the file.
"""

from __future__ import annotations

import dataclasses
import io
import math
import pathlib
import struct
import zipfile
from typing import Any, NamedTuple

import numpy as np

from specguard.sources import file_arrays, pickles, python_objects, tables
from specguard.sources.base import Request, Source, SourceError, read_by_library
from specguard.sources.columns import BFLOAT16, Column, Key, torch_dtype
from specguard.sources.files import StoredFile

OLD_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF"
_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
#: An expanded tensor has more elements than its storage. Beyond this many, a false shape is likelier.
_MOST_EXPANDED = 1 << 28


class _Storage(NamedTuple):
    #: The bytes themselves, if the archive has been compressed since torch wrote it.
    data: StoredFile | bytes
    start: int
    size: int
    dtype: str


def matches(archive: zipfile.ZipFile) -> bool:
    return _pickle_name(archive) is not None


def _pickle_name(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"), None)


def read(path: pathlib.Path, archive: zipfile.ZipFile, request: Request) -> Source:
    name, file = str(_pickle_name(archive)), StoredFile(path)
    folder = name.removesuffix("data.pkl")

    def start(member: zipfile.ZipInfo) -> int:
        """The data follows the member's local header: 30 bytes, a name and an extra field."""
        return member.header_offset + 30 + sum(struct.unpack("<HH", file.read(member.header_offset + 26, 4)))

    def content(name: str) -> bytes:
        member = archive.getinfo(name)
        if member.CRC or member.compress_type != zipfile.ZIP_STORED:
            return archive.read(member)
        return file.read(start(member), member.file_size)  # saved after `set_crc32_options(False)`

    def storage(reference: Any) -> _Storage:
        _, kind, key, *_ = reference
        member = archive.getinfo(f"{folder}data/{key}")
        kind = kind.name.removeprefix("torch.").removesuffix("Storage")
        if member.compress_type != zipfile.ZIP_STORED:
            data = archive.read(member)
            return _Storage(data, 0, len(data), _STORAGES.get(kind, kind))
        first = start(member)
        return _Storage(file, first, min(member.file_size, file.size - first), _STORAGES.get(kind, kind))

    if folder + "byteorder" in archive.namelist() and content(folder + "byteorder") != b"little":
        raise SourceError("it was saved on a big-endian machine, which specguard does not read")
    saved = pickles.load(io.BytesIO(content(name)), storage)
    value, request = _unwrapped(saved), tables.for_tensordict(request, _batch_size(saved))
    own = read_by_library("torch", (value, _unwrapped), request)
    own = own or read_by_library("pickle", value, request)
    return own or python_objects.read("torch.save file", value, _unwrapped, request)


def _unwrapped(value: Any) -> Any:
    """The allow-list of `pickles.unwrapped`, with tensors and TensorDicts added."""
    if not isinstance(value, pickles.Stub):
        return value
    match value.name, value.args:
        case "torch._utils._rebuild_tensor_v2", (_Storage() as data, offset, shape, strides, _, _, *bits):
            return _with_bits(_tensor(data, data.dtype, offset, shape, strides), *bits[:1])
        case "torch._utils._rebuild_tensor_v3", (
            _Storage() as data,
            offset,
            shape,
            strides,
            _,
            _,
            dtype,
            *bits,
        ):
            return _with_bits(_tensor(data, dtype.name, offset, shape, strides), *bits[:1])
        case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", (tensor, *_):
            return _unwrapped(tensor)
        case "torch._tensor._rebuild_from_type_v2", (function, _, args, _):
            return _unwrapped(function(*args))
        case name, _ if name.startswith("tensordict."):
            if state := _tensordict_state(value):
                inner = _unwrapped(state["_tensordict"])
                return inner.entries if isinstance(inner, pickles.Stub) else inner
    return pickles.unwrapped(value)


def _tensordict_state(value: Any) -> dict[str, Any]:
    states = (value.attributes, *value.args) if isinstance(value, pickles.Stub) else ()
    return next((state for state in states if isinstance(state, dict) and "_tensordict" in state), {})


def _batch_size(value: Any) -> tuple[int, ...]:
    size = _tensordict_state(value).get("_batch_size")
    return tuple(size.args[0]) if isinstance(size, pickles.Stub) else ()  # a torch.Size


def _tensor(storage: _Storage, name: str, offset: int, shape: Any, strides: Any) -> Column:
    dtype = torch_dtype(name)
    if 0 in shape:
        return Column.of(np.zeros(shape, dtype))
    held = storage.size // dtype.itemsize
    reach = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, 0, *shape, *strides) < 0 or reach > held or math.prod(shape) > max(held, _MOST_EXPANDED):
        raise SourceError(f"a tensor claims the shape {list(shape)}, which is more than its storage holds")
    start, steps = storage.start + offset * dtype.itemsize, [n * dtype.itemsize for n in strides]
    if isinstance(storage.data, bytes):
        return Column.of(np.ndarray(shape, dtype, storage.data, start, steps))
    return file_arrays.strided(storage.data, start, tuple(shape), dtype, steps)


def _with_bits(stored: Column, bits: dict[str, bool] | None = None) -> Column:
    """Torch negates and conjugates lazily, and saves that as a flag beside the unchanged values."""
    if not bits:
        return stored

    def read(key: Key) -> Any:
        values = stored.read(key)
        if bits.get("neg") and values.dtype == BFLOAT16:
            return np.asarray(values.view("<u2") ^ np.uint16(0x8000)).view(BFLOAT16)
        values = np.conjugate(values) if bits.get("conj") else values
        return np.asarray(np.negative(values) if bits.get("neg") else values)

    return dataclasses.replace(stored, read=read)
