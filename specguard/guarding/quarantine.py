"""Offending records on disk: one .npz file each, which holds no pickle.

The member `specguard.json` is UTF-8 JSON with `format`, `message`, `violations`, the layout as `context`, and
`record`: a tree whose nodes are {"group": {...}}, {"tuple": [...]}, {"list": [...]}, {"scalar": value},
{"array": member, "dtype": name}, {"object": type name} or null. Rows that differ in size are saved as a list.
"""

from __future__ import annotations

import json
import os
import time
import uuid
import zipfile
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import PYTHON, containers, describe, ragged
from specguard.arrays.numpy_backend import Bfloat16
from specguard.checking import Layout, parse_leading
from specguard.report import Report
from specguard.report.whole_files import write_whole

FORMAT = 1
#: Records saved by one guard, at the most.
MOST_RECORDS = 10
_MANIFEST = "specguard.json"
_MOST_NODES = 100_000
_SCALARS = {"bool": bool, "int": int, "float": float}


class Quarantined(NamedTuple):
    record: Any
    layout: Layout
    #: As `Violation.to_dict` gave them when the record was turned away.
    violations: list[dict[str, Any]]
    message: str


class Unsaved:
    """Stands for an object that was no data, and so was not saved."""


def save(folder: str, record: Any, layout: Layout, report: Report, message: str) -> str:
    writer = _Writer()
    tree = writer.node(record, ())
    manifest = {
        "format": FORMAT,
        "message": message,
        "violations": [violation.to_dict() for violation in report.violations],
        "context": {
            "leading": layout.leading,
            "ignore": sorted(layout.ignore, key=str),
            "scalars": {kind.__name__: dtype for kind, dtype in layout.scalars},
            "partial": layout.partial,
            "lists": layout.lists or writer.has_rows,
        },
        "record": tree,
    }
    writer.arrays[_MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}.npz")
    with write_whole(path) as stream:
        np.savez(stream, **writer.arrays)
    return path


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._nodes = 0
        self.has_rows = False

    def node(self, value: Any, above: tuple[int, ...]) -> Any:
        self._nodes += 1
        array = describe(value)
        if value is None:
            return None
        if array is not None and array.backend is PYTHON and not isinstance(value, bytes | complex):
            return {"scalar": value}
        if array is not None and array.backend is ragged.BACKEND:
            self.has_rows = True
            return {"list": [self.node(row, above) for row in ragged.rows_of(value) or ()]}
        if array is not None and not array.hidden:
            values, member = array.numpy(), f"a{len(self.arrays)}"
            if values.dtype.hasobject:
                text = [x.decode("utf-8", "replace") if isinstance(x, bytes) else x for x in values.flat]
                values = (
                    np.array(text, str).reshape(values.shape)
                    if array.dtype == "string"
                    else np.zeros(values.shape, bool)
                )
            self.arrays[member] = values
            return {"array": member, "dtype": array.dtype}
        walkable = id(value) not in above and len(above) < containers.MAX_DEPTH and self._nodes < _MOST_NODES
        inside = containers.children(value) if walkable else None
        if inside is None:
            return {"object": type(value).__name__}
        nodes = {key: self.node(child, (*above, id(value))) for key, child in inside.items()}
        if containers.kind(value) is not None:
            return {"group": nodes}
        return {"list" if isinstance(value, list) else "tuple": list(nodes.values())}


def is_quarantined(path: str | os.PathLike[str]) -> bool:
    """Raises `OSError` for a file that cannot be opened, since it may well be a record."""
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return f"{_MANIFEST}.npy" in archive.namelist()
        except (OSError, zipfile.BadZipFile):
            return False


def load(path: str | os.PathLike[str]) -> Quarantined:
    """Raises `ValueError` for a file that is no whole quarantined record."""
    try:
        with np.load(path, allow_pickle=False) as members:
            manifest = json.loads(members[_MANIFEST].tobytes())
            if manifest["format"] > FORMAT:
                raise ValueError(
                    f"its format {manifest['format']} is newer than this specguard reads; upgrade it"
                )
            saved = manifest["context"]
            layout = Layout(
                parse_leading(saved["leading"]),
                scalars=tuple((_SCALARS[kind], dtype) for kind, dtype in saved["scalars"].items()),
                ignore=frozenset(map(tuple, saved["ignore"])),
                partial=bool(saved["partial"]),
                lists=bool(saved.get("lists")),
            )
            return Quarantined(
                _value(manifest["record"], members), layout, manifest["violations"], manifest["message"]
            )
    except ValueError:
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise ValueError(f"the quarantined record is damaged ({type(error).__name__})") from None


def _value(node: Any, members: Any) -> Any:
    if node is None or "scalar" in node:
        return node and node["scalar"]
    if "array" in node:
        values = members[node["array"]]
        if node["dtype"] == "bfloat16":
            return values.astype(np.float32).view(Bfloat16)
        return values.astype(object) if node["dtype"] == "object" else values
    if "group" in node:
        return {key: _value(child, members) for key, child in node["group"].items()}
    if "object" in node:
        return type(str(node["object"]), (Unsaved,), {})()
    items = [_value(child, members) for child in node.get("list", node.get("tuple"))]
    return items if "list" in node else tuple(items)
