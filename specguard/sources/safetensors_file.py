"""safetensors files: a JSON header, then raw tensors.

The library's NumPy interface has no bfloat16 and its torch interface needs torch, so the file is read here.
"""

from __future__ import annotations

import json
import pathlib

from specguard.report import Path
from specguard.report.text import quote
from specguard.sources import file_arrays, tables
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, torch_dtype
from specguard.sources.files import StoredFile

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint", "float")
        for bits in (8, 16, 32, 64)
    },
}


def matches(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def read(path: pathlib.Path, request: Request) -> Source:
    file = StoredFile(path)
    start = 8 + int.from_bytes(file.read(0, 8), "little")
    if start > file.size:
        raise SourceError(f"it is cut short: its header claims {start:,} bytes, and {file.size:,} are there")
    columns: dict[Path, Column] = {}
    for name, entry in json.loads(file.read(8, start - 8)).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            dtype = torch_dtype(_DTYPES.get(entry["dtype"], entry["dtype"]))
            column = file_arrays.contiguous(
                name, file, start + first, entry["shape"], dtype, stop=start + last
            )
            if first < 0 or column.nbytes != last - first:
                raise SourceError(f"the header of {quote(name)} is damaged: its shape and its size disagree")
            columns[name,] = column
    return tables.plain("safetensors", columns, request, flat=True)
