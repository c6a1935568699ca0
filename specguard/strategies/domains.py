"""The values that a field allows in one dtype: drawing from them, and stepping just outside."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from specguard.spec import Field
from specguard.strategies.formats import COMPLEX_PARTS, FLOATS, carrier, snapped, span

#: Hypothesis's default alphabet takes seconds to build on a new machine, which fails its own health check.
CHARACTERS = st.characters(exclude_categories=["Cs"])
#: NumPy's string arrays drop a final NUL.
TEXT = st.text(CHARACTERS, max_size=6).map(lambda text: text.rstrip("\0"))
_MOST_PICKED_CELLS = 4
_SEEDS = st.integers(0, 2**32 - 1)


class Numbers:
    """The domain of a real or boolean field."""

    def __init__(self, field: Field, dtype: str) -> None:
        self.dtype, self._is_float = dtype, dtype in FLOATS
        self._least, self._most = span(dtype)
        low = self._exact(-math.inf if field.min is None else field.min)
        high = self._exact(math.inf if field.max is None else field.max)
        #: The finite bounds of each element. Integers are Python's own, which never overflow.
        self._low = np.where(low < self._least, np.array(self._least, low.dtype), low)
        self._high = np.where(high > self._most, np.array(self._most, high.dtype), high)
        self._specials = []
        if self._is_float and field.finite is not True and field.values is None:
            ends = ((math.inf, field.max), (-math.inf, field.min))
            self._specials = [] if field.finite else [math.nan]
            self._specials += [end for end, bound in ends if bound in (None, end)]
        self._listed = self._choices = None
        if field.values is not None:
            self._listed = self._exact(field.values).tolist()
            self._choices = [value for value in self._listed if self._within(value)]
        self.is_empty = self._choices == [] or bool(np.any(self._low > self._high))

    def _exact(self, numbers: Any) -> NDArray[Any]:
        return snapped(numbers, self.dtype) if self._is_float else np.array(numbers, object)

    def _within(self, x: Any) -> bool:
        whole = self._is_float or all(n == int(n) for n in np.ravel(x).tolist() if math.isfinite(n))
        return whole and bool(np.all((self._low <= x) & (x <= self._high)))

    def holds(self, values: NDArray[Any]) -> bool:
        x = np.asarray(values, np.float64) if self._is_float else values.astype(object)
        special = np.zeros(x.shape, bool)
        for value in self._specials:
            special |= (x != x) if value != value else (x == value)
        listed = self._listed is None or set(x.ravel().tolist()) <= set(self._listed)
        return listed and bool(np.all(special | ((self._low <= x) & (x <= self._high))))

    def _bounds_at(self, shape: tuple[int, ...], index: tuple[int, ...]) -> tuple[Any, Any]:
        kind = float if self._is_float else int
        return kind(np.broadcast_to(self._low, shape)[index]), kind(np.broadcast_to(self._high, shape)[index])

    def cells(self, shape: tuple[int, ...], index: tuple[int, ...]) -> st.SearchStrategy[Any]:
        """Values for one element, its edge values among them."""
        if self._choices is not None:
            return st.sampled_from(self._choices)
        low, high = self._bounds_at(shape, index)
        if not self._is_float:
            return st.integers(low, high) | st.sampled_from([low, high])
        tiny = FLOATS[self.dtype].spacing(0)
        edges = [x for x in (low, high, -0.0, tiny, -tiny) if low <= x <= high]
        inside = st.floats(low, high) if low < high else st.just(low)
        return inside.map(lambda x: float(snapped(x, self.dtype))) | st.sampled_from(edges + self._specials)

    def filled(self, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """`value` in every element, or the nearest that the element allows."""
        if self._low.ndim or self._high.ndim:
            value = np.minimum(np.maximum(np.array(value, self._low.dtype), self._low), self._high)
        return np.broadcast_to(np.array(value, carrier(self.dtype)), shape).copy()

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
        """Values of a modest size that use all of the dtype's digits."""
        kind = carrier(self.dtype)
        if self._choices is not None:
            return np.asarray(random.choice(np.array(self._choices, kind), shape))
        reach = 10 if self._is_float else 255
        centre = np.minimum(np.maximum(self._low, np.array(0, self._low.dtype)), self._high)
        wide = float if self._is_float else object
        low = np.maximum(self._low, np.array(centre - reach, wide))
        high = np.minimum(self._high, np.array(centre + reach, wide))
        if self._is_float:
            return snapped(np.clip(random.uniform(low, high, shape), low, high), self.dtype).astype(kind)
        return np.asarray(random.integers(np.array(low, kind), np.array(high, kind), shape, kind, True))

    def extremes(self) -> list[Any]:
        """The least and the greatest values of each element, then any that are not finite."""
        if self._choices is not None:
            return [min(self._choices), max(self._choices)]
        return [self._low, self._high, *self._specials]

    def forbidden_values(self, shape: tuple[int, ...], index: tuple[int, ...]) -> list[Any]:
        """Finite values of the dtype that this element may not have, the nearest first."""
        low, high = self._bounds_at(shape, index)
        near = [self._step(high, 1), self._step(low, -1), self._most, self._least]
        near += [self._step(value, way) for value in self._choices or () for way in (1, -1)]
        return [
            value
            for value in dict.fromkeys(near)
            if self._least <= value <= self._most
            and not (low <= value <= high and (self._listed is None or value in self._listed))
        ]

    def _step(self, value: Any, way: int) -> Any:
        return value + way * (FLOATS[self.dtype].spacing(value) if self._is_float else 1)


class Texts:
    """The domain of a string field."""

    is_empty = False

    def __init__(self, field: Field) -> None:
        self._listed = field.values

    def holds(self, values: NDArray[Any]) -> bool:
        return self._listed is None or set(values.ravel().tolist()) <= set(self._listed)

    def cells(self, shape: tuple[int, ...], index: tuple[int, ...]) -> st.SearchStrategy[Any]:
        return TEXT if self._listed is None else st.sampled_from(self._listed)

    def filled(self, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.full(shape, value, object)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
        words = self._listed or [f"text {number}" for number in range(100)]
        return np.array(random.choice(np.array(words, object), shape), object)

    def forbidden_values(self, shape: tuple[int, ...], index: tuple[int, ...]) -> list[Any]:
        return [] if self._listed is None else [max(self._listed, key=len) + "x"]


class Complexes:
    """The domain of a complex field, which has no bounds."""

    is_empty = False

    def __init__(self, field: Field, dtype: str) -> None:
        self._dtype = dtype
        self._part = Numbers(Field(COMPLEX_PARTS[dtype], finite=field.finite), COMPLEX_PARTS[dtype])

    def holds(self, values: NDArray[Any]) -> bool:
        return self._part.holds(values.real) and self._part.holds(values.imag)

    def cells(self, shape: tuple[int, ...], index: tuple[int, ...]) -> st.SearchStrategy[Any]:
        return st.builds(complex, self._part.cells(shape, index), self._part.cells(shape, index))

    def filled(self, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.full(shape, value, self._dtype)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.array(self._part.noise(random, shape) + 1j * self._part.noise(random, shape), self._dtype)

    def forbidden_values(self, shape: tuple[int, ...], index: tuple[int, ...]) -> list[Any]:
        return []


Domain = Numbers | Texts | Complexes


def domain_of(field: Field, dtype: str) -> Domain:
    if dtype == "string":
        return Texts(field)
    return Complexes(field, dtype) if dtype in COMPLEX_PARTS else Numbers(field, dtype)


def draw_index(draw: st.DrawFn, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(draw(st.integers(0, math.prod(shape) - 1)), shape))


def draw_array(draw: st.DrawFn, domain: Domain, shape: tuple[int, ...], varied: bool) -> NDArray[Any]:
    """One value throughout, perhaps under seeded noise, and then a few picked cells.

    So a camera frame costs as few draws as a short vector, and shrinks as quickly. `varied` insists on noise.
    """
    size = math.prod(shape)
    if varied or not size:
        values = domain.noise(np.random.default_rng(draw(_SEEDS)), shape)
    else:
        values = domain.filled(draw(domain.cells(shape, (0,) * len(shape))), shape)
        if size > _MOST_PICKED_CELLS and draw(st.booleans()):
            noise = domain.noise(np.random.default_rng(draw(_SEEDS)), shape)
            covered = draw(st.integers(0, 2 * size))  # often all of it, and it can shrink to none
            values.flat[:covered] = noise.flat[:covered]
    for _ in range(min(_MOST_PICKED_CELLS, size) if size > 1 else 0):
        if not draw(st.booleans()):
            break
        index = draw_index(draw, shape)
        values[index] = draw(domain.cells(shape, index))
    return values
