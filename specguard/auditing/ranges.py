"""The range of each element of a field, gathered in constant memory for the HTML report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_ELEMENTS = 512


@dataclass
class Ranges:
    """Each array has one value for each element, and leaves out NaN and infinity."""

    #: Of the field in one step.
    shape: tuple[int, ...]
    rows: int
    finite: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]

    @classmethod
    def of(cls, x: NDArray[Any], shape: tuple[int, ...]) -> Ranges:
        values = np.ascontiguousarray(x.reshape(-1, int(np.prod(shape))).T, np.float64)
        finite = np.isfinite(values)
        counts, where = finite.sum(axis=1), True if finite.all() else finite
        low, high = values.min(1, initial=np.inf, where=where), values.max(1, initial=-np.inf, where=where)
        with np.errstate(all="ignore"):
            mean = values.sum(1, where=where) / np.maximum(counts, 1)
        return cls(shape, values.shape[1], counts, low, high, mean)

    def merge(self, later: Ranges) -> None:
        """Rows of another shape are left out."""
        if later.shape != self.shape:
            return
        self.rows, self.finite = self.rows + later.rows, self.finite + later.finite
        self.low, self.high = np.minimum(self.low, later.low), np.maximum(self.high, later.high)
        with np.errstate(all="ignore"):
            self.mean = self.mean + (later.mean - self.mean) * (later.finite / np.maximum(self.finite, 1))
