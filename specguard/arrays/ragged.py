"""Arrays whose rows differ in size: nested tensors, the entries of a ragged lazy stack, and lists.

Each is read as its values joined into one ordinary array, beside the sizes of its rows. So the values are judged
as any others are, on their own device.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import dtypes
from specguard.arrays.base import Array, Backend, Shape
from specguard.arrays.numpy_backend import NUMPY, PYTHON, Bfloat16
from specguard.arrays.recognition import describe
from specguard.arrays.stacks import Unstacked

Index = tuple[int, ...]
Locator = Callable[[Index], Index]
#: What `Array.hidden` says to code that needs rows of one size.
UNEVEN = "rows that differ in size"
_MOST_AXES = 32
_PLAIN = frozenset({bool, int, float, str})


class Ragged:
    #: None for an axis whose size differs between rows.
    shape: Shape
    #: The values. They have as many axes: those up to the last uneven one are joined in it, and the others are 1.
    flat: Array
    #: One part of each dtype and device, for the checks that read no value.
    samples: Sequence[Array]
    #: The rows that hold nothing, as where a member of a lazy stack lacks the key.
    gaps: Sequence[Index] = ()

    def sizes(self, axis: int) -> Mapping[Index, int]:
        """The sizes of an uneven axis, by the position along the axes in front of it, or along the first few."""
        raise NotImplementedError

    def locate(self, index: Index) -> Index:
        """Where an element of `flat` lies in the rows."""
        return self.locator()(index)

    def locator(self) -> Locator:
        """`locate` for later. It keeps none of the values alive, and reads from a device only when it is called."""
        raise NotImplementedError

    def has_rows_of(self, other: Ragged) -> bool:
        """Whether it is known, without reading the sizes from a device, that the two have the same."""
        return other is self


class _Jagged(Ragged):
    """torch's jagged layout, with no gaps between its rows. It holds its values joined already."""

    def __init__(self, x: Any) -> None:
        self.shape = tuple(size if isinstance(size, int) else None for size in x.shape)
        self._offsets, self._axis = x.offsets(), self.shape.index(None)
        values = x.values()
        self._start = 0
        if self._offsets.is_cpu:  # the rows need not take up all the values
            self._start = self._ends[0]
            values = values.narrow(self._axis - 1, self._start, self._ends[-1] - self._start)
        self.flat = _described(values[None])
        self.samples = [self.flat]

    @functools.cached_property
    def _ends(self) -> list[int]:
        return list(self._offsets.tolist())

    def sizes(self, axis: int) -> Mapping[Index, int]:
        return {(row,): end - start for row, (start, end) in enumerate(itertools.pairwise(self._ends))}

    def locator(self) -> Locator:
        offsets, axis, start = self._offsets.clone(), self._axis, self._start

        def locate(index: Index) -> Index:
            place, ends = index[axis] + start, offsets.tolist()
            row = bisect.bisect_right(ends, place) - 1
            return (row, *index[1:axis], place - ends[row], *index[axis + 1 :])

        return locate

    def has_rows_of(self, other: Ragged) -> bool:
        return isinstance(other, _Jagged) and other._offsets is self._offsets


class _Rows(Ragged):
    """Lists within lists, down to arrays or Python's own numbers."""

    def __init__(self, value: Any, allowed: Sequence[str], pattern: Sequence[Any]) -> None:
        #: For each axis, its size by position. And the ordinary arrays or lists of numbers, with their positions.
        self._sizes: list[dict[Index, int]] = []
        self._parts: list[tuple[Index, Any, Index]] = []
        self.gaps = []
        self._visit(value, (), isinstance(value, Unstacked))
        ranks = {len(place) + len(shape) for place, _, shape in self._parts}
        if len(ranks) > 1 or (ranks and ranks != {len(self._sizes)}):
            raise ValueError("rows with different numbers of axes")
        known = [next(iter(sizes)) if len(sizes := set(own.values())) == 1 else None for own in self._sizes]
        if not ranks:  # empty lists say nothing of the axes inside them
            known += [dim if isinstance(dim, int) else None for dim in pattern[len(known) :]]
            self._sizes += [{} for _ in known[len(self._sizes) :]]
        self.shape = tuple(known)
        uneven = [axis for axis, size in enumerate(self.shape) if size is None]
        #: The axes up to this one are joined.
        self._last = max([*uneven, *(len(gap) - 1 for gap in self.gaps)], default=-1)
        self._tail = tuple(size or 0 for size in self.shape[self._last + 1 :])
        self._join(allowed)

    def _visit(self, value: Any, place: Index, has_gaps: bool) -> None:
        if len(place) >= _MOST_AXES:
            raise ValueError("too many axes")
        if value is None and has_gaps:
            self.gaps = [*self.gaps, place]
        elif (rows := rows_of(value)) is None:
            array = describe(value)
            if array is None or array.shape is None or None in array.shape:
                raise ValueError("something other than numbers")
            self._add(
                place, [value] if array.backend is PYTHON else array, tuple(n or 0 for n in array.shape)
            )
        elif rows and _PLAIN.issuperset(map(type, rows)):
            self._add(place, rows, (len(rows),))
        else:
            self._note(place, (len(rows),))
            for at, row in enumerate(rows):
                self._visit(row, (*place, at), has_gaps)

    def _add(self, place: Index, part: Any, shape: Index) -> None:
        self._note(place, shape)
        self._parts.append((place, part, shape))

    def _note(self, place: Index, shape: Index) -> None:
        self._sizes += [{} for _ in range(len(place) + len(shape) - len(self._sizes))]
        for axis, size in enumerate(shape, len(place)):
            self._sizes[axis][place] = size

    def _join(self, allowed: Sequence[str]) -> None:
        arrays = [part for _, part, _ in self._parts if isinstance(part, Array)]
        kinds = {(a.backend, a.dtype, a.device, a.holds_graph): a for a in arrays}
        lists = [part for _, part, _ in self._parts if not isinstance(part, Array)]
        probes = _probes(list(itertools.chain.from_iterable(lists)))
        self.samples = [*kinds.values(), *map(_described, probes)]
        if hidden := next((array for array in arrays if array.hidden), None):
            self.flat = hidden
            return
        if (
            arrays
            and not lists
            and len({(a.backend.name, a.device) for a in arrays}) == 1
            and arrays[0].backend.name == "torch"
        ):
            joined = sys.modules["torch"].cat([array.value.detach().reshape(-1) for array in arrays])
        else:
            fits = (name for name in allowed if all(dtypes.fitting(probe, [name]) for probe in probes))
            dtype = next(fits, None)
            parts = [
                part.numpy().reshape(-1) if isinstance(part, Array) else _numbers(part, dtype)
                for _, part, _ in self._parts
            ]
            joined = np.concatenate(parts) if parts else _numbers([], dtype)
            if not arrays and dtype == "bfloat16":
                joined = joined.view(Bfloat16)
        rows = math.prod(joined.shape) // max(math.prod(self._tail), 1)
        head = (*[1] * self._last, rows) if self._last >= 0 else ()
        self.flat = _described(joined.reshape(*head, *self._tail))

    def sizes(self, axis: int) -> Mapping[Index, int]:
        return self._sizes[axis]

    def locator(self) -> Locator:
        joined = tuple(size or 0 for size in self.flat.shape or ())
        parts = [(place, shape) for place, _, shape in self._parts]

        def locate(index: Index) -> Index:
            at = int(np.ravel_multi_index(index, joined))
            for place, shape in parts:
                if at < math.prod(shape):
                    return (*place, *map(int, np.unravel_index(at, shape)))
                at -= math.prod(shape)
            return index

        return locate


def rows_of(value: Any) -> Sequence[Any] | None:
    """The rows along the first axis of anything that is not an ordinary array."""
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, Unstacked):
        if not value.axis:
            return value.rows
        inner = [None if row is None else rows_of(row) or list(row) for row in value.rows]
        count = max(len(row or ()) for row in inner)
        return [Unstacked([row and row[at] for row in inner], value.axis - 1) for at in range(count)]
    if type(value) is np.ndarray and value.dtype == object and value.ndim:
        return list(value)
    return list(value.unbind()) if getattr(type(value), "is_nested", None) and value.is_nested else None


def _probes(items: list[Any]) -> list[Any]:
    """A few of Python's scalars, such that a dtype which holds them holds all the `items`."""
    kinds, probes = set(map(type, items)), list[Any]()
    for kind in sorted(kinds, key=lambda kind: kind.__name__):
        own: list[Any] = items if len(kinds) == 1 else [item for item in items if type(item) is kind]
        if kind is float and not math.isfinite(sum(own)):
            own = list(filter(math.isfinite, own)) or own[:1]
        probes += [min(own), max(own)] if kind in (int, float) else own[:1]
    return probes


def _numbers(items: Sequence[Any], dtype: str | None) -> NDArray[Any]:
    """Python's scalars have no width, and are judged in the dtype that holds them."""
    if dtype in dtypes.FLOAT_MAX:
        return dtypes.rounded(np.array(items, np.float64), str(dtype))
    return np.array(items, object if dtype == "string" else dtype)


def _described(value: Any) -> Array:
    array = describe(value)
    if array is None:
        raise ValueError("something other than numbers")
    return array


def is_list(value: Any) -> bool:
    """Whether it is a list or a tuple, or NumPy's array of objects that stands for a list of arrays."""
    if type(value) is np.ndarray:
        return value.dtype == object and value.size > 0 and isinstance(value.flat[0], list | np.ndarray)
    return type(value) in (list, tuple)


def read(value: Any, allowed: Sequence[str] = (), pattern: Sequence[Any] = ()) -> Ragged | None:
    """None if it holds other things than numbers or texts, or rows with different numbers of axes.

    Python's numbers are read in the first of the `allowed` dtypes that holds them all. The `pattern` gives the axes
    that an empty list does not show.
    """
    try:
        if hasattr(value, "offsets") and type(value).__name__ == "NestedTensor" and value.lengths() is None:
            return _Jagged(value)
        return _Rows(value, allowed, pattern)
    except (ValueError, TypeError, RuntimeError, OverflowError):
        return None


class RaggedBackend(Backend):
    name = "ragged"

    def describe(self, x: Any) -> Array:
        if (rows := read(x)) is None:
            raise ValueError("rows that make no array")
        first = rows.samples[0] if rows.samples else rows.flat
        graph = any(sample.holds_graph for sample in rows.samples)
        dtype = rows.flat.dtype if first.backend is PYTHON else first.dtype
        return Array(x, self, dtype, rows.shape, first.device, first.pinned, graph, UNEVEN)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        """The joined values."""
        rows = read(x)
        return NUMPY.to_numpy(()) if rows is None else rows.flat.numpy()


BACKEND = RaggedBackend()
