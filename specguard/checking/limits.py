"""What a field allows of its values, worked out for one dtype and applied to arrays on the host."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import dtypes
from specguard.spec import Field

#: Up to this many elements, comparing Python numbers beats NumPy's cost per call.
SMALL = 24
#: Up to this many, that cost still outweighs the work.
MEDIUM = 4096
#: Elements per pass of a long scan, so that the second pass finds them still in the cache.
_CHUNK = 1 << 17


class Limits:
    """A field's `finite`, `min`, `max` and `values`, in the dtype of the array that they will judge."""

    def __init__(self, field: Field, dtype: str) -> None:
        #: Whether NaN is a fault.
        self.no_nan = bool(field.finite) and (dtype in dtypes.FLOAT_MAX or dtype in dtypes.COMPLEX)
        #: Whether infinity is one too. Under `finite: allow_inf` it is only held to the bounds.
        self.finite = self.no_nan and field.finite is True
        self.allowed = None if field.values is None else _allowed(field.values, dtype)
        self.low: NDArray[Any] | None = None
        self.high: NDArray[Any] | None = None
        #: Where no value of this dtype can pass, as for `{dtype: int, min: 300}` on uint8.
        self.impossible: NDArray[np.bool_] | None = None
        if dtype in dtypes.FLOAT_MAX:
            self._float_bounds(field, dtype)
        elif dtype in dtypes.INT_RANGE or dtype == "bool":
            self._integer_bounds(field, dtype)
        #: Whether any value at all could fail.
        self.needed = self.no_nan or self.allowed is not None or self.low is not None
        #: Whether an array passes exactly when its least and greatest values do.
        self.by_extremes = (
            self.low is not None
            and self.allowed is None
            and self.impossible is None
            and (self.no_nan or dtype not in dtypes.FLOAT_MAX)
        )
        #: Whether the bounds are one pair of numbers for all elements.
        self.uniform = self.low is not None and self.low.ndim == 0
        #: That pair, as Python numbers.
        self.pair: tuple[Any, Any] = (None, None)
        if self.low is not None and self.high is not None and self.uniform:
            self.pair = (self.low.item(), self.high.item())
        self._tiles: list[NDArray[Any]] | None = None

    def _float_bounds(self, field: Field, dtype: str) -> None:
        if not (self.no_nan or field.min is not None or field.max is not None):
            return
        # With the largest finite number as a bound, one comparison also rules out NaN and infinity.
        # With infinity as the bound, it rules out NaN alone.
        edge = dtypes.FLOAT_MAX[dtype] if self.finite else math.inf
        low = dtypes.rounded(np.array(-edge if field.min is None else field.min, np.float64), dtype)
        high = dtypes.rounded(np.array(edge if field.max is None else field.max, np.float64), dtype)
        limit = np.array(edge, low.dtype)
        self.low, self.high = map(
            np.array, np.broadcast_arrays(np.maximum(low, -limit), np.minimum(high, limit))
        )

    def _integer_bounds(self, field: Field, dtype: str) -> None:
        least, most = dtypes.INT_RANGE.get(dtype, (0, 1))
        low, high = np.broadcast_arrays(
            np.array(least if field.min is None else field.min, object),
            np.array(most if field.max is None else field.max, object),
        )
        if (low <= least).all() and (high >= most).all():
            return
        impossible = np.asarray((low > most) | (high < least))
        self.impossible = impossible if impossible.any() else None
        self.low, self.high = (
            np.array([int(min(max(number, least), most)) for number in bound.flat], dtype).reshape(
                bound.shape
            )
            for bound in (low, high)
        )

    def passes(self, x: NDArray[Any]) -> bool:
        """Whether every value is fine. `x` has the field's own shape at its end."""
        size = x.size
        if not size:
            return True
        if not self.by_extremes:
            return not any(self.non_finite(part).any() or self.outside(part).any() for part in self._parts(x))
        # Each comparison is written so that NaN, which all of these reductions hand on, fails it.
        if self.uniform:
            low, high = self.pair
            if size <= MEDIUM:  # argmin has far less overhead than min
                return low <= x.item(x.argmin()) and x.item(x.argmax()) <= high
            return all(low <= part.min().item() and part.max().item() <= high for part in self._parts(x))
        assert self.low is not None and self.high is not None
        if size <= MEDIUM:
            tiles = self._tiles  # comparing equal shapes is quicker than broadcasting
            if tiles is None or tiles[0].shape != x.shape:
                tiles = self._tiles = [
                    np.broadcast_to(bound, x.shape).copy() for bound in (self.low, self.high)
                ]
            return 0 not in (x >= tiles[0]).tobytes() and 0 not in (x <= tiles[1]).tobytes()
        over = tuple(range(x.ndim - self.low.ndim))
        return bool((x.min(over) >= self.low).all() and (x.max(over) <= self.high).all())

    def _parts(self, x: NDArray[Any]) -> list[NDArray[Any]]:
        if x.size <= _CHUNK or not x.flags.c_contiguous or (self.low is not None and not self.uniform):
            return [x]
        flat = x.reshape(-1)
        return [flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK)]

    def non_finite(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        """Which elements are NaN or infinite against the field's wish."""
        if self.finite:
            return np.asarray(~np.isfinite(x))
        return np.asarray(np.isnan(x)) if self.no_nan else np.zeros(x.shape, bool)

    def outside(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of the other elements are out of bounds, or not among the allowed values."""
        bad = np.zeros(x.shape, bool)
        if self.low is not None:
            bad |= (x < self.low) | (x > self.high)
        if self.impossible is not None:
            bad |= self.impossible
        if self.allowed is not None and self.allowed.dtype == object:
            known = set(self.allowed)
            texts = (t.decode("utf-8", "replace") if isinstance(t, bytes) else t for t in x.ravel().tolist())
            bad |= np.array([text not in known for text in texts], bool).reshape(x.shape)
        elif self.allowed is not None:
            bad |= ~np.isin(x, self.allowed) & (x == x)  # NaN is left to `finite`
        if self.no_nan:
            bad &= ~self.non_finite(x)
        return bad


def _allowed(values: tuple[Any, ...], dtype: str) -> NDArray[Any]:
    if dtype == "string":
        return np.array(values, object)
    held = [value for value in values if dtypes.in_range(dtype, value)]
    if dtype in dtypes.FLOAT_MAX:
        return dtypes.rounded(np.array(held, np.float64), dtype)
    return np.array([int(value) for value in held], dtype)


@functools.lru_cache(maxsize=4096)
def _cached(key: _ByIdentity, dtype: str) -> Limits:
    return Limits(key.field, dtype)


def limits_of(field: Field, dtype: str) -> Limits:
    return _cached(_ByIdentity(field), dtype)


class _ByIdentity:
    """A cache key that spares comparing two fields' bounds, which may be long."""

    __slots__ = ("field",)

    def __init__(self, field: Field) -> None:
        self.field = field

    def __hash__(self) -> int:
        return id(self.field)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.field is self.field
