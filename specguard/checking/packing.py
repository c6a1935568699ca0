"""The copy of an ordinary step that a quick test makes for the reviews: all of its values in one string of bytes."""

from __future__ import annotations

import itertools
import math
import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import describe
from specguard.checking.evidence.cuts import Cut, Entry, Run
from specguard.checking.fast import tuple_of
from specguard.checking.quick import QuickTest
from specguard.report import Path

#: For each kind of number: its code for `struct`, and the dtype that this stores.
_NUMBERS = {"b": ("?", "?"), "i": ("q", "i8"), "u": ("Q", "u8"), "f": ("d", "f8")}
_PYTHON_KINDS = {bool: "b", int: "i", float: "f"}


class RowFormat:
    """How to read such rows."""

    def __init__(self, fields: Sequence[tuple[np.dtype[Any], tuple[int, ...]] | None]) -> None:
        self._names = [field and str(at) for at, field in enumerate(fields)]
        self._row = np.dtype([(str(at), *field) for at, field in enumerate(fields) if field])

    def unpack(self, rows: Sequence[bytes]) -> Run:
        table = np.frombuffer(b"".join(rows), self._row)
        return Run(tuple(name and table[name] for name in self._names), len(rows))


class Packed(NamedTuple):
    #: The source of the row.
    row: str
    #: For records with a time axis, the source of the test that this one has a single step. Others are not packed.
    is_one_step: str | None
    form: RowFormat


def write(code: QuickTest, cut: Cut) -> Packed | None:
    """None if the record's values cannot be packed without a Python call."""
    parts: list[Any] = []
    for path, shape in cut.arrays:
        if code.nodes.get(path, ("", None))[1] is None:
            parts.append(None)
        elif not cut.time and shape is not None and (part := _write_one(code, cut, path, shape)):
            parts.append(part)
        else:
            return None
    if not any(parts):
        return None
    values, codes = ([part[at] for part in parts if part] for at in (0, 1))
    if all(own.endswith("s") for own in codes):
        row = f"b''.join({tuple_of(values)})"
    else:
        row = f"{code.constant(struct.Struct('=' + ''.join(codes)).pack)}({', '.join(values)})"
    is_one_step = None if cut.time is None else " and ".join(f"len({part[3]}) == 1" for part in parts if part)
    return Packed(row, is_one_step, RowFormat([part and part[2] for part in parts]))


def _write_one(code: QuickTest, cut: Cut, path: Path, shape: tuple[int, ...]) -> Any:
    """The source of one value, its code for `struct`, its dtype and shape, and its variable."""
    name, example = code.nodes[path]
    if isinstance(example, int | float | np.generic):
        kind = example.dtype.kind if isinstance(example, np.generic) else _PYTHON_KINDS.get(type(example))
        if cut.rank or kind not in _NUMBERS:
            return None
        return name, _NUMBERS[kind][0], (np.dtype(_NUMBERS[kind][1]), ())
    array = describe(example)
    if array is None or array.dtype == "bfloat16" or array.device != "cpu":
        return None
    if len(array.shape or ()) < cut.rank:  # one number for all envs
        return None
    if not isinstance(example, np.ndarray):
        name = code.views.get(path) or code.let(
            f"{name}{'' if code.layout.autograd else '.detach()'}.numpy()"
        )
    x, kept, first = array.numpy(), (*cut.kept, *shape), int(cut.time is not None)
    if cut.kept and (x.shape[first:] != kept or not code.has_fixed_shape(path)):
        name = code.let(f"{name}[{':, ' * first}:{cut.kept[0]}]")
        x = x[(slice(None),) * first + (slice(cut.kept[0]),)]
    if x.shape[first:] != kept or x.dtype.kind not in _NUMBERS:
        return None
    if not code.has_fixed_shape(path):
        code.require(f"{name}.shape[{first}:] == {code.constant(kept)}")
    size = math.prod(kept) * x.itemsize
    return code.known_bytes(name) or f"{name}.tobytes()", f"{size}s", (x.dtype, kept), name


def entries(cells: Sequence[tuple[Any, ...]]) -> list[Entry | Run | None]:
    """A tape's cells, oldest first, with each run of packed rows as one entry."""
    found: list[Entry | Run | None] = []
    for form, group in itertools.groupby(cells, operator.itemgetter(2)):
        values = [cell[0] for cell in group]
        found += values if form is None else [form.unpack(values)]
    return found
