"""Which rows of a TorchRL storage are filled, and its saved form as a `state_dict`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specguard.checking import Leading
from specguard.libraries.torchrl import order, padding
from specguard.libraries.torchrl.views import ADDED
from specguard.report import Path
from specguard.sources import nesting, pickles, python_objects
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column, Key
from specguard.sources.rings import ring
from specguard.sources.tables import Table
from specguard.spec import Field
from specguard.spec.editing import at

#: Which trajectory a step belongs to is worth a place in an inferred spec.
_NOT_INFERRED = frozenset(path for path in ADDED if path[0] != "collector")


def source(
    kind: str,
    columns: Mapping[Path, Column],
    batch: tuple[int, ...],
    length: int,
    cursor: int | None,
    request: Request,
    skipped: dict[str, str],
) -> Source:
    """`batch` is the storage's batch size. `length` and `cursor` are as it and its writer saved them."""
    if not columns or not length:
        raise SourceError("the buffer is empty, so nothing was checked")
    leading = request.leading or stored_axes(batch, length, cursor)
    # A storage with ndim > 1 puts time first, and counts every element in its length.
    rows = length // max(math.prod(batch[1:]), 1) if leading[0] == "time" else length
    ignore = _NOT_INFERRED if request.spec is None else ADDED
    mask = padding.mask_of(nesting.assemble(columns, None))
    if mask is not None and request.spec is not None:
        columns = {path: _unpadded(c, mask, at(request.spec._sized, path)) for path, c in columns.items()}
    table = Table(columns, request.spec, leading, ring(rows, cursor or 0), ignore, skipped)
    return _in_found_order(lambda: table.source(kind), request, mask is not None)


def _in_found_order(read: Callable[[], Source], request: Request, padded: bool) -> Source:
    """The source, with the order that a first reading of its rows shows. `--leading` overrules that."""
    if request.leading is not None:
        return read()
    first = read()
    parts = ((chunk.record, first.layout_of(chunk)) for chunk in first.chunks if chunk.rows)
    layout = first.layout._replace(order=order.of_rows(parts, request.spec, padded))
    return dataclasses.replace(read(), layout=layout)


def _unpadded(column: Column, mask: Column, field: Field | None) -> Column:
    value = padding.stand_in(field)
    if value is None or column.dtype.kind not in "fiu" or not padding.fits(column.shape, mask.shape, value):
        return column

    def read(key: Key) -> Any:
        rows = column.read(key)
        return np.where(
            padding.is_padding(rows, mask.read(key[: len(mask.shape)])), value.astype(rows.dtype), rows
        )

    return dataclasses.replace(column, read=read)


def stored_axes(batch: tuple[int, ...], length: int, cursor: int | None) -> Leading:
    if len(batch) <= 1:
        return ("batch",) if cursor is None else ("time",)  # other writers keep rows in no order of time
    envs = math.prod(batch[1:])
    others = ("env", *(f"env{n}" for n in range(2, len(batch))))
    if length > batch[0] or (cursor and length == cursor * envs):
        return ("time", *others)
    if cursor is None and length % max(envs, 1) == 0:
        raise SourceError(
            "the storage does not say what its ndim was; pass --leading time,env for 2, or batch,time for 1"
        )
    return ("batch", *others[:-1], "time")


def read_state_dict(found: tuple[Any, python_objects.Unwrap], request: Request) -> Source | None:
    state, unwrap = found
    if not (isinstance(state, dict) and "_storage" in state and ("_writer" in state or "_len" in state)):
        return None
    kind, skipped = "TorchRL state dict", dict[str, str]()
    cursor = unwrap(state.get("_writer", {})).get("_cursor")
    storage = unwrap(state["_storage"]) if "_writer" in state else state
    data = unwrap(storage["_storage"])
    if isinstance(data, list) and "_metadata" in storage:
        raise SourceError(
            "it is the state of a CompressedListStorage, which specguard does not read; "
            "copy its steps into a LazyTensorStorage, and save that"
        )
    if isinstance(data, list):
        steps = [_nested(unwrap(step)) for step in data]
        read = functools.partial(
            python_objects.list_of_steps, kind, steps, unwrap, request, skipped, cursor or 0
        )
        result = _in_found_order(read, request, padded=False)
        return dataclasses.replace(result, layout=result.layout._replace(ignore=ADDED))
    columns, _ = python_objects.contents(_nested(data), unwrap, skipped)
    columns = {path or ("data",): column for path, column in columns.items()}
    batch = _batch_size(storage["_storage"], columns)
    return source(kind, columns, batch, int(storage["_len"]), cursor, request, skipped)


def refuse_pickled(stub: Any, request: Request) -> None:
    if isinstance(stub, pickles.Stub) and stub.attributes.keys() >= {"_storage", "_sampler", "_writer"}:
        raise SourceError("it is a whole TorchRL buffer object; save it with dumps, or save its state_dict")


def _nested(data: Any) -> Any:
    """A TensorDict's state dict joins its keys with dots."""
    if not isinstance(data, dict):
        return data
    tree: dict[str, Any] = {}
    for name, value in data.items():
        *groups, last = str(name).split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        if last not in ("__batch_size", "__device"):
            branch[last] = value
    return tree


def _batch_size(saved: Any, columns: Mapping[Path, Column]) -> tuple[int, ...]:
    metadata = (
        pickles.unwrapped(saved.attributes.get("_metadata")) if isinstance(saved, pickles.Stub) else None
    )
    size = pickles.unwrapped((metadata or {}).get("", {})).get("batch_size")
    if isinstance(size, pickles.Stub):  # a torch.Size
        size = size.args[0]
    return tuple(size) if size else next((column.shape[:1] for column in columns.values()), ())
