"""What is copied from each record, and which of its axes are time and envs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers, describe, devices, dtypes
from specguard.checking.layout import Layout, Order
from specguard.checking.steps import holds_numbers
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import arrays_in, at, has_each
from specguard.spec.field import walk
from specguard.spec.roles import Roles

#: A mistake in a training loop shows in any env, so a few are enough; with large observations, two.
_STREAMS, _STEP_BYTES = 8, 2**18
#: The most steps, over all streams, that are reviewed together.
MOST_ROWS = 32_768
_MOST_ARRAYS = 160
#: One value for each of a cut's arrays, or None where the record has none that fits.
Entry = tuple[Any, ...]


class Run(NamedTuple):
    """The entries of consecutive records of one step each, joined along time."""

    values: Entry
    records: int


class Cut(NamedTuple):
    #: The path of each array, and its shape in one step. Where that varies it is None, and only the size is kept.
    arrays: tuple[tuple[Path, tuple[int, ...] | None], ...]
    #: How many leading axes the arrays have, and which of them is time.
    rank: int
    time: int | None
    #: The sizes of the other leading axes, after the first of them has been cut short.
    kept: tuple[int, ...]
    #: Whether the steps may be in order.
    ordered: bool
    #: The roles whose small arrays are kept as they are, when the rest is condensed.
    whole: frozenset[str] = frozenset()

    @property
    def streams(self) -> int:
        return math.prod(self.kept)

    @property
    def step_bytes(self) -> int:
        return self.streams * sum(8 + 4 * math.prod(shape or ()) for _, shape in self.arrays)

    def copy(self, record: Any) -> Entry:
        """The record's values, with time in front if it has that axis."""
        return tuple(self._copy(containers.get(record, path), shape) for path, shape in self.arrays)

    def length(self, entry: Entry) -> int:
        """How many steps of each stream an entry holds."""
        return 1 if self.time is None else max((len(x) for x in entry if x is not None), default=0)

    def _copy(self, value: Any, shape: tuple[int, ...] | None) -> Any:
        x, on = _numbers(value)
        if x is None or x.ndim < self.rank or (shape is not None and x.shape[self.rank :] != shape):
            return None
        if self.time:
            x = (on.xp if on else np).moveaxis(x, self.time, 0)
        first = int(self.time is not None)
        if self.kept:
            x = x[(slice(None),) * first + (slice(self.kept[0]),)]
        if x.shape[first : self.rank] != self.kept:
            return None
        if shape is None:
            return np.full(x.shape[: self.rank], math.prod(x.shape[self.rank :]))
        return on.copy(on.plain(x)) if on else x.copy()

    def position(self, time: int, stream: int) -> tuple[int, ...]:
        """Where a step lies along the record's leading axes."""
        index = [int(i) for i in np.unravel_index(stream, self.kept)] if self.kept else []
        if self.time is not None:
            index.insert(self.time, time)
        return tuple(index)


class Cutter:
    """Chooses the cut for each record of one layout."""

    def __init__(
        self, root: Field, layout: Layout, roles: Roles, live: bool, whole: frozenset[str] = frozenset()
    ) -> None:
        self._layout, self._roles, self._live, self._whole = layout, roles, live, whole
        #: Whether the fields' own first axis counts envs or steps, as in a buffer that was guarded with no axes.
        self._hidden_axis = live and not layout.leading and _has_hidden_axis(root, roles)
        self._rank = len(layout.leading) + self._hidden_axis
        self._arrays = self._choose(root, None)
        #: The root, while it has an `each` whose keys are still unknown. Those of the first record are followed.
        self._open = root if has_each(root) else None
        self._cuts: dict[Cut, Cut] = {}

    def _choose(self, root: Field, record: Any) -> tuple[tuple[Path, tuple[int, ...] | None], ...]:
        numeric = [(path, field.shape) for path, field in arrays_in(root, record) if _is_numeric(field)]
        numeric.sort(key=lambda item: not any(item[0][: len(path)] == path for path in self._roles.values()))
        return tuple(
            (path, own if all(isinstance(size, int) for size in own) else None)
            for path, shape in numeric[:_MOST_ARRAYS]
            for own in [tuple[Any, ...](shape[self._hidden_axis :])]
        )

    def is_on_accelerator(self, record: Any) -> bool:
        arrays = (describe(containers.get(record, path)) for path, _ in self._arrays)
        return any(array is not None and array.device != "cpu" for array in arrays)

    def cut(self, record: Any) -> Cut | None:
        """None if no array of the record can be read. Equal cuts are one object."""
        if self._open is not None and (chosen := self._choose(self._open, record)) != self._arrays:
            self._arrays, self._open = chosen, None
        arrays = (_numbers(containers.get(record, path))[0] for path, _ in self._arrays)
        sizes = next(
            (tuple(x.shape[: self._rank]) for x in arrays if x is not None and x.ndim >= self._rank), None
        )
        if sizes is None or 0 in sizes:
            return None
        leading, ordered = self._layout.leading, self._layout.order is not Order.NONE
        time = leading.index("time") if "time" in leading else None
        if self._hidden_axis or (self._live and not ordered and self._rank == 1):
            time = 0 if self._rows_follow_on(record) else None
            ordered = ordered or "next_observation" in self._roles
        elif self._live and not self._rank:  # a list of steps may well be an episode
            ordered = ordered or "next_observation" in self._roles
        elif not (ordered or self._live) and sizes:
            time = 0
        cut = Cut(self._arrays, self._rank, time, (), ordered, self._whole)
        if others := [size for axis, size in enumerate(sizes) if axis != time]:
            wanted = min(max(_STEP_BYTES // cut.step_bytes, 2), _STREAMS)
            if time is not None and not self._live:
                wanted = max(wanted, MOST_ROWS // sizes[time])
            cut = cut._replace(kept=(min(others[0], -(-wanted // math.prod(others[1:]))), *others[1:]))
        if len(self._cuts) > 64:
            self._cuts = {}
        return self._cuts.setdefault(cut, cut)

    def _rows_follow_on(self, record: Any) -> bool:
        """Whether the rows of a batch are steps of one env, and not one step of many.

        On an accelerator they are taken for many envs, since to look would be to wait for the device.
        """
        if "next_observation" not in self._roles:
            return False
        given, promised = (
            next((_on_host(x) for _, x in containers.leaves(containers.get(record, self._roles[role]))), None)
            for role in ("observation", "next_observation")
        )
        if given is None or promised is None or given.shape != promised.shape or given.shape[:1] < (3,):
            return False
        given, promised = (x[:64].reshape(min(len(x), 64), -1) for x in (given, promised))
        follows, moves = (given[1:] == promised[:-1]).all(axis=1), (given[1:] != given[:-1]).any(axis=1)
        return bool(follows.mean() > 0.7 and (follows & moves).sum() >= 2)


def _numbers(value: Any) -> tuple[Any, devices.Reductions | None]:
    """The numbers of an array, or None. One on an accelerator stays there, and comes with what can reduce it."""
    array = describe(value)
    if array is not None and (on := devices.reductions(array)):
        return (None if array.dtype in dtypes.COMPLEX else value), on
    return _on_host(value), None


def _on_host(value: Any) -> NDArray[Any] | None:
    array = describe(value)
    if array is None or array.hidden or array.device != "cpu" or not holds_numbers(array):
        return None
    x = array.numpy()
    return x if x.dtype.kind in "biuf" else None


def _is_numeric(field: Field) -> bool:
    return field.kind == "array" and {"string", *dtypes.COMPLEX}.isdisjoint(field.dtype or ("string",))


def _has_hidden_axis(root: Field, roles: Roles) -> bool:
    """Whether the end flag, or else the reward, has as many rows as each array of the observation."""
    marker = next((roles[role] for role in ("done", "terminated", "reward") if role in roles), None)
    rows = (at(root, marker) or root).shape[:1] if marker else ()
    observation = at(root, roles["observation"]) if "observation" in roles else None
    if rows in ((), (1,)) or observation is None:
        return False
    return all(field.shape[:1] == rows for _, field in walk(observation) if field.kind == "array")
