"""The fields that play a role, as host arrays laid out [time, stream, elements]."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import Array, containers, describe
from specguard.checking.layout import Leading
from specguard.report import Path

FIRST, MID, LAST = 0, 1, 2
END_FLAGS = ("done", "terminated", "truncated")
STEP_TYPES = ("step_type", "next_step_type")
#: One truth value for each step, as [time, stream].
Mask = NDArray[np.bool_]
#: A role, and the path of an array below the role's field.
Key = tuple[str, Path]


class Unreadable(Exception):
    """A role's values cannot be read. The argument says why."""


@dataclass
class Steps:
    columns: dict[Key, NDArray[Any]]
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

    @functools.cached_property
    def ended(self) -> Mask:
        """Whether each step is known to be the last of its episode."""
        ended = np.zeros(self.size, bool)
        for role in END_FLAGS:
            if (column := self.columns.get((role, ()))) is not None:
                ended |= (column != 0).any(axis=2)
        for role in STEP_TYPES:
            if (types := self.scalar(role)) is not None:
                ended |= types == LAST
        return ended

    def ended_for_all(self) -> Mask:
        """`ended`, less the steps at which flags with one value for each agent are set for only some."""
        flags = [column != 0 for role in END_FLAGS if (column := self.columns.get((role, ()))) is not None]
        wide = [flag for flag in flags if flag.shape[2] > 1]
        if not wide:
            return self.ended
        whole = [flag.all(axis=2) for flag in flags]
        alike = [flag for flag in wide if flag.shape == wide[0].shape]
        return np.logical_or.reduce([*whole, np.logical_or.reduce(alike).all(axis=2)])

    def knows_every_end(self) -> bool:
        roles = {role for role, _ in self.columns}
        return bool(roles & {"done", *STEP_TYPES, "episode_id"}) or {"terminated", "truncated"} <= roles

    def starts_where_ended(self, before: Steps) -> Mask | None:
        """Whether each observation is the next observation of the step `before`; None if they do not compare."""
        same = [_equal(a, b).all(axis=2) for a, b in comparable(before, self).values()]
        return np.asarray(functools.reduce(operator.and_, same)) if same else None

    def repeats(self, before: Steps) -> Iterator[Mask]:
        """For each array of the observation, whether it is that of the step `before`."""
        earlier = before.parts("observation")
        for path, part in self.parts("observation").items():
            if path in earlier:
                yield np.asarray(_equal(earlier[path], part).all(axis=2))


def comparable(earlier: Steps, later: Steps) -> dict[Path, tuple[NDArray[Any], NDArray[Any]]]:
    """The arrays of `earlier`'s next observations, each with its like among `later`'s observations."""
    promised, given = earlier.parts("next_observation"), later.parts("observation")
    shared = (path for path in given if path in promised and promised[path].shape == given[path].shape)
    return {path: (promised[path], given[path]) for path in shared}


def _equal(a: NDArray[Any], b: NDArray[Any]) -> Mask:
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return a == b
    if a.dtype != b.dtype:
        narrow = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            a, b = a.astype(narrow), b.astype(narrow)
    same = a == b
    return same if np.count_nonzero(same) == same.size else same | ((a != a) & (b != b))


def role_arrays(record: Any, roles: Mapping[str, Path]) -> Iterator[tuple[Key, Array]]:
    """The arrays of a record that rules can compare: numbers, and ids of any kind."""
    for role, place in roles.items():
        value = containers.get(record, place)
        for path, leaf in [((), value)] if type(value) is np.ndarray else containers.leaves(value):
            array = describe(leaf)
            if array is not None and (role == "episode_id" or holds_numbers(array)):
                yield (role, path), array


def holds_numbers(array: Array) -> bool:
    if isinstance(array.value, np.ndarray | np.generic):
        return array.value.dtype.kind in "biufc" or array.dtype == "bfloat16"
    return array.dtype not in ("string", "object", "Python str", "Python bytes")


class StepReader:
    """Reads the steps of one record, whose leading axes it divides into time and streams."""

    def __init__(self, leading: Leading) -> None:
        self._rank = len(leading)
        self._time = leading.index("time") if "time" in leading else None
        self._sizes: tuple[int, ...] = ()

    def read(self, record: Any, roles: Mapping[str, Path]) -> Steps | None:
        columns: dict[Key, NDArray[Any]] = {}
        size = (0, 0)
        for key, array in role_arrays(record, roles):
            if array.hidden:
                raise Unreadable(array.hidden)
            values = array.numpy()
            if values.ndim < self._rank or (columns and values.shape[: self._rank] != self._sizes):
                continue
            if not columns:
                self._sizes = values.shape[: self._rank]
                size = 1 if self._time is None else self._sizes[self._time], math.prod(self._stream_sizes())
            if self._time:
                values = np.moveaxis(values, self._time, 0)
            columns[key] = values.reshape(*size, math.prod(values.shape[self._rank :]))
        return Steps(columns, size) if 0 not in size else None

    def _stream_sizes(self) -> list[int]:
        return [size for axis, size in enumerate(self._sizes) if axis != self._time]

    def index(self, time: int, stream: int) -> tuple[int, ...]:
        """The position of a step along the record's own leading axes."""
        others = self._stream_sizes()
        index = [int(i) for i in np.unravel_index(stream, others)] if others else []
        if self._time is not None:
            index.insert(self._time, time)
        return tuple(index)
