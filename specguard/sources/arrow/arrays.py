"""Arrow's columns as NumPy arrays. Those have no nulls and no ragged lists, so such rows are reported apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path, Violation
from specguard.report.text import dotted, plural, quote
from specguard.sources import nesting
from specguard.sources.arrow.files import MOST_VALUES_IN_A_ROW
from specguard.sources.base import SourceError
from specguard.sources.columns import Column
from specguard.spec import Field, Spec
from specguard.spec.editing import at

#: With no size declared, lists are meant to have one length if this share of them do.
_USUAL_SHARE = 0.9
_MOST_PADDED_VALUES = 4 * MOST_VALUES_IN_A_ROW


class BadRows(NamedTuple):
    """Rows with a null, or with a list of the wrong length. In the array, a neighbour's value stands in."""

    violation: Violation
    rows: NDArray[np.intp]


class _Unreadable(Exception):
    """No array can stand for the column. The argument says why."""


def members(table: Any) -> dict[Path, Any]:
    """Each column, and each member of a struct, as one Arrow array."""

    def inside(path: Path, array: Any) -> Iterator[tuple[Path, Any]]:
        if not isinstance(array, pa.StructArray):
            yield path, array
            return
        for field, member in zip(array.type, array.flatten(), strict=True):
            yield from inside((*path, field.name), member)

    import pyarrow as pa

    whole = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    return dict(
        pair for name, array in zip(table.column_names, whole, strict=True) for pair in inside((name,), array)
    )


class Converter:
    """Turns Arrow arrays into columns. The spec says which lengths are right, and where a null is allowed."""

    def __init__(self, spec: Spec | None, skipped: dict[str, str], flat: bool = True) -> None:
        self._root = None if spec is None else spec._sized
        self._skipped, self._flat = skipped, flat
        #: Undeclared columns that some batch could not read. Later ones must not bring them back.
        self._left_out: set[Path] = set()
        self._known: dict[tuple[Path, ...], dict[Path, tuple[Path, Field | None]]] = {}

    def declared(self, names: Sequence[Path]) -> dict[Path, tuple[Path, Field | None]]:
        """For each stored name, its path in the spec and the field there."""
        if (key := tuple(names)) not in self._known:
            paths = nesting.spec_paths(names, self._root, self._flat)
            self._known[key] = {
                name: (path, self._root and at(self._root, path)) for name, path in paths.items()
            }
        return self._known[key]

    def convert(self, arrays: dict[Path, Any]) -> tuple[dict[Path, Column], list[BadRows]]:
        columns, bad = dict[Path, Column](), list[BadRows]()
        for name, (path, field) in self.declared(list(arrays)).items():
            if name in self._left_out:
                continue
            own = list[BadRows]()
            try:
                values = _as_numpy(arrays[name], path, field, own)
            except _Unreadable as reason:
                self._skipped[dotted(path)] = str(reason)
                self._left_out.update([name] if field is None else [])
                continue
            # Objects are text, which is not to be taken for cells of any kind.
            columns[name] = Column.of(values, np.dtype("U1") if values.dtype.hasobject else None)
            for found in own:
                if found.violation.code == "missing_field" and self._may_be_absent(path):
                    self._skipped[f"nulls in {dotted(path)}"] = "the spec does not require the field"
                elif field is not None or self._root is None:
                    bad.append(found)
        return columns, bad

    def _may_be_absent(self, path: Path) -> bool:
        root = self._root
        fields = (at(root, path[: n + 1]) for n in range(len(path))) if root else ()
        return any(field is None or field.optional for field in fields)


def _as_numpy(array: Any, path: Path, field: Field | None, bad: list[BadRows]) -> NDArray[Any]:
    import pyarrow as pa

    shape, tensor = [len(array)], None
    declared = field.shape if field is not None and field.kind == "array" else ()
    while True:
        if isinstance(array, pa.ExtensionArray):
            if isinstance(array, pa.FixedShapeTensorArray):
                tensor = array.type
            array = array.storage
        if isinstance(array, pa.DictionaryArray):
            array = array.dictionary_decode()
        if array.null_count:
            null = array.is_null().to_numpy(zero_copy_only=False)
            if null.all():
                raise _Unreadable("it holds only nulls, in some or all of the rows")
            fault = Violation("missing_field", path, "a value", "null", problem="no value in some rows")
            array = _replace(array, null, shape[0], fault, bad)
        if isinstance(array, pa.FixedSizeListArray):
            size = array.type.list_size
            array = array.values.slice(array.offset * size, len(array) * size)  # `flatten` is far slower
        elif isinstance(array, pa.ListArray | pa.LargeListArray) and not isinstance(array, pa.MapArray):
            axis = declared[len(shape) - 1 : len(shape)]
            size, array = _items(array, axis, shape[0], path, bad)
        else:
            break
        shape.append(size)
    values = _flat_values(array).reshape(shape)
    if tensor is None:
        return values
    order = np.array(tensor.permutation or range(len(tensor.shape)), int) + len(shape) - 1
    return values.reshape(*shape[:-1], *tensor.shape).transpose(*range(len(shape) - 1), *order)


def _flat_values(array: Any) -> NDArray[Any]:
    import pyarrow as pa

    if isinstance(array, pa.Time32Array | pa.Date32Array):
        array = array.view(pa.int32())
    elif isinstance(array, pa.TimestampArray | pa.DurationArray | pa.Time64Array | pa.Date64Array):
        array = array.view(pa.int64())
    is_number = isinstance(array, pa.lib.IntegerArray | pa.lib.FloatingPointArray | pa.BooleanArray)
    if not is_number and str(array.type) not in ("string", "large_string", "string_view"):
        raise _Unreadable(f"specguard does not read Arrow's type {quote(array.type)}")
    return array.to_numpy(zero_copy_only=False)


def _items(lists: Any, axis: tuple[Any, ...], rows: int, path: Path, bad: list[BadRows]) -> tuple[int, Any]:
    """One length for all the lists, and their items. `axis` holds the size that the spec gives, if it has one."""
    lengths = np.diff(lists.offsets.to_numpy())
    if not len(lengths) or lengths.min() == lengths.max():
        return int(lengths.max(initial=0)), lists.flatten()
    if axis and not isinstance(axis[0], int):
        return _padded(lists.flatten(), lengths)
    sizes, counts = np.unique(lengths, return_counts=True)
    if not axis and counts.max() < _USUAL_SHARE * len(lengths):
        raise _Unreadable("its lists differ in length")
    size = axis[0] if axis and axis[0] in sizes else int(sizes[counts.argmax()])
    odd = lengths != size
    expected, actual = plural(axis[0] if axis else size, "value"), plural(int(lengths[odd][0]), "value")
    fault = Violation("shape", path, expected, actual, problem="the wrong length in some rows")
    return size, _replace(lists, odd, rows, fault, bad).flatten()


def _padded(items: Any, lengths: NDArray[Any]) -> tuple[int, Any]:
    """Where the spec allows any length, each list repeats its last item until it is as long as the longest."""
    size = int(lengths.max())
    if size * len(lengths) > _MOST_PADDED_VALUES:
        raise SourceError(f"its lists differ too much in length: the longest has {size:,} items")
    picks = (np.cumsum(lengths) - lengths)[:, None] + np.minimum(np.arange(size), lengths[:, None] - 1)
    if not lengths.all():  # an empty list borrows the median, which is the least likely to be a fault
        import pyarrow.compute as pc

        picks[lengths == 0] = 0 if items.type.num_fields else pc.sort_indices(items)[len(items) // 2].as_py()
    return size, items.take(picks.ravel())


def _replace(array: Any, odd: NDArray[np.bool_], rows: int, fault: Violation, bad: list[BadRows]) -> Any:
    """Note the rows that hold `odd` entries, and put the last sound entry in the place of each."""
    bad.append(BadRows(fault, np.flatnonzero(odd.reshape(rows, -1).any(axis=1))))
    return array.take(np.maximum.accumulate(np.where(odd, odd.argmin(), np.arange(len(odd)))))
