"""Looking into storages and into their saved forms, without changing either."""

from __future__ import annotations

import copy
import inspect
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specguard.arrays import containers
from specguard.checking import Form, Layout, Order
from specguard.libraries._classes import is_a
from specguard.libraries.torchrl import order, padding, views
from specguard.libraries.torchrl.records import first_shape, is_tensordict, named_axes, root_of, unpack
from specguard.libraries.torchrl.saved import stored_axes
from specguard.sources import rings
from specguard.spec import Spec
from specguard.spec.editing import on_any_device

#: Data, and the number of leading axes that it has.
Part = tuple[Any, int]


def is_list(storage: Any) -> bool:
    return is_a(storage, "ListStorage")


def form(storage: Any) -> Form:
    """A tensor storage that began with a lazy stack, as of unlike agents, keeps each member's own sizes."""
    ragged = is_list(storage) or is_a(getattr(storage, "_storage", None), "LazyStackedTensorDict")
    return Form.RAGGED if ragged else Form.FIXED


def is_laid_out(storage: Any) -> bool:
    """Whether this is a tensor storage whose dtypes and shapes are fixed."""
    return is_a(storage, "TensorStorage") and storage.initialized


def item_shape(storage: Any) -> tuple[int, ...] | None:
    """The batch axes within one stored row, or None if nothing is stored that would tell."""
    if is_laid_out(storage):
        return first_shape(storage._storage)[1 : _rank(storage._storage, storage.ndim)]
    if is_list(storage) and storage._storage and is_tensordict(storage._storage[0]):
        return first_shape(storage._storage[0])
    return None


def one_row(storage: Any) -> Part | None:
    """The first row of a tensor storage that is laid out, or the first item of a list."""
    if is_laid_out(storage):
        return _rows(storage._storage, 1), _rank(storage._storage, storage.ndim)
    return next(held(storage), None) if is_list(storage) else None


def held(storage: Any) -> Iterator[Part]:
    """The steps in a storage, less the rows that have yet to be written."""
    if not is_a(storage, "TensorStorage"):
        yield from ((item, _rank(item, 0)) for item in map(storage.get, range(len(storage))))
    elif storage.initialized:
        yield from _filled(storage._storage, len(storage), storage.ndim)


def contents(storage: Any, cursor: int | None, spec: Spec | None) -> list[tuple[Any, Layout]]:
    """The records in a storage, oldest first, judged as those of its saved form are. `cursor` is its writer's."""
    parts: list[tuple[Any, Layout]] = []
    for data, layout in _in_order(storage, cursor):
        steps, leading, _ = unpack(data, layout.leading, root_of(spec))
        layout = layout._replace(
            leading=leading, view=on_any_device, ignore=views.ADDED, lists=is_list(storage)
        )
        parts += [(step, layout) for step in steps]
    found = order.of_rows(parts, spec, padded=bool(parts) and padding.mask_of(parts[0][0]) is not None)
    return [(step, layout._replace(order=found)) for step, layout in parts]


def _in_order(storage: Any, cursor: int | None) -> Iterator[tuple[Any, Layout]]:
    parts = list(held(storage))
    if cursor is None or not parts:
        yield from ((data, Layout(named_axes(rank))) for data, rank in parts)
    elif not is_a(storage, "TensorStorage"):
        for run in rings.ring(len(parts), cursor):
            for data, rank in parts[run.start : run.stop]:
                yield data, Layout(named_axes(rank), order=Order.stored(rank == 0))
    else:
        ((data, rank),) = parts
        leading = stored_axes(first_shape(storage._storage)[:rank], len(storage), cursor)
        layout = Layout(leading, order=Order.STORED, follows=leading[0] == "time")
        for run in rings.ring(first_shape(data)[0], cursor):
            yield _rows(data, run.stop, run.start), layout


def in_state_dict(storage: Any, state: Any) -> Iterator[Part]:
    """The steps that `storage.load_state_dict(state)` would bring."""
    from tensordict import TensorDict

    if is_list(storage):
        scratch = copy.copy(storage)
        scratch.load_state_dict(state)
        yield from held(scratch)
    elif is_a(storage, "TensorStorage") and state["initialized"]:
        data = state["_storage"]
        if isinstance(data, dict):
            data = TensorDict().load_state_dict(copy.copy(data), strict=False)
        yield from _filled(data, state["_len"], storage.ndim)


def in_folder(storage: Any, folder: Path) -> Iterator[Part]:
    """The steps that `storage.loads(folder)` would bring."""
    from tensordict import TensorDict
    from torchrl.data import LazyMemmapStorage, LazyTensorStorage

    checkpointer = storage.checkpointer
    if is_list(storage):
        scratch = copy.copy(storage)
        scratch._storage, scratch._metadata = [], []
    elif not is_a(storage, "TensorStorage"):
        return
    elif type(checkpointer).__name__ != "TensorStorageCheckpointer" or checkpointer._load_hooks:
        # Only the checkpointer can read its own format.
        kind = LazyMemmapStorage if is_a(storage, "LazyMemmapStorage") else LazyTensorStorage
        scratch = kind(storage.max_size, ndim=storage.ndim)
    else:
        saved = json.loads((folder / "storage_metadata.json").read_text())
        if saved["len"] and not saved["is_pytree"]:
            # The same call as in TorchRL's own `loads`, which maps the files and copies nothing.
            asks = "allow_pickle" in inspect.signature(TensorDict.load_memmap).parameters
            data = TensorDict.load_memmap(folder, **({"allow_pickle": True} if asks else {}))
            yield from _filled(data, saved["len"], storage.ndim)
        elif saved["len"] and storage.initialized:
            yield from _filled(
                _pytree(storage._storage, folder, saved["metadata"]), saved["len"], storage.ndim
            )
        return
    checkpointer.loads(scratch, folder)
    yield from held(scratch)


def _pytree(like: Any, folder: Path, saved: dict[str, Any]) -> Any:
    """A saved pytree, in the containers of `like`. A leaf that was not saved is None."""
    import torch
    from tensordict import MemoryMappedTensor

    def read(path: tuple[Any, ...], _: Any) -> Any:
        name = ".".join(map(str, path)) or "_-single-tensor-_"
        if name not in saved:
            return None
        dtype = getattr(torch, saved[name]["dtype"].removeprefix("torch."))
        file = folder / f"{name.replace('.', '/')}.memmap"
        return MemoryMappedTensor.from_filename(file, dtype, torch.Size(saved[name]["shape"]))

    return containers.map_leaves(like, read)


def _filled(data: Any, length: int, ndim: int) -> Iterator[Part]:
    if length:
        # The length counts elements along all of the storage's axes.
        yield _rows(data, math.ceil(length / math.prod(first_shape(data)[1:ndim]))), _rank(data, ndim)


def _rank(data: Any, otherwise: int) -> int:
    return data.batch_dims if is_tensordict(data) else otherwise


def _rows(data: Any, stop: int, start: int = 0) -> Any:
    if is_tensordict(data):
        return data[start:stop]
    return containers.map_leaves(data, lambda _, leaf: leaf if leaf is None else leaf[start:stop])
