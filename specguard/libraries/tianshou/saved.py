"""What a buffer has stored, as its attributes tell it: live, pickled, or in the file of `save_hdf5`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.libraries.tianshou.view import ADDED, View
from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources import conventions, hdf5, pickles
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column
from specguard.sources.rings import Run, ring
from specguard.sources.tables import Table
from specguard.spec.editing import at
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS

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
    numbers = {name: file.attrs[name] for name in _NUMBERS if name in file.attrs}
    attributes = numbers | {name: hdf5.column(file[name]).read(()) for name in _ARRAYS if name in file}
    return _source(columns, attributes, request, skipped)


def read_pickle(stub: Any, request: Request) -> Source | None:
    if not (isinstance(stub, pickles.Stub) and stub.attributes.keys() >= {"_meta", "maxsize", "last_index"}):
        return None
    saved, spec = stub.attributes, request.spec
    columns, skipped = {}, dict[str, str]()
    for path, value in _leaves(saved["_meta"].attributes):
        array = _array(value)
        is_added = path[:1] in ADDED and (spec is None or at(spec.root, path) is None)
        if is_added and (array is None or array.dtype == object):
            skipped[dotted(path)] = "pickled, and not in the spec"
        elif array is None:
            raise SourceError(
                f"the buffer's {dotted(path)} is no array of plain data; save it with save_hdf5"
            )
        else:
            columns[path] = Column.of(array)
    attributes = {name: pickles.unwrapped(saved[name]) for name in (*_NUMBERS, *_ARRAYS) if name in saved}
    return _source(columns, attributes, request, skipped)


def _array(value: Any) -> NDArray[Any] | None:
    try:
        array = pickles.unwrapped(value)
    except SourceError:  # an env may put any object into `info`
        return None
    return array if isinstance(array, np.ndarray) else None


def _leaves(batch: dict[Any, Any]) -> Iterator[tuple[Path, Any]]:
    """A `Batch` is pickled as nested dicts."""
    pending: list[tuple[Path, Any]] = [((), batch)]
    for path, value in pending:
        if len(path) > MAX_LEVELS or len(pending) > MAX_FIELDS:
            raise SourceError("it is nested too deeply, contains itself, or has too many fields")
        if isinstance(value, dict):
            pending += [((*path, str(key)), inner) for key, inner in value.items()]
        else:
            yield path, value


def _source(
    columns: Mapping[Path, Column], attributes: Mapping[str, Any], request: Request, skipped: dict[str, str]
) -> Source:
    if not columns:
        raise SourceError("the buffer is empty, so nothing was checked")
    view = stored_view(attributes, View())
    if not view.keeps_next:
        skipped["obs_next"] = "not saved with ignore_obs_next"
    spec = conventions.viewed_as(request.spec, view)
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
