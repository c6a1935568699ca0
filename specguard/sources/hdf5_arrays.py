"""Plain HDF5 files, and those laid out as D4RL's are."""

from __future__ import annotations

from typing import Any

from specguard.sources import hdf5, tables, unread
from specguard.sources.base import Request, Source
from specguard.spec.editing import at

_D4RL = {"observations", "actions", "rewards", "terminals"}
#: Saved as [N] or as [N, 1], from one dataset to the next.
_PER_STEP = ("rewards", "terminals", "timeouts")


def read(file: Any, request: Request) -> Source:
    skipped: dict[str, str] = {}
    columns = {
        (*path, *inner): column
        for path, dataset in hdf5.datasets(file, skipped)
        for inner, column in hdf5.column(dataset).members().items()
    }
    if request.spec is None:  # a spec would miss those that it needs. Sizes are unknown, so members count
        advice = "name the files that hold the data, or give a spec"
        unread.require_most(len(columns), dict.fromkeys(skipped, 1), "no data in this file", advice)
    if not {path[0] for path in columns} >= _D4RL:
        return tables.plain("HDF5", columns, request, skipped=skipped)
    for path in [path for path in columns if path[0] == "metadata"]:
        del columns[path]
        skipped["metadata"] = "not one value per row"
    for name in _PER_STEP:
        column = columns.get((name,))
        declared = None if request.spec is None else at(request.spec._sized, (name,))
        if column and column.shape and column.shape[1:] in ((), (1,)) and len(request.leading or "1") == 1:
            columns[name,] = column.reshaped(1, (1,) if declared and declared.shape == (1,) else ())
    ignore = frozenset({("infos",)} | ({("timeouts",)} if request.spec else set()))
    return tables.plain("D4RL-style HDF5", columns, request, skipped=skipped, ignore=ignore)
