"""The fields that play a role, as host arrays laid out [time, stream, ...]."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers, describe
from specguard.checking import Leading
from specguard.report import Path
from specguard.spec import Spec

FIRST, MID, LAST = 0, 1, 2
Mask = NDArray[np.bool_]
#: Each column is [time, stream, elements], under its role and its path below the role's field.
Columns = dict[tuple[str, Path], NDArray[Any]]


class Unreadable(Exception):
    """A role's values cannot be read. The argument says why."""


@dataclass
class Steps:
    columns: Columns
    #: (time, streams)
    size: tuple[int, int]

    def scalar(self, role: str) -> NDArray[Any] | None:
        """A role with one value per step, as [time, stream]."""
        column = self.columns.get((role, ()))
        return column[..., 0] if column is not None and column.shape[2] == 1 else None

    def flag(self, role: str) -> Mask | None:
        column = self.scalar(role)
        return None if column is None else column != 0

    def parts(self, role: str) -> dict[Path, NDArray[Any]]:
        return {path: column for (owner, path), column in self.columns.items() if owner == role}

    def ended(self) -> Mask:
        """Whether each step is known to be the last of its episode."""
        ended = np.zeros(self.size, bool)
        for role in ("done", "terminated", "truncated"):
            if (column := self.columns.get((role, ()))) is not None:
                ended |= (column != 0).any(axis=2)
        for role in ("step_type", "next_step_type"):
            if (types := self.scalar(role)) is not None:
                ended |= types == LAST
        return ended

    def knows_every_end(self) -> bool:
        roles = {role for role, _ in self.columns}
        return bool(roles & {"done", "step_type", "next_step_type", "episode_id"}) or (
            {"terminated", "truncated"} <= roles
        )


class Layout:
    """How a record's leading axes divide into time and streams."""

    def __init__(self, leading: Leading) -> None:
        self.rank = len(leading)
        self.time = leading.index("time") if "time" in leading else None
        self.sizes: tuple[int, ...] = ()

    def read(self, spec: Spec, record: Any, roles: frozenset[str]) -> Steps | None:
        columns: Columns = {}
        for role in roles & spec.roles.keys():
            value = containers.get(record, spec.roles[role])
            for path, leaf in [((), value)] if type(value) is np.ndarray else containers.leaves(value):
                array = describe(leaf)
                if array is None or (array.dtype in ("string", "object") and role != "episode_id"):
                    continue
                if array.hidden:
                    raise Unreadable(array.hidden)
                values = array.numpy()
                if values.ndim < self.rank or (columns and values.shape[: self.rank] != self.sizes):
                    continue
                self.sizes = values.shape[: self.rank]
                if self.time:
                    values = np.moveaxis(values, self.time, 0)
                columns[role, path] = values.reshape(*self._size(), math.prod(values.shape[self.rank :]))
        return Steps(columns, self._size()) if columns and 0 not in self.sizes else None

    def _size(self) -> tuple[int, int]:
        time = 1 if self.time is None else self.sizes[self.time]
        return time, math.prod(size for axis, size in enumerate(self.sizes) if axis != self.time)

    def index(self, time: int, stream: int) -> tuple[int, ...]:
        """The position of a step along the record's own leading axes."""
        others = [size for axis, size in enumerate(self.sizes) if axis != self.time]
        index = [int(i) for i in np.unravel_index(stream, others)] if others else []
        if self.time is not None:
            index.insert(self.time, time)
        return tuple(index)
