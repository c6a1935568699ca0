"""What the preallocated arrays of a user's own class do with the values that they are given.

A field's array is known from the method's source, or found by comparing a few rows before and after a write. Only
a value that is seen to arrive as a plain assignment would leave it is ever judged, so a buffer that scales, clips
or encodes its input is not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import Array, containers, describe, devices, dtypes
from specguard.expecting.differences import OF_FORM, Level, levels_without_faults
from specguard.libraries.custom import harms
from specguard.libraries.custom.columns import (
    NUMBERS,
    as_stored,
    columns,
    is_named_alike,
    is_preallocated,
    read_counters,
    read_rows,
)
from specguard.libraries.custom.reading import Assignment
from specguard.report import OK, Path, Report, Violation

#: Inserts whose writes are watched even though their form is the same.
_FIRST_INSERTS = 5
_KEPT = "The buffer's array holds the new form exactly."
_ROUNDED = (
    "The buffer's array rounds the new form.\nFix: convert the value where it is made, or widen the array."
)


@dataclass
class _Home:
    """The array that a field goes to."""

    column: Path
    whole_rows: bool = True
    #: Whether the method surely assigns the value as it is. Until then, a loss has to be seen to be believed.
    sure: bool = False


def _numbers(record: Any, path: Path = ()) -> Iterator[tuple[Path, NDArray[Any]]]:
    """The record's fields as host arrays. A list of numbers counts as one.

    An array on an accelerator stays there, and zeros of its dtype and shape stand in for it.
    """
    array = describe(record)
    if array is not None:
        if devices.reductions(array):
            if array.dtype in NUMBERS:
                yield path, np.broadcast_to(np.zeros((), dtypes.on_host(array.dtype)), array.value.shape)
        elif not array.hidden and (values := array.numpy()).dtype.kind in "biuf":
            yield path, values
    elif type(record) in (list, tuple) and record and all(type(x) in (bool, int, float) for x in record):
        yield from _numbers(np.array(record), path)
    elif len(path) < 3:
        for key, inner in (containers.keyed(record) or {}).items():
            yield from _numbers(inner, (*path, key))


class Storage:
    """The homes of the fields of one insert method."""

    def __init__(
        self,
        assigned: dict[str, Assignment],
        learns: bool,
        batched: bool,
        alone: bool,
        on_device: Callable[[devices.Later[Report]], Report],
    ) -> None:
        """`learns` says that there is no written spec, `batched` that a call brings several rows, and `alone` that
        the buffer has no other insert method. `on_device` is the guard's `check_on_device`."""
        self._on_device = on_device
        self._alone, self._by_name = alone, False
        self._learns, self._batched, self._inserts = learns, batched, 0
        self._assigned = assigned
        self._homes: dict[Path, _Home] = {}
        self._columns: dict[Path, Array] = {}
        #: The fields whose dtype their home cannot hold in full, with the home's dtype.
        self.at_risk: dict[Path, str] = {}
        self._losses = harms.Losses()
        #: How many inserts to watch because a field on an accelerator, whose home is unsure, may have lost a value.
        self._suspicions = 0
        #: The form of each field in the last insert.
        self._forms: dict[Path, tuple[Any, ...]] = {}

    def look(self, buffer: Any, by_name: bool) -> None:
        """Find the buffer's arrays as they are now. `by_name` says that the record's keys are parameters."""
        self._columns, self._by_name = columns(buffer), by_name
        for name, (attribute, whole_rows) in self._assigned.items() if by_name else ():
            if (attribute,) in self._columns:
                self._homes[name,] = _Home((attribute,), whole_rows and not self._batched, sure=True)

    @property
    def is_settled(self) -> bool:
        """Whether inserts in a known form need no more watching."""
        return self._inserts >= (_FIRST_INSERTS if self._columns else 2)

    def may_lose(self, record: Any, on_device: bool = True) -> bool:
        """`on_device` is the answer for a field on an accelerator, which is not read."""
        for path, dtype in self.at_risk.items():
            value = containers.get(record, path)
            if type(value) is float and dtype == "float32" and -1e38 < value < 1e38:
                continue  # the commonest case by far
            if devices.reductions(describe(value)):
                if on_device:
                    return True
            elif any(self._losses.mask(path, values, dtype).any() for _, values in _numbers(value)):
                return True
        return False

    def review(self, report: Report, record: Any) -> Report:
        """The engine's report, corrected by what the storage will do. It runs before the write."""
        levels = levels_without_faults(report)
        left, given = list(report.violations), dict(_numbers(record)) if self._columns else {}
        for path, values in given.items():
            found = [f for f in left if f.code in OF_FORM and f.path[: len(path)] == path]
            value = containers.get(record, path)
            array = describe(value)
            on = devices.reductions(array)
            if array is not None and on and found and self._learns:  # a change of form is worth one copy
                values, on = array.numpy(), None
            if (verdict := self._weigh(path, values, found, value)) is not None:
                left = [fault for fault in left if fault not in found]
                levels[verdict[0]] += verdict[1]
            if array is not None and on and values.size and not found:
                levels["fault"] += self._loss_on_device(path, array, on).violations
        if self._learns:  # an assignment moves the value to the array's device
            moved = [f for f in left if f.code == "device" and self._has_array(f.path)]
            left = [fault for fault in left if fault not in moved]
            levels["note"] += moved
        if self._learns and self._by_name and not self._alone:  # each method has parameters of its own
            others = [f for f in left if f.code in ("missing_field", "unexpected_field") and len(f.path) == 1]
            left = [fault for fault in left if fault not in others]
            levels["note"] += others
        # An array takes None for NaN, and nothing else that is no number.
        no_numbers = {(name,) for name in self._assigned if (name,) in self._homes} - given.keys()
        left = [
            replace(f, _is_certain=True) if f.code == "structure" and f.path in no_numbers else f
            for f in left
        ]
        faults, warnings, notes = (*left, *levels["fault"]), tuple(levels["warning"]), tuple(levels["note"])
        if not (faults or warnings or notes):
            return report
        return replace(report, violations=faults, warnings=warnings, notes=notes)

    def _has_array(self, path: Path) -> bool:
        return path in self._homes or any(is_named_alike(path, place) for place in self._columns)

    def _loss_on_device(self, path: Path, array: Array, on: devices.Reductions) -> Report:
        """If any value is lost, then so is the least, the greatest, or the first that is not whole."""
        home, shape = self._homes.get(path), array.value.shape
        if home is None or path not in self.at_risk or home.column not in self._columns:
            return OK
        column, flat = self._columns[home.column], on.plain(array.value).reshape(-1)
        parts = [*on.extreme(flat, False), *on.extreme(flat, True)]
        if array.dtype in dtypes.FLOAT_MAX:
            at = on.extreme(on.cast(flat != flat.round(), "uint8"), True)[1]
            parts += [on.element(flat, at), at]

        def judge(*fetched: NDArray[Any]) -> Report:
            values = on.restored(np.array(fetched[::2]), array.dtype).reshape(-1, *[1] * (len(shape) > 1))
            if (
                fault := self._losses.fault(path, values, home.column, column)
            ) is None or fault.index is None:
                return OK
            if not home.sure:
                self._suspicions += 1
                return OK
            index = np.unravel_index(fetched[1::2][fault.index[0]], shape) if shape else ()
            return Report((replace(fault, index=tuple(map(int, index))),))

        return self._on_device(devices.Later(on, parts, judge))

    def _weigh(
        self, path: Path, values: NDArray[Any], found: list[Violation], value: Any
    ) -> tuple[Level, list[Violation]] | None:
        """What takes the place of the engine's findings on one field. None leaves them as they are."""
        home, only_dtype = self._homes.get(path), all(fault.code == "dtype" for fault in found)
        column = self._columns.get(home.column) if home else None
        if found and not self._learns:
            return None
        if column is None and found and only_dtype and self._namesake_holds(path, values):
            return "note", [replace(fault, hint=_KEPT) for fault in found]
        if home is None or column is None:
            # The method changes the value before it stores it, and its arrays may well convert it.
            return (
                ("warning", found) if only_dtype and values.ndim and is_preallocated(self._columns) else None
            )
        if found and home.whole_rows and as_stored(values, column) is None:  # the buffer will refuse it too
            return "fault", [
                replace(fault, _is_certain=values.ndim == len(column.shape or ()) - 1) for fault in found
            ]
        harm = self._harm(path, values, home, column)
        if harm is not None and (home.sure or (found and harm.code == "shape")):
            return "fault", [harm]
        if not (home.whole_rows or only_dtype):
            return None
        rounds = column.dtype in dtypes.FLOAT_MAX and (dtypes.rounded(values, column.dtype) != values).any()
        # Python's numbers have no width of their own to lose.
        if rounds and type(value) not in (float, list, tuple):
            return "warning", [replace(fault, hint=_ROUNDED) for fault in found]
        return "note", [replace(fault, hint=_KEPT) for fault in found]

    def _namesake_holds(self, path: Path, values: NDArray[Any]) -> bool:
        """Whether the array that is named after an integer field holds any value of its dtype."""
        names = (column.dtype for place, column in self._columns.items() if is_named_alike(path, place))
        return values.dtype.kind == "i" and any(
            name in dtypes.INT_RANGE and np.can_cast(values.dtype, name) for name in names
        )

    def _harm(self, path: Path, values: NDArray[Any], home: _Home, column: Array) -> Violation | None:
        row = (column.shape or ())[1:]
        if not np.can_cast(values.dtype, dtypes.on_host(column.dtype)):
            self.at_risk[path] = column.dtype
        if (loss := self._losses.fault(path, values, home.column, column)) is not None:
            return loss
        # One number that has always filled the row, such as a flag for all envs, is most likely meant to.
        fills = not values.ndim and not self._forms.get(path, ((),))[0]
        spread = values.size < math.prod(size or 0 for size in row) and as_stored(values, column) is not None
        if home.whole_rows and spread and not fills:
            return harms.broadcast(path, values, home.column, row)
        return None

    def watch(self, buffer: Any, record: Any, write: Callable[[], Any]) -> tuple[Any, Report]:
        """The result of `write()`, and the harm that it was seen to do."""
        given = dict(_numbers(record)) if self._columns or self._inserts < _FIRST_INSERTS else {}
        forms = {path: (values.shape, values.dtype) for path, values in given.items()}
        is_new = (
            self._inserts < _FIRST_INSERTS or forms != self._forms or self.may_lose(record, on_device=False)
        )
        is_new, self._suspicions = is_new or self._suspicions > 0, max(self._suspicions - 1, 0)
        sure = {path for path, home in self._homes.items() if home.sure}
        unsure = {
            path: values
            for path, x in given.items()
            if is_new and path not in sure and not self._batched
            if (values := self._to_follow(containers.get(record, path), x)) is not None
        }
        nones = [key for key, x in (containers.keyed(record) or {}).items() if x is None and self._columns]
        watched = (
            bool(unsure) or (is_new and bool(nones) and not self._batched)
        ) and not devices.is_capturing()
        counters = read_counters(buffer) if watched else {}
        # The next row is the first, or lies at one of the buffer's counters.
        rows = [0, *(count + step for count in counters.values() for step in (0, 1))] if watched else []
        before, result, faults = read_rows(self._columns, rows), write(), []
        of_none = OK
        if watched:
            self._columns = columns(buffer)  # some buffers allocate at their first insert
            after, moved = read_rows(self._columns, rows), read_counters(buffer)
            written = {at for at, row in after.items() if _is_written(before.get(at), row)}
            # A lost value may leave its row as it was, and then only the counter shows which row that is.
            used = {row for _, row in written} or {
                n for name, n in counters.items() if moved.get(name) == n + 1
            }
            stored = {at: row for at, row in after.items() if at[1] in used}
            faults = [
                self._follow(path, x, list(given), written, stored) for path, x in unsure.items() if stored
            ]
            of_none = self._none_as_nan(nones, [at[0] for at in written if _is_all_nan(after[at])])
        self._forms, self._inserts = forms, self._inserts + 1
        return result, Report(tuple(filter(None, faults))) if any(faults) else of_none

    def _to_follow(self, value: Any, values: NDArray[Any]) -> NDArray[Any] | None:
        """A copy of a field. On an accelerator, only of one that may come to harm: no array has rows just like it."""
        array = describe(value)
        if array is None or not devices.reductions(array):
            return values.copy()
        rows = ((column.dtype, math.prod(column.value.shape[1:])) for column in self._columns.values())
        is_safe = not is_preallocated(self._columns) or (array.dtype, values.size) in rows
        return None if is_safe else np.array(array.numpy())

    def _none_as_nan(self, nones: list[str], places: list[Path]) -> Report:
        """What to say where fields were None, and the write has filled a row of each of the `places` with NaN."""
        if not (nones and places):
            return OK
        place = min(places, key=str)
        name = max(nones, key=lambda name: (is_named_alike((name,), place), (name,) in self._forms))
        found = harms.none_as_nan(name, place)
        # A field that has never held a number may well never be read.
        if (name,) not in self._forms:
            return Report(warnings=(found,))
        return Report((replace(found, _is_certain=True),))

    def _follow(
        self,
        path: Path,
        values: NDArray[Any],
        fields: list[Path],
        written: set[tuple[Path, int]],
        after: dict[tuple[Path, int], NDArray[Any]],
    ) -> Violation | None:
        """Find where one field went. `after` holds the step's row of each column, and `written` those that changed."""
        home, matches = self._homes.get(path), []
        for (place, row), stored in after.items():
            expected = as_stored(values, self._columns[place])
            if expected is not None and np.array_equal(expected, stored):
                # Zeros and ones are everywhere, so they need a name or a position to back them.
                telling = (place, row) in written and not np.isin(expected, (0, 1, -1)).all()
                named = (
                    is_named_alike(path, place)
                    or is_named_alike(path, place[:1])
                    or (len(place) > 1 and place[-1] == fields.index(path))
                )
                if telling or named:
                    matches.append((named, telling, home is not None and home.column == place, place))
        if not matches or (len(matches) > 1 and not max(matches, key=lambda match: match[:3])[0]):
            self._homes.pop(path, None)
            self.at_risk.pop(path, None)
            return None
        named, telling, again, place = max(matches, key=lambda match: match[:3])
        home = self._homes[path] = _Home(place, sure=telling and again)
        harm = self._harm(path, values, home, self._columns[place])
        # A copy that is cut down on purpose, as an index or a count is, has a name of its own.
        if harm is not None and (named or values.size > 1):
            home.sure = True
            return harm
        if harm is not None:
            del self._homes[path], self.at_risk[path]
        return None


def _is_written(before: NDArray[Any] | None, row: NDArray[Any]) -> bool:
    """`before` is None for an array that the write has allocated, with zeros or NaN in its unused rows."""
    if before is None:
        return bool(((row != 0) & ~np.isnan(row)).any())
    return not np.array_equal(before, row, equal_nan=True)


def _is_all_nan(row: NDArray[Any]) -> bool:
    return row.size > 0 and bool(np.isnan(row).all())
