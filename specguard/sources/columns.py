"""A stored array that is read a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays.numpy_backend import Bfloat16
from specguard.report import Path
from specguard.report.text import brackets, quote
from specguard.sources.base import SourceError

#: Slices of the first axes. All but the last have length 1, so the rows lie side by side in C order.
Key = tuple[slice, ...]
#: NumPy has no bfloat16. Its bits travel under this dtype until a chunk is handed over.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])
_TORCH_DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


@dataclass(slots=True, eq=False)
class Column:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Key], NDArray[Any]]
    #: Whether it is a Python list, so that each cell is a value of its own, with its own dtype and shape.
    cells: bool = False
    #: How many rows are stored as one block, which costs as much to read in part as whole.
    grain: int = 1
    #: All of it, where that is in memory. A copy with another `read` does not inherit this.
    held: NDArray[Any] | None = field(default=None, init=False)

    @classmethod
    def of(cls, array: NDArray[Any], dtype: np.dtype[Any] | None = None) -> Column:
        """A column of text has the `dtype` of text, though it is read as objects."""
        dtype = array.dtype if dtype is None else dtype
        column = cls(array.shape, dtype, lambda key: array[(*key, ...)])  # type: ignore[arg-type]
        column.held = array
        return column

    @classmethod
    def of_cells(cls, items: Sequence[Any], convert: Callable[[Any], Any] = lambda item: item) -> Column:
        """A list. Its items go through `convert` as they are read."""

        def read(key: Key) -> NDArray[Any]:
            part = items[key[0]] if key else items
            return np.fromiter(map(convert, part), object, len(part))

        return cls((len(items),), np.dtype(object), read, cells=True)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, key: Key) -> Any:
        return presented(self.read(key[: len(self.shape)]))

    def outline(self) -> Any:
        """An array of this shape and dtype that takes no memory."""
        cell = np.zeros((), self.dtype)
        if self.dtype == object and 0 not in self.shape:  # text passes as text
            cell[()] = self.read((slice(0, 1),)[: len(self.shape)]).flat[0]
        return np.broadcast_to(presented(cell), self.shape, subok=True)

    def stacked(self) -> Column:
        """A list as one array, if its cells are numbers or arrays that are all alike."""
        cells = list(self.read((slice(None),))) if self.cells else []
        if not all(isinstance(cell, np.ndarray | np.generic | bool | int | float) for cell in cells):
            return self
        forms = {(type(cell), getattr(cell, "dtype", None), np.shape(cell)) for cell in cells}
        return Column.of(np.array(cells)) if len(forms) == 1 else self

    def reshaped(self, rank: int, own: tuple[int, ...]) -> Column:
        """The same rows, each with the shape `own` after `rank` leading axes."""

        def read(key: Key) -> NDArray[Any]:
            rows = self.read(key)
            return rows.reshape(rows.shape[:rank] + own)

        return Column(self.shape[:rank] + own, self.dtype, read, grain=self.grain)

    def members(self) -> dict[Path, Column]:
        """The columns inside a structured array or a saved dict, by path. Any other is itself, at ()."""
        inner: dict[str, Column] = {}
        for key in self.dtype.names or ():
            part = self.dtype[key]
            inner[key] = Column(
                self.shape + part.shape,
                part.base,
                lambda rows, key=key: self.read(rows[: len(self.shape)])[key],  # type: ignore[misc]
                grain=self.grain,
            )
        if self.dtype == object and not self.shape and isinstance(saved := self.read(())[()], dict):
            inner = {key: _saved(value) for key, value in saved.items()}
        nested = {(key, *path): c for key, column in inner.items() for path, c in column.members().items()}
        return nested or {(): self}

    def between(self, start: int, stop: int) -> Column:
        """Rows `start` to `stop`, counted from 0 again."""

        def read(key: Key) -> NDArray[Any]:
            first, last, _ = key[0].indices(stop - start)
            return self.read((slice(start + first, start + last), *key[1:]))

        return Column((stop - start, *self.shape[1:]), self.dtype, read)


def _saved(value: Any) -> Column:
    """One entry of a dict that NumPy pickled. A list has become a tuple by now."""
    if isinstance(value, np.ndarray | np.generic | bool | int | float):
        return Column.of(np.asarray(value))
    if isinstance(value, tuple):
        return Column.of_cells(value)
    return Column.of(np.array(value if isinstance(value, dict | str) else None, object))


def presented(array: NDArray[Any]) -> Any:
    """`array` as the engine takes it."""
    if array.dtype != BFLOAT16:
        return array
    bits = np.asarray(array.view("<u2").astype(np.uint32) << np.uint32(16))  # the top half of a float32
    return bits.view(np.float32).view(Bfloat16)


def torch_dtype(name: Any) -> np.dtype[Any]:
    plain = str(name).removeprefix("torch.")
    if plain not in (*_TORCH_DTYPES, "bfloat16"):
        raise SourceError(f"it holds a tensor of dtype {quote(name)}, which specguard does not read")
    return BFLOAT16 if plain == "bfloat16" else np.dtype(plain)


def checked_size(name: str, shape: Any, dtype: np.dtype[Any], held: int) -> int:
    """The bytes of an array that a header describes, which must be no more than are there."""
    if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise SourceError(f"the header of {quote(name)} is damaged: it gives no valid shape")
    size = math.prod(shape) * dtype.itemsize
    if size > held:
        raise SourceError(
            f"{quote(name)} is cut short: its header claims {brackets(shape)}, "
            f"which is {size:,} bytes, and only {max(held, 0):,} are there"
        )
    return size


def viewed(name: str, data: Any, shape: Any, dtype: np.dtype[Any], fortran: bool = False) -> NDArray[Any]:
    """Raw bytes as an array, without a copy."""
    size = checked_size(name, shape, dtype, len(data))
    if not size:
        return np.zeros(shape, dtype)
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape, order="F" if fortran else "C")
