"""What `torch.save` writes: a zip archive with a pickle, and the bytes of each tensor's storage beside it.

`torch.load(weights_only=True)` refuses the deques, namedtuples and NumPy arrays of hand-written memories, so
the pickle is read as plain data here, and the tensors become NumPy views of the mapped file.
"""

from __future__ import annotations

import io
import math
import pathlib
import struct
import zipfile
from typing import Any, NamedTuple

import numpy as np

from specguard.sources import pickles, python_objects, tables
from specguard.sources.base import Request, Source, SourceError, read_by_library
from specguard.sources.columns import mapped, torch_dtype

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
    data: memoryview
    dtype: str


def matches(archive: zipfile.ZipFile) -> bool:
    return _pickle_name(archive) is not None


def _pickle_name(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"), None)


def read(path: pathlib.Path, archive: zipfile.ZipFile, request: Request) -> Source:
    name, content = str(_pickle_name(archive)), memoryview(mapped(path))
    folder = name.removesuffix("data.pkl")
    if folder + "byteorder" in archive.namelist() and archive.read(folder + "byteorder") != b"little":
        raise SourceError("it was saved on a big-endian machine, which specguard does not read")

    def storage(reference: Any) -> _Storage:
        _, kind, key, *_ = reference
        member = archive.getinfo(f"{folder}data/{key}")
        kind = kind.name.removeprefix("torch.").removesuffix("Storage")
        if member.compress_type != zipfile.ZIP_STORED:
            return _Storage(memoryview(archive.read(member)), _STORAGES.get(kind, kind))
        # The data follows the member's local header: 30 bytes, a name and an extra field.
        start = member.header_offset + 30 + sum(struct.unpack_from("<HH", content, member.header_offset + 26))
        return _Storage(content[start : start + member.file_size], _STORAGES.get(kind, kind))

    saved = pickles.load(io.BytesIO(archive.read(name)), storage)
    value, request = _unwrapped(saved), tables.for_tensordict(request, _batch_size(saved))
    own = read_by_library("torch", (value, _unwrapped), request)
    return own or python_objects.read("torch.save file", value, _unwrapped, request)


def _unwrapped(value: Any) -> Any:
    """The allow-list of `pickles.unwrapped`, with tensors and TensorDicts added."""
    if not isinstance(value, pickles.Stub):
        return value
    match value.name, value.args:
        case "torch._utils._rebuild_tensor_v2", (_Storage(data, dtype), offset, shape, strides, *_):
            return _tensor(data, dtype, offset, shape, strides)
        case "torch._utils._rebuild_tensor_v3", (_Storage(data, _), offset, shape, strides, _, _, dtype, *_):
            return _tensor(data, dtype.name, offset, shape, strides)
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


def _tensor(data: memoryview, name: str, offset: int, shape: Any, strides: Any) -> Any:
    dtype = torch_dtype(name)
    if 0 in shape:
        return np.zeros(shape, dtype)
    held = len(data) // dtype.itemsize
    reach = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, 0, *shape, *strides) < 0 or reach > held or math.prod(shape) > max(held, _MOST_EXPANDED):
        raise SourceError(f"a tensor claims the shape {list(shape)}, which is more than its storage holds")
    return np.ndarray(shape, dtype, data, offset * dtype.itemsize, [n * dtype.itemsize for n in strides])
