"""Reading many small HDF5 datasets, through h5py's low-level interface, which takes a third of the time."""

from __future__ import annotations

import contextlib
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.report import Path
from specguard.report.text import dotted, escape
from specguard.sources import hdf5
from specguard.sources.base import SourceError, require
from specguard.sources.columns import Column
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS

#: A dataset up to this size is read as soon as it is met, until those of one episode reach `_MOST_AT_ONCE`.
_SMALL_BYTES = 1 << 20
_MOST_AT_ONCE = 32 << 20
_CACHE_BYTES = 1 << 20
_TYPES: dict[bytes, tuple[np.dtype[Any], Any]] = {}
_MOST_TYPES = 256


@contextlib.contextmanager
def root_of(path: pathlib.Path) -> Iterator[Any]:
    """The file's root group. Nothing is tried in a child process: that is up to the caller."""
    h5py = require("h5py", "hdf5", "HDF5")
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno:
            raise
        raise SourceError(f"the HDF5 file cannot be opened: {escape(str(error)[:200])}") from None
    with file:
        # By default the cache of object headers grows to hundreds of megabytes.
        cache = file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.min_size = cache.initial_size = _CACHE_BYTES
        cache.max_size = 4 * _CACHE_BYTES
        file.id.set_mdc_config(cache)
        yield h5py.h5g.open(file.id, b"/")


def names_in(group: Any) -> list[str]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return [name.decode(errors="surrogateescape") for name in names]


def child(group: Any, name: str) -> Any:
    """The group or dataset of that name, or None if there is none in this file."""
    raw = name.encode(errors="surrogateescape")
    return _follow(group, raw, group.links.get_info(raw).type) if group.links.exists(raw) else None


def _links_in(group: Any) -> list[tuple[bytes, int]]:
    links = list[tuple[bytes, int]]()
    group.links.iterate(lambda name, info: links.append((name, info.type)), info=True)
    return links


def _follow(group: Any, raw: bytes, kind: int) -> Any:
    import h5py

    if kind == h5py.h5l.TYPE_HARD:
        return h5py.h5o.open(group, raw)
    with contextlib.suppress(KeyError):  # a link that leads nowhere
        if kind == h5py.h5l.TYPE_SOFT and (item := h5py.h5o.open(group, raw)).fileno == group.fileno:
            return item
    return None


def is_group(item: Any) -> bool:
    return hasattr(item, "links")


def count_in(item: Any, attribute: str) -> int | None:
    """The whole number in an attribute. One of any other type is not read."""
    import h5py

    if not h5py.h5a.exists(item, attribute.encode()):
        return None
    stored = h5py.h5a.open(item, attribute.encode())
    if stored.get_type().get_class() != h5py.h5t.INTEGER or stored.shape not in ((), (1,)):
        return None
    stored.read(value := np.empty((), np.int64), h5py.h5t.NATIVE_INT64)
    return int(value)


def datasets(item: Any, skipped: dict[str, str], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """`item` itself if it is a dataset, or else every dataset below it."""
    import h5py

    waiting: list[tuple[Path, Any, tuple[Any, ...]]] = [(path, item, ())]
    met = 0
    while waiting:
        here, item, above = waiting.pop()
        if isinstance(item, h5py.h5d.DatasetID):
            yield here, item
        elif not is_group(item):
            skipped[dotted(here)] = "no data in this file"
        elif item in above or len(here) >= MAX_LEVELS:
            skipped[dotted(here)] = "a group that contains itself, or lies too deep"
        else:
            links = _links_in(item)
            if (met := met + len(links)) > MAX_FIELDS:
                raise SourceError(f"an episode has more than {MAX_FIELDS:,} arrays and groups")
            for raw, kind in reversed(links):
                name = raw.decode(errors="surrogateescape")
                waiting.append(((*here, name), _follow(item, raw, kind), (*above, item)))


def bytes_in(item: Any) -> int:
    """The size of the arrays at or below `item`, none of which is read."""
    arrays = (dataset for _, dataset in datasets(item, {}) if dataset.shape)
    return sum(math.prod(dataset.shape) * dataset.get_type().get_size() for dataset in arrays)


def columns(item: Any, skipped: dict[str, str], path: Path = ()) -> dict[Path, Column]:
    import h5py

    found, room = dict[Path, Column](), _MOST_AT_ONCE
    for here, dataset in datasets(item, skipped, path):
        shape, (dtype, in_memory) = dataset.shape, _types(dataset)
        if shape is None or _lies_elsewhere(dataset):
            skipped[dotted(here)] = "no data in this file"
        elif dtype.kind in "biuf" and (size := math.prod(shape) * dtype.itemsize) <= min(_SMALL_BYTES, room):
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values := np.empty(shape, dtype), in_memory)
            found[here], room = Column.of(values), room - size
        else:
            members = hdf5.column(h5py.Dataset(dataset)).members()
            found.update({(*here, *inner): column for inner, column in members.items()})
    return found


def _types(dataset: Any) -> tuple[np.dtype[Any], Any]:
    """The dtype and, for numbers, HDF5's type for them in memory. Working these out takes longer than a small read."""
    import h5py

    stored = dataset.get_type()
    if stored.get_class() not in (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM):
        return stored.dtype, None
    if (types := _TYPES.get(key := stored.encode())) is None:
        if len(_TYPES) >= _MOST_TYPES:
            _TYPES.clear()
        types = _TYPES[key] = stored.dtype, h5py.h5t.py_create(stored.dtype)
    return types


def risky_reads(item: Any) -> Iterator[None]:
    """The steps of `columns` in which damage can make the library loop or crash: all but reading numbers."""
    import h5py

    with contextlib.suppress(Exception):
        for _, dataset in datasets(item, {}):
            yield
            if dataset.get_type().get_class() in (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM):
                continue
            if dataset.shape is not None and dataset.dtype.hasobject and not _lies_elsewhere(dataset):
                yield from hdf5.read_in_steps(h5py.Dataset(dataset))


def _lies_elsewhere(dataset: Any) -> bool:
    import h5py

    settings = dataset.get_create_plist()
    return bool(settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count())
