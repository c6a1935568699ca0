"""What a buffer has stored, as its attributes tell it: live, or in the file of `save_hdf5`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from specguard.libraries.tianshou.view import ADDED, View
from specguard.report.text import dotted
from specguard.sources import conventions, hdf5, pickles
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column
from specguard.sources.rings import Run, ring
from specguard.sources.tables import Table
from specguard.spec.editing import at

_NUMBERS = ("_size", "_insertion_idx", "_save_obs_next", "_save_only_last_obs", "horizon")
_ARRAYS = ("_offset", "_lengths", "last_index")


def read(file: Any, request: Request) -> Source | None:
    if not ("_meta" in file and "maxsize" in file.attrs and "last_index" in file):
        return None
    spec, columns, skipped = request.spec, {}, dict[str, str]()
    for path, dataset in hdf5.datasets(file["_meta"], skipped):
        if dataset.attrs.get("__data_type__", "ndarray") in ("ndarray", "Tensor"):
            columns[path] = hdf5.column(dataset)
        elif path[:1] in ADDED and (spec is None or at(spec.root, path) is None):
            skipped[dotted(path)] = "pickled, and not in the spec"
        else:
            columns[path] = Column.of(
                pickles.load_array(dotted(path), hdf5.column(dataset).read(()).tobytes())
            )
    if not columns:
        raise SourceError("the buffer is empty, so nothing was checked")
    numbers = {name: file.attrs[name] for name in _NUMBERS if name in file.attrs}
    attributes = numbers | {name: hdf5.column(file[name]).read(()) for name in _ARRAYS if name in file}
    view = stored_view(attributes, View())
    if not view.keeps_next:
        skipped["obs_next"] = "not saved with ignore_obs_next"
    spec = conventions.viewed_as(spec, view)
    table = Table(columns, spec, request.leading or ("time",), filled_rows(attributes), ADDED, skipped)
    return table.source("Tianshou buffer")


def stored_view(attributes: Mapping[str, Any], collected: View) -> View:
    return collected._replace(
        keeps_next=bool(attributes.get("_save_obs_next", True)),
        last_frame=bool(attributes.get("_save_only_last_obs", False)),
        vector="_offset" in attributes,
        relabels="horizon" in attributes,
    )


def filled_rows(attributes: Mapping[str, Any]) -> list[Run]:
    """A vector buffer is a row of ring buffers, one for each env."""
    newest = np.ravel(attributes["last_index"]).tolist()
    if "_offset" not in attributes:
        return ring(int(attributes["_size"]), int(attributes.get("_insertion_idx", newest[0] + 1)))
    parts = zip(attributes["_offset"].tolist(), attributes["_lengths"].tolist(), newest, strict=True)
    return [
        run for offset, length, last in parts if length for run in ring(length, last - offset + 1, offset)
    ]
