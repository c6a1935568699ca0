"""`infer`: a spec from data."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from specguard.arrays import PYTHON, Array, Shape, containers, describe, dtypes, ragged
from specguard.checking import Leading, parse_leading
from specguard.checking.steps import ALL
from specguard.report import Path, warn
from specguard.report.text import brackets, dotted, listing
from specguard.spec import Field, Spec
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS
from specguard.spec.members import shared_by_members
from specguard.spec.roles import by_name

#: A longer list is taken for data, not for a tuple of fields.
_LONGEST_TUPLE = 64
_PYTHON_DTYPES = {"bool": "bool", "int": "int", "float": "float", "complex": "complex128"}


class _Seen:
    """What has been seen at one path."""

    def __init__(self) -> None:
        self.count = 0
        self.kinds: set[Any] = set()
        self.inside: dict[Any, _Seen] = {}
        self.dtypes: dict[str, None] = {}
        self.shape: tuple[int | None, ...] = ()
        self.low, self.high = math.inf, -math.inf
        #: For values that came as lists: what they look like when they are read as arrays.
        self.listed: _Seen | None = None
        #: Whether the lists must be read so, since they cannot be tuples of fields.
        self.is_list = False
        #: Whether some members of a lazy stack lacked it.
        self.has_gaps = False


class Inference:
    """Builds a spec from one record after another."""

    def __init__(self, bounds: bool = False, roles: bool = False, values: bool = True) -> None:
        self._lists = False
        #: Whether the record is a batch with lists of rows, in which any other field may be a list too.
        self._is_unstacked = False
        self._bounds, self._roles, self._values = bounds, roles, values
        self._root = _Seen()
        self._ignore: frozenset[Path] = frozenset()
        #: The paths that held NaN or infinity.
        self.non_finite: list[Path] = []
        #: The paths whose byte order is not this machine's.
        self.foreign_order: list[Path] = []
        #: The paths of what no field can describe, once `spec` has run. Their groups get `extra: allow`.
        self.opaque: list[Path] = []

    def add(
        self, record: Any, leading: Any = (), ignore: frozenset[Path] = frozenset(), lists: bool = False
    ) -> None:
        """Take in a record, less the keys in `ignore`.

        With `lists`, a list of numbers that is long, or differs in length, is an array with an open axis.
        """
        self._ignore, self._lists, leading = ignore, lists, parse_leading(leading)
        self._is_unstacked = lists and bool(leading) and _has_lists_of_rows(record, leading)
        self._add(self._root, record, (), leading, ())

    def _add(self, seen: _Seen, value: Any, path: Path, leading: Leading, above: tuple[int, ...]) -> None:
        if value is None:
            return
        seen.count += 1
        array = describe(value)
        inside = None if array is not None or len(path) >= MAX_LEVELS else containers.children(value)
        if self._lists and path and self._add_list(seen, value, path, leading):
            return
        if array is not None and array.backend is ragged.BACKEND and (rows := ragged.read(value)):
            self._add_rows(seen, rows, rows.shape, path, leading)
        elif array is not None:
            self._add_array(seen, array, path, leading)
        elif inside is None or (0 in inside and len(inside) > _LONGEST_TUPLE) or id(value) in above:
            seen.kinds.add("opaque")
        else:
            seen.kinds.add(("tuple", len(inside)) if 0 in inside else "group")
            for key, child in inside.items():
                if (*path, key) not in self._ignore:
                    self._add(
                        seen.inside.setdefault(key, _Seen()),
                        child,
                        (*path, key),
                        leading,
                        (*above, id(value)),
                    )

    def _add_list(self, seen: _Seen, value: Any, path: Path, leading: Leading) -> bool:
        """Read a list as an array. False if it may also be a tuple of fields, and is to be read as that too."""
        rows = _as_rows(value, leading)
        if rows is None or not (len(rows.shape) > len(leading) or (self._is_unstacked and rows.samples)):
            return False
        seen.listed = seen.listed or _Seen()
        # A list stands for an array only where an axis is open.
        own = rows.shape[len(leading) :]
        shape = rows.shape if None in own or not own else (*rows.shape[: len(leading)], None, *own[1:])
        if rows.samples:
            self._add_rows(seen.listed, rows, shape, path, leading)
        seen.listed.count += 1
        seen.is_list |= bool(leading) or len(value) > _LONGEST_TUPLE or isinstance(value, np.ndarray)
        return seen.is_list

    def _add_rows(self, seen: _Seen, rows: ragged.Ragged, shape: Shape, path: Path, leading: Leading) -> None:
        seen.has_gaps |= bool(rows.gaps)
        for sample in rows.samples:
            self._add_array(
                seen, dataclasses.replace(sample, shape=shape, hidden=ragged.UNEVEN), path, leading
            )
        self._add_values(seen, rows.flat, rows.flat.dtype, path)

    def _add_array(self, seen: _Seen, array: Array, path: Path, leading: Leading) -> None:
        dtype = array.dtype.rpartition(" ")[2]
        if array.backend is PYTHON:
            dtype = _PYTHON_DTYPES.get(dtype, "string")
        elif dtype != array.dtype and path not in self.foreign_order:
            self.foreign_order.append(path)
        if dtype not in dtypes.NAMES or array.shape is None:
            seen.kinds.add("opaque")
            return
        if len(array.shape) < len(leading):
            raise ValueError(f"{dotted(path)} is {array}, which lacks the leading axes {brackets(leading)}")
        shape = array.shape[len(leading) :]
        if seen.dtypes and len(shape) == len(seen.shape):
            shape = tuple(size if size == old else None for size, old in zip(shape, seen.shape, strict=True))
        seen.kinds.add(("array", len(shape)))
        seen.shape, seen.dtypes[dtype] = shape, None
        self._add_values(seen, array, dtype, path)

    def _add_values(self, seen: _Seen, array: Array, dtype: str, path: Path) -> None:
        is_float = dtype == "float" or dtype in dtypes.FLOAT_MAX
        wanted = is_float or (self._bounds and "int" in dtype)
        if self._values and wanted and not array.hidden and 0 not in (array.shape or ()):
            values = array.numpy()
            if values.dtype == object:  # a Python int that no dtype holds
                return
            if is_float and not (np.isfinite(values.min()) and np.isfinite(values.max())):
                self.non_finite += [] if path in self.non_finite else [path]
                values = values[np.isfinite(values)]
            if self._bounds and values.size:
                seen.low, seen.high = min(seen.low, values.min().item()), max(seen.high, values.max().item())

    def spec(self) -> Spec:
        self.opaque = []
        root = self._field(self._root, (), optional=False)
        if root is None:
            raise ValueError("the data holds no arrays or numbers to infer a spec from")
        return Spec(root, roles=by_name(root) if self._roles else None)

    def _field(self, seen: _Seen, path: Path, optional: bool) -> Field | None:
        if seen.listed and seen.listed.count == seen.count and (seen.is_list or len(seen.kinds) > 1):
            return self._field(seen.listed, path, optional)
        if seen.is_list:
            return None
        optional |= seen.has_gaps
        if len(seen.kinds) != 1 or "opaque" in seen.kinds:
            return None
        if seen.dtypes:
            names = tuple(seen.dtypes)
            bounded = seen.low <= seen.high and not {"bool", "string", *dtypes.COMPLEX} & set(names)
            bounds = _round_bounds(seen.low, seen.high, names) if bounded else {}
            return Field(names, seen.shape, optional=optional, **bounds)
        fields = {
            key: self._field(child, (*path, key), child.count < seen.count)
            for key, child in seen.inside.items()
        }
        unknown = [(*path, key) for key, field in fields.items() if field is None]
        if "group" not in seen.kinds:
            return None if unknown else Field(items=list(fields.values()), optional=optional)
        self.opaque += unknown
        known = {key: field for key, field in fields.items() if field is not None}
        come_and_go = not unknown and any(field.optional for field in known.values())
        team = {key: field for key, field in known.items() if (key,) == ALL}
        if come_and_go and (each := shared_by_members({k: known[k] for k in known if k not in team})):
            return Field(fields=team, each=each, optional=optional)
        return Field(fields=known, extra="allow" if unknown else "forbid", optional=optional)


def _as_rows(value: Any, leading: Leading) -> ragged.Ragged | None:
    """A list as an array with the leading axes, unless it is likelier to be a tuple of fields."""
    rows = ragged.read(value) if ragged.is_list(value) else None
    if rows is None or len(rows.shape) < len(leading):
        return None
    # Its items have leading axes of their own if it is a tuple of fields, such as an LSTM's two states.
    parts = [describe(item) for item in value]
    holds_arrays = any(part is not None and part.shape for part in parts)
    if holds_arrays and type(value) in (list, tuple) and len(value) <= _LONGEST_TUPLE:
        differ = len({part and (part.shape or ())[: len(leading)] for part in parts}) > 1
        if not differ or len(rows.samples) > 1:
            return None
    return rows


def _has_lists_of_rows(record: Any, leading: Leading) -> bool:
    groups, met = [record], {id(record)}
    for group in groups:
        for value in (containers.keyed(group) or {}).values():
            if (rows := _as_rows(value, leading)) and rows.samples and len(rows.shape) > len(leading):
                return True
            if id(value) not in met and len(groups) < MAX_FIELDS:
                groups.append(value)
                met.add(id(value))
    return False


def _round_bounds(low: float, high: float, names: tuple[str, ...]) -> dict[str, Any]:
    """Round numbers around what was seen: the next record may lie a little outside the range so far."""
    members = dtypes.members(names)
    if all(name in dtypes.INT_RANGE for name in members):
        bounds = {
            "min": 0 if low >= 0 else -_round_up(-low),
            "max": high if 0 <= high < 32 else _round_up(high),
        }
    else:
        bounds = {"min": 0 if low >= 0 else -_round_up(-low), "max": _round_up(high)}
    return {
        key: bound for key, bound in bounds.items() if all(dtypes.in_range(name, bound) for name in members)
    }


def _round_up(number: float) -> int:
    """The first of 1, 2, 5, 10, 20 ... that is not below `number`."""
    scale = 10 ** max(len(str(int(number))) - 1, 0) if number > 0 else 1
    return next(step * scale for step in (1, 2, 5, 10) if step * scale >= number)


def infer(data: Any, leading: Any = (), *, bounds: bool = False, roles: bool = False) -> Spec:
    """Write a spec that describes the structure, dtypes and shapes of some data.

    NaN and infinity in the data give a `SpecWarning`, and the spec still forbids them. A group that holds
    an object which no field can describe gets `extra="allow"`.

    Args:
        data: One step, or a batch of steps.
        leading: The axes in front of each field's own shape, as in `check`. They are left out of the spec.
        bounds: Whether to add `min` and `max`, as round numbers around the values that were seen.
        roles: Whether to give roles to fields with the usual names, such as `obs` and `reward`.

    Returns:
        A `Spec`.

    Raises:
        ValueError: `data` is no array, number, group or tuple, or a field lacks the leading axes.

    Example:
        >>> batch = {"obs": np.zeros((32, 4), np.float32), "action": np.zeros(32, np.int64)}
        >>> print(specguard.dumps(specguard.infer(batch, leading=("batch",))))
        version: 1
        fields:
          obs: float32[4]
          action: int64
    """
    inference = Inference(bounds, roles)
    inference.add(data, leading, lists=True)
    spec = inference.spec()
    for paths, what in (
        (inference.non_finite, "NaN or infinity"),
        (inference.foreign_order, "foreign byte order"),
    ):
        if paths:
            warn(f"{listing(map(dotted, paths))}: holds {what}, which the inferred spec forbids")
    return spec
