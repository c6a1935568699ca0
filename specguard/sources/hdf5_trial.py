"""Trying a run of HDF5 episodes in one child process, where a loop or a crash of the library does no harm.

Opening a small dataset costs more than reading it. So the child hands back the small episodes, and they are not
opened a second time.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from specguard.report import Path
from specguard.sources import child_process, episode_arrays, hdf5_walk
from specguard.sources.columns import Column

#: Opens the groups and datasets of one episode, by the path of their field.
Opener = Callable[[], contextlib.AbstractContextManager[Mapping[Path, Any]]]
_EPISODE_BYTES, _ALL_BYTES = 2 << 20, 32 << 20
#: What a value counts for that is not a number, and so may be of any length.
_OTHER_BYTES = 256


def run(
    episodes: Sequence[Opener], skipped: dict[str, str]
) -> tuple[str | None, dict[int, dict[Path, Column]]]:
    """How the child died, if it did, and otherwise the columns of the small episodes, by position."""
    with mmap.mmap(-1, _ALL_BYTES) as shared:
        if failure := child_process.failure(_steps(episodes, shared)):
            return failure, {}
        loaded = {}
        while size := int.from_bytes(shared.read(8), "little"):
            # `_hand_back` wrote this pickle. It does not come from the file.
            position, arrays, own_skipped = pickle.loads(shared.read(size))
            loaded[position] = {path: _unpacked(*array) for path, array in arrays.items()}
            skipped.update(own_skipped)
    return None, loaded


def columns(members: Mapping[Path, Any], skipped: dict[str, str]) -> dict[Path, Column]:
    return {
        inner: column
        for path, item in members.items()
        for inner, column in hdf5_walk.columns(item, skipped, path).items()
    }


def _steps(episodes: Sequence[Opener], shared: mmap.mmap) -> Iterator[None]:
    for position, opened in enumerate(episodes):
        with contextlib.suppress(Exception), opened() as members:  # the real read meets the same error
            if not _hand_back(position, members, shared):
                for item in members.values():
                    yield from hdf5_walk.risky_reads(item)
        yield


def _packed(column: Column) -> tuple[Any, ...]:
    """Plain numbers travel as bytes, which takes a fraction of the time that pickling an array does."""
    x = column.read(())
    if x.dtype.kind in "biuf" and not x.dtype.metadata:
        return x.tobytes(), x.dtype.str, x.shape
    return x, column.dtype, None


def _unpacked(data: Any, dtype: Any, shape: tuple[int, ...] | None) -> Column:
    return Column.of(data, dtype) if shape is None else Column.of(np.ndarray(shape, dtype, data))


def _hand_back(position: int, members: Mapping[Path, Any], shared: mmap.mmap) -> bool:
    with contextlib.suppress(Exception):
        skipped: dict[str, str] = {}
        found = columns(members, skipped)
        sizes = (
            math.prod(c.shape)
            * (c.dtype.itemsize if c.dtype.kind in "biuf" else max(c.dtype.itemsize, _OTHER_BYTES))
            for c in found.values()
        )
        if sum(sizes) <= _EPISODE_BYTES:
            arrays = {path: _packed(c) for path, c in episode_arrays.read_through(found).items()}
            data = pickle.dumps((position, arrays, skipped), pickle.HIGHEST_PROTOCOL)
            shared.write(len(data).to_bytes(8, "little") + data)  # raises if there is no room
            return True
    return False
