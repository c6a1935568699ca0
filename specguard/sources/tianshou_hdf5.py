"""What Tianshou's `save_hdf5` writes: a buffer's attributes, with the steps under `_meta`."""

from __future__ import annotations

from typing import Any

from specguard.libraries.tianshou.view import View
from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources import conventions, hdf5, pickles
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column
from specguard.sources.rings import Run, ring
from specguard.sources.tables import Table
from specguard.spec.editing import at

_ADDED: frozenset[Path] = frozenset({("policy",), ("info",), ("done",)})


def matches(file: Any) -> bool:
    return "_meta" in file and "maxsize" in file.attrs and "last_index" in file


def read(file: Any, request: Request) -> Source:
    spec, columns, skipped = request.spec, {}, dict[str, str]()
    for path, dataset in hdf5.datasets(file["_meta"], skipped):
        if dataset.attrs.get("__data_type__", "ndarray") in ("ndarray", "Tensor"):
            columns[path] = hdf5.column(dataset)
        elif path[:1] in _ADDED and (spec is None or at(spec.root, path) is None):
            skipped[dotted(path)] = "pickled, and not in the spec"
        else:
            columns[path] = Column.of(
                pickles.load_array(dotted(path), hdf5.column(dataset).read(()).tobytes())
            )
    if not columns:
        raise SourceError("the buffer is empty, so nothing was checked")
    view = View(
        keeps_next=bool(file.attrs.get("_save_obs_next", True)),
        last_frame=bool(file.attrs.get("_save_only_last_obs", False)),
        vector="_offset" in file,
        relabels="horizon" in file.attrs,
    )
    if not view.keeps_next:
        skipped["obs_next"] = "not saved with ignore_obs_next"
    spec = conventions.viewed_as(spec, view)
    table = Table(columns, spec, request.leading or ("time",), _runs(file), _ADDED, skipped)
    return table.source("Tianshou buffer")


def _runs(file: Any) -> list[Run]:
    """A vector buffer is a row of ring buffers, one for each env."""

    def numbers(name: str) -> list[int]:
        return hdf5.column(file[name]).read(()).ravel().tolist()

    vector = "_offset" in file
    offsets = numbers("_offset") if vector else [0]
    lengths = numbers("_lengths") if vector else [int(file.attrs["_size"])]
    parts = zip(offsets, lengths, numbers("last_index"), strict=True)
    return [
        run for offset, length, last in parts if length for run in ring(length, last - offset + 1, offset)
    ]
