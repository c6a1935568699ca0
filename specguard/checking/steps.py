"""The fields that play a role, as host arrays laid out [time, stream, elements]."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import Array, containers, describe, dtypes, ragged
from specguard.checking.layout import Leading
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import at
from specguard.spec.field import child

FIRST, MID, LAST = 0, 1, 2
END_FLAGS = ("done", "terminated", "truncated")
STEP_TYPES = ("step_type", "next_step_type")
#: Where RLlib and others say, in a group of flags, that the episode has ended for every agent.
ALL = ("__all__",)
#: One truth value for each step, as [time, stream].
Mask = NDArray[np.bool_]
#: A role, and the path of an array below the role's field.
Key = tuple[str, Path]
#: Steps from an accelerator have a fingerprint in place of each observation, and two more columns: how far it is from
#: its successor, and whether it `is_rich`.
DISTANCE: Key = ("distance", ())
IS_RICH: Key = ("is_rich", ())
#: An array of whole numbers counts as rich from this size, as an image does.
IMAGE = 64


class Unreadable(Exception):
    """A role's values cannot be read. The argument says why."""


class Flags(dict[Path, Mask]):
    """The truth values of one role, each as [time, stream, agent]. A group of flags has one for each of its keys."""

    @property
    def is_shared(self) -> bool:
        """Whether there is one value for the whole step."""
        return () in self and self[()].shape[2] == 1

    def matching(self, path: Path, other: Mask) -> Mask | None:
        """The flags of the same agents as `other`, which another role has at `path`."""
        own = self.get(() if self.is_shared else path)
        return own if own is not None and (self.is_shared or own.shape == other.shape) else None

    def is_repeated(self) -> Mask:
        """The steps at which one array holds the same value for several agents, as [time, stream, 1]."""
        first = next(iter(self.values()))
        return np.asarray(
            (first == first[..., :1]).all(axis=2, keepdims=True) & (() in self and not self.is_shared)
        )


def all_agents_have(flags: list[Flags]) -> Mask:
    """The steps at which each agent has one of these flags set. Where there is an `__all__`, it decides."""
    # A group may leave out the agents whose flag is unset.
    named = {path: flag for own in flags for path, flag in own.items() if path}
    found = []
    for own in flags:
        either = (
            functools.reduce(
                operator.or_, (x for other in flags if (x := other.matching(path, flag)) is not None)
            )
            for path, flag in (own if () in own else named).items()
        )
        found.append(np.all([flag.all(axis=2) for flag in either], axis=0))
        found += [own[ALL].all(axis=2)] if ALL in own else []
    return np.asarray(np.any(found, axis=0))


@dataclass
class Steps:
    columns: dict[Key, NDArray[Any]]
    #: (time, streams)
    size: tuple[int, int]

    def scalar(self, role: str) -> NDArray[Any] | None:
        """A role with one value per step, as [time, stream]."""
        column = self.columns.get((role, ()))
        return column[..., 0] if column is not None and column.shape[2] == 1 else None

    def flags(self, role: str) -> Flags:
        return Flags({path: column != 0 for path, column in self.parts(role).items() if column.shape[2]})

    def parts(self, role: str) -> dict[Path, NDArray[Any]]:
        return {path: column for (owner, path), column in self.columns.items() if owner == role}

    @functools.cached_property
    def ended(self) -> Mask:
        """Whether each step is known to be the last of its episode."""
        ended = np.zeros(self.size, bool)
        for (role, _), column in self.columns.items():
            if role in END_FLAGS:
                ended |= (column != 0).any(axis=2)
        for role in STEP_TYPES:
            if (types := self.scalar(role)) is not None:
                ended |= types == LAST
        return ended

    def ended_for_all(self) -> Mask:
        """`ended`, less the steps at which flags with one value for each agent are set for only some."""
        flags = [own for own in map(self.flags, END_FLAGS) if own]
        return self.ended if all(own.is_shared for own in flags) else all_agents_have(flags)

    def knows_every_end(self) -> bool:
        roles = {role for role, _ in self.columns}
        return bool(roles & {"done", *STEP_TYPES, "episode_id"}) or {"terminated", "truncated"} <= roles

    def starts_where_ended(self, before: Steps) -> Mask | None:
        """Whether each observation is the next observation of the step `before`; None if they do not compare."""
        same = [_equal(a, b).all(axis=2) for a, b in comparable(before, self).values()]
        return np.asarray(functools.reduce(operator.and_, same)) if same else None

    def distance(self, time: int, stream: int) -> float:
        """How far a step's next observation is from its observation."""
        if DISTANCE in self.columns:
            return float(self.columns[DISTANCE][time, stream, 0])
        with np.errstate(all="ignore"):
            return sum(
                float(np.abs(end[time, stream] * 1.0 - start[time, stream] * 1.0).sum())
                for end, start in comparable(self, self).values()
            )

    def is_rich(self, time: int, stream: int) -> bool:
        """Whether a step's observation is one of so many that it would hardly come twice by chance."""
        if IS_RICH in self.columns:
            return bool(self.columns[IS_RICH][time, stream, 0])
        rows = [part[time, stream] for part in self.parts("observation").values()]
        return any(
            (row.dtype.kind == "f" and (row != np.round(row)).any())
            or (row.size >= IMAGE and len(np.unique(row)) > 2)
            for row in rows
        )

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


def role_arrays(
    record: Any, roles: Mapping[str, Path], root: Field | None = None
) -> Iterator[tuple[Key, Array]]:
    """The arrays of a record that rules can compare: numbers, and ids of any kind.

    Given the `root`, a list that stands for an array counts as one.
    """
    for role, place in roles.items():
        value = containers.get(record, place)
        found = (
            [((), describe(value))] if type(value) is np.ndarray else _arrays(value, root and at(root, place))
        )
        for path, array in found:
            if array is not None and (role == "episode_id" or holds_numbers(array)):
                yield (role, path), array


def _arrays(value: Any, field: Field | None, path: Path = ()) -> Iterator[tuple[Path, Array | None]]:
    if field is not None and field.kind == "array" and ragged.is_list(value):
        rows = ragged.read(value, dtypes.members(field.dtype or ()))
        if rows is not None:
            yield (
                path,
                dataclasses.replace(rows.flat, hidden=ragged.UNEVEN) if None in rows.shape else rows.flat,
            )
    elif field is None or field.kind == "array" or (inside := containers.children(value)) is None:
        yield from ((place, describe(leaf)) for place, leaf in containers.leaves(value, path))
    else:
        for key, part in inside.items():
            yield from _arrays(part, child(field, key), (*path, key))


def holds_numbers(array: Array) -> bool:
    if isinstance(array.value, np.ndarray | np.generic):
        return array.value.dtype.kind in "biufc" or array.dtype == "bfloat16"
    return array.dtype not in ("string", "object", "Python str", "Python bytes")


class StepReader:
    """Reads the steps of one record, whose leading axes it divides into time and streams."""

    def __init__(self, leading: Leading, root: Field | None = None) -> None:
        self._root = root
        #: The arrays that were left out, with the reason.
        self.unread: list[tuple[Path, str]] = []
        self._rank = len(leading)
        self._time = leading.index("time") if "time" in leading else None
        self._sizes: tuple[int, ...] | None = None
        #: (time, streams), once an array has been read.
        self.size = (0, 0)

    def arrays(self, record: Any, roles: Mapping[str, Path]) -> dict[Key, Array]:
        """The roles' arrays, less those with rows of different sizes."""
        found = dict(role_arrays(record, roles, self._root))
        for role, path in [key for key, array in found.items() if array.hidden == ragged.UNEVEN]:
            del found[role, path]
            note = (*roles[role], *path), f"{ragged.UNEVEN}, in the trajectory rules"
            self.unread += [] if role == "reward" or note in self.unread else [note]
        return found

    def read(self, record: Any, roles: Mapping[str, Path]) -> Steps | None:
        columns: dict[Key, NDArray[Any]] = {}
        self._sizes, self.size = None, (0, 0)
        for key, array in self.arrays(record, roles).items():
            if array.hidden:
                raise Unreadable(array.hidden)
            if (column := self.as_column(array.numpy(), np)) is not None:
                columns[key] = column
        return Steps(columns, self.size) if 0 not in self.size else None

    def assume(self, size: tuple[int, int]) -> None:
        """For steps that were not read from a record."""
        self._rank, self._time, self._sizes, self.size = 2, 0, size, size

    def as_column(self, values: Any, xp: Any) -> Any:
        """An array of the framework `xp` as [time, stream, elements]. None if its leading axes are not the first's."""
        sizes = tuple(values.shape[: self._rank])
        if len(sizes) < self._rank or self._sizes not in (None, sizes):
            return None
        if self._sizes is None:
            self._sizes = sizes
            self.size = 1 if self._time is None else sizes[self._time], math.prod(self._stream_sizes())
        if self._time:
            values = xp.moveaxis(values, self._time, 0)
        return values.reshape(*self.size, math.prod(values.shape[self._rank :]))

    def _stream_sizes(self) -> list[int]:
        return [size for axis, size in enumerate(self._sizes or ()) if axis != self._time]

    def index(self, time: int, stream: int) -> tuple[int, ...]:
        """The position of a step along the record's own leading axes."""
        others = self._stream_sizes()
        index = [int(i) for i in np.unravel_index(stream, others)] if others else []
        if self._time is not None:
            index.insert(self._time, time)
        return tuple(index)
