"""What a field's values look like, gathered in constant memory for the HTML report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.ranges import MOST_ELEMENTS, Ranges
from specguard.checking.limits import limits_of
from specguard.checking.structure import Leaf
from specguard.checking.values import judged_as, on_host
from specguard.report.text import brackets

_SAMPLE = 50_000
_OUTLIERS = 200
_FORMS = 4


def element_name(names: Sequence[str], shape: tuple[int, ...], element: int) -> str:
    """The source's own name for it, or else its index. The one value of a scalar has none."""
    if len(names) == math.prod(shape):
        return names[element]
    return brackets(np.unravel_index(element, shape)) if math.prod(shape) > 1 else ""


class Profile:
    def __init__(self) -> None:
        #: The dtypes and shapes seen in a step.
        self.forms: list[str] = []
        #: Exact, over all values. `low` and `high` leave out NaN and infinity.
        self.count, self.non_finite, self.low, self.high = 0, 0, math.inf, -math.inf
        #: The first values out of bounds, which a sample would miss.
        self.outliers: list[float] = []
        #: For a field of not too many elements.
        self.ranges: Ranges | None = None
        self._parts: list[NDArray[Any]] = []
        self._kept, self._share = 0, 1.0
        self._random = np.random.default_rng(0)

    @property
    def sample(self) -> NDArray[Any]:
        """All finite values, or a uniform sample of them."""
        return np.concatenate([np.zeros(0), *self._parts])

    def describe(self, leaf: Leaf, rank: int) -> None:
        own = (leaf.array.shape or ())[rank:]
        form = leaf.array.dtype + (brackets(own) if own else "")
        if form not in self.forms and len(self.forms) < _FORMS:
            self.forms.append(form)

    def add(self, leaf: Leaf, rank: int, out_of_bounds: bool) -> None:
        dtype = judged_as(leaf)
        if dtype is None or (x := on_host(leaf, dtype)).dtype.kind not in "biuf":
            return
        if out_of_bounds and len(self.outliers) < _OUTLIERS:
            self.outliers += map(float, x[limits_of(leaf.field, dtype).outside(x)][:_OUTLIERS])
        if x.size and x.ndim >= rank and math.prod(x.shape[rank:]) <= MOST_ELEMENTS:
            self._add_ranges(Ranges.of(x, x.shape[rank:]))
        finite = x[np.isfinite(x)] if x.dtype.kind == "f" else x.reshape(-1)
        self.count += x.size
        self.non_finite += x.size - finite.size
        if not finite.size:
            return
        self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))
        while self._kept + finite.size * self._share > 2 * _SAMPLE:
            self._share /= 2
            self._parts = [self._thinned(self.sample, 0.5)]
            self._kept = self._parts[0].size
        self._parts.append(self._thinned(finite, self._share).astype(np.float64))
        self._kept += self._parts[-1].size

    def merge(self, later: Profile) -> None:
        self.forms = list(dict.fromkeys(self.forms + later.forms))[:_FORMS]
        self.count, self.non_finite = self.count + later.count, self.non_finite + later.non_finite
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.outliers = (self.outliers + later.outliers)[:_OUTLIERS]
        if later.ranges is not None:
            self._add_ranges(later.ranges)
        share = min(self._share, later._share, 2 * _SAMPLE / max(self.count, 1))
        self._parts = [self._thinned(each.sample, share / each._share) for each in (self, later)]
        self._kept, self._share = self.sample.size, share

    def _add_ranges(self, ranges: Ranges) -> None:
        if self.ranges is None:
            self.ranges = ranges
        else:
            self.ranges.merge(ranges)

    def _thinned(self, values: NDArray[Any], share: float) -> NDArray[Any]:
        if share == 1 or not values.size:
            return values
        return values[self._random.integers(values.size, size=self._random.binomial(values.size, share))]
