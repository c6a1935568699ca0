"""The copy of an ordinary step that a quick test makes for the reviews: all of its values in one string of bytes."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import describe
from specguard.checking.evidence.cuts import Cut, Entry, Run
from specguard.checking.quick import QuickTest
from specguard.report import Path

#: For each kind of number: its code for `struct`, and the dtype that this stores.
_NUMBERS = {"b": ("?", "?"), "i": ("q", "i8"), "u": ("Q", "u8"), "f": ("d", "f8")}
_PYTHON_KINDS = {bool: "b", int: "i", float: "f"}


class Form:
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
    form: Form


def write(code: QuickTest, cut: Cut) -> Packed | None:
    """None if the record's values cannot be packed without a Python call."""
    parts: list[Any] = []
    for path, shape in cut.arrays:
        if code.nodes.get(path, ("", None))[1] is None:
            parts.append(None)
        elif cut.time is None and shape is not None and (part := _write_one(code, cut, path, shape)):
            parts.append(part)
        else:
            return None
    if not any(parts):
        return None
    values, codes = ([part[at] for part in parts if part] for at in (0, 1))
    pack = code.constant(struct.Struct("=" + "".join(codes)).pack)
    return Packed(f"{pack}({', '.join(values)})", Form([part and part[2] for part in parts]))


def _write_one(code: QuickTest, cut: Cut, path: Path, shape: tuple[int, ...]) -> Any:
    """The source of one value, its code for `struct`, and its dtype and shape."""
    name, example = code.nodes[path]
    if isinstance(example, int | float | np.generic):
        kind = example.dtype.kind if isinstance(example, np.generic) else _PYTHON_KINDS.get(type(example))
        if cut.rank or kind not in _NUMBERS:
            return None
        return name, _NUMBERS[kind][0], (np.dtype(_NUMBERS[kind][1]), ())
    array = describe(example)
    if array is None or array.dtype == "bfloat16" or array.device != "cpu":
        return None
    if not isinstance(example, np.ndarray):
        name = code.views.get(path) or code.let(
            f"{name}{'' if code.layout.autograd else '.detach()'}.numpy()"
        )
    x, kept = array.numpy(), (*cut.kept, *shape)
    if x.shape != kept or not code.has_fixed_shape(path):
        name, x = (code.let(f"{name}[:{cut.kept[0]}]"), x[: cut.kept[0]]) if cut.kept else (name, x)
        if not code.has_fixed_shape(path):
            code.require(f"{name}.shape == {code.constant(kept)}")
    if x.shape != kept or x.dtype.kind not in _NUMBERS:
        return None
    return code.known_bytes(name) or f"{name}.tobytes()", f"{x.nbytes}s", (x.dtype, kept)


def entries(cells: Sequence[tuple[Any, ...]]) -> list[Entry | Run | None]:
    """A tape's cells, oldest first, with each run of packed rows as one entry."""
    found: list[Entry | Run | None] = []
    for form, group in itertools.groupby(cells, operator.itemgetter(2)):
        values = [cell[0] for cell in group]
        found += values if form is None else [form.unpack(values)]
    return found
