"""The harm that assigning a value to a row of an array can do, without an error: lose it, repeat it, or make NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.adapting import casting
from specguard.arrays import Array, dtypes
from specguard.report import Path, Violation
from specguard.report.text import brackets, dotted

#: No image that is scaled to 0..1, or standardised, has such a pixel.
_BRIGHT_PIXEL = 16


class Losses:
    """Finds the values that a cast loses. It remembers which fields are images."""

    def __init__(self) -> None:
        #: The fields that have been seen to hold pixels on the scale of 0 to 255.
        self._images: set[Path] = set()

    def mask(self, path: Path, values: NDArray[Any], dtype: str) -> NDArray[np.bool_]:
        """Which values `dtype` would lose. A resized or grey frame is meant to lose its pixels' fractions."""
        may_be_image = dtype == "uint8" and values.dtype.kind == "f" and values.ndim > 1
        if may_be_image and (path in self._images or (values >= _BRIGHT_PIXEL).any()):
            self._images.add(path)
            return np.asarray(~((values > -1) & (values < 256)))
        return casting.lost(values, dtype)

    def fault(self, path: Path, values: NDArray[Any], place: Path, column: Array) -> Violation | None:
        """The first of a field's values that `column`, the array at `place` in the buffer, would lose."""
        name = f"`{dotted(place)}`"
        lost = self.mask(path, values, column.dtype) & np.isfinite(values)
        if lost.any():
            index = tuple(np.argwhere(lost)[0].tolist())
            with np.errstate(all="ignore"):
                kept = values[index].astype(dtypes.on_host(column.dtype))
            hint = (
                f"The buffer's array {name} is {column.dtype}, so the fault lies there, unless the value is wrong.\n"
                f"Fix: allocate {name} as {values.dtype.name}."
            )
            got, problem = (
                f"{values[index]:g}, stored as {kept}",
                "values that the buffer's own array cannot hold",
            )
            return Violation(
                "dtype",
                path,
                f"a value that {column.dtype} holds",
                got,
                hint,
                index,
                problem,
                _is_certain=True,
            )
        return None


def broadcast(path: Path, values: NDArray[Any], place: Path, row: tuple[int | None, ...]) -> Violation:
    name = f"`{dotted(place)}`"
    hint = (
        f"The buffer's array {name} has rows of {brackets(row)}, and repeats the value to fill one.\n"
        f"Fix: pass the full array, or allocate {name} with rows of {brackets(values.shape)}."
    )
    problem = "a shape that the buffer's own array broadcasts"
    return Violation(
        "shape", path, brackets(row), brackets(values.shape), hint, None, problem, _is_certain=True
    )


def none_as_nan(name: str, place: Path) -> Violation:
    hint = (
        f"The buffer's array `{dotted(place)}` stores None as NaN, and NaN times a mask of 0 is still NaN.\n"
        "Fix: pass zeros, or skip the assignment when there is no value."
    )
    problem = "None in place of data"
    return Violation("structure", (name,), "numbers", "None, stored as nan", hint, None, problem)
