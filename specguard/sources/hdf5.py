"""What the formats built on HDF5 share."""

from __future__ import annotations

import contextlib
import itertools
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.report import Path
from specguard.report.text import brackets, dotted, escape, quote
from specguard.sources import child_process, hdf5_direct
from specguard.sources.base import Request, SourceError, require
from specguard.sources.columns import Column
from specguard.spec.field import MAX_LEVELS

_MAGIC = b"\x89HDF\r\n\x1a\n"
#: No real data shrinks more than this. HDF5 makes up what a file lacks, so a false shape would scan for ever.
_MOST_COMPRESSION = 5000
_ALWAYS_PLAUSIBLE = 1 << 26
_TRIAL_ROWS = 256


def matches(path: pathlib.Path) -> bool:
    with path.open("rb") as file:
        offset, size = 0, path.stat().st_size
        while offset < size:  # a user block of any power of two from 512 bytes may come first
            file.seek(offset)
            if file.read(len(_MAGIC)) == _MAGIC:
                return True
            offset = max(2 * offset, 512)
    return False


def opened(path: pathlib.Path, request: Request, extra: str = "hdf5") -> Any:
    h5py = require("h5py", extra, "HDF5")
    refuse_if_died(child_process.failure(_risky_reads(h5py, path)))
    try:
        # Without a lock, a run that is about to write to the file is not turned away.
        return request.resources.enter_context(h5py.File(path, "r", locking=False))
    except OSError as error:
        raise SourceError(f"the HDF5 file cannot be opened: {escape(str(error)[:200])}") from None


def _risky_reads(h5py: Any, path: pathlib.Path) -> Iterator[None]:
    """Read all but the arrays of numbers: libhdf5 trusts the heaps of names, attributes and strings."""
    file = h5py.File(path, "r", locking=False)
    for _, item in itertools.chain([((), file)], datasets(file, {})):
        yield
        for name in item.attrs:
            with contextlib.suppress(Exception):
                item.attrs[name]
        with contextlib.suppress(Exception):
            if item is not file and item.dtype.hasobject:
                yield from read_in_steps(item)


def read_in_steps(dataset: Any) -> Iterator[None]:
    """Read all of it, and yield every few rows, so that a child process can tell a long read from a loop."""
    cells = column(dataset)
    step = max(cells.grain, _TRIAL_ROWS)
    for start in range(0, cells.shape[0] if cells.shape else 1, step):
        cells.rows((slice(start, start + step),))
        yield


def refuse_if_died(failure: str | None) -> None:
    """`failure` says how a child process that read the file died, if it did."""
    if failure:
        raise SourceError(f"the HDF5 file is damaged: the HDF5 library {failure} when it reads it")


def datasets(
    group: Any, skipped: dict[str, str], path: Path = (), _above: tuple[Any, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Every dataset below `group` whose data lies in this file."""
    import h5py

    for name in group:
        here = (*path, name)
        item = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
        if isinstance(item, h5py.Group):
            if item.id in (*_above, group.id) or len(here) >= MAX_LEVELS:
                skipped[dotted(here)] = "a group that contains itself, or lies too deep"
            else:
                yield from datasets(item, skipped, here, (*_above, group.id))
        elif not isinstance(item, h5py.Dataset) or item.shape is None or _lies_elsewhere(item, group):
            skipped[dotted(here)] = "no data in this file"
        else:
            yield here, item


def _lies_elsewhere(dataset: Any, group: Any) -> bool:
    return bool(dataset.is_virtual or dataset.external or dataset.id.fileno != group.id.fileno)


def column(dataset: Any) -> Column:
    import h5py

    size = math.prod(dataset.shape) * dataset.dtype.itemsize
    if size > _ALWAYS_PLAUSIBLE and size > dataset.file.id.get_filesize() * _MOST_COMPRESSION:
        raise SourceError(
            f"{quote(dataset.name)} claims {brackets(dataset.shape)}, which is far more than the file holds"
        )
    if (direct := hdf5_direct.column(dataset)) is not None:
        return direct
    dtype = np.dtype("S1") if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
    grain = dataset.chunks[0] if dataset.chunks else 1
    return Column(dataset.shape + dtype.shape, dtype.base, lambda key: np.asarray(dataset[key]), grain=grain)
