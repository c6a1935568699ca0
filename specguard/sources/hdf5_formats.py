"""Telling whether an HDF5 file holds many episodes, without walking all of it."""

from __future__ import annotations

import pathlib
import re
from collections.abc import Iterator

from specguard.sources import child_process, d3rlpy, hdf5, hdf5_episodes, hdf5_walk, robomimic
from specguard.sources.base import Request, require
from specguard.sources.episodes import Dataset
from specguard.sources.hdf5_episodes import Contents

#: The start of a field's name in a spec that describes the file's own arrays, and not a step.
_STORED_NAME = re.compile(
    r"data($|[./])|mask[./]|num_episodes$|(observations|actions|rewards|terminated)_[0-9]"
)


def describes_the_file(request: Request) -> bool:
    """Whether the user asks for the arrays as they are stored, with a field such as `data.demo_0.actions`."""
    names = request.spec.root.fields or () if request.spec else ()
    return request.leading not in (None, ("time",)) or any(map(_STORED_NAME.match, names))


def find(path: pathlib.Path, request: Request) -> Dataset | None:
    require("h5py", "hdf5", "HDF5")
    failure, found = child_process.outcome(_contents(path))
    hdf5.refuse_if_died(failure)
    found = list(filter(None, _contents(path))) if found is None else found
    return hdf5_episodes.dataset(path, found[0], request) if found else None


def _contents(path: pathlib.Path) -> Iterator[Contents | None]:
    with hdf5_walk.root_of(path) as root:
        for reader in (robomimic, d3rlpy):
            yield from reader.contents(root)
