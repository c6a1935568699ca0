"""What condensing does to arrays: on the host, and the same on an accelerator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import describe, devices

_HOST_TYPES = {np.ndarray, type(None)}
#: NumPy is slow along an axis that is shorter than the first, and at its best along the second.
_SHORT, _LONG = 16, 512


class Arithmetic:
    """On the host. Unless a method says otherwise, arrays are [time, stream, element]."""

    xp: Any = np

    def join(self, parts: Sequence[Any]) -> Any:
        # Packed rows are strided and unaligned, and a view of one column would keep them all alive.
        return (
            parts[0]
            if len(parts) == 1 and parts[0].flags.c_contiguous and parts[0].flags.aligned
            else np.concatenate(parts)
        )

    def as_float32(self, x: Any) -> Any:
        return x.astype(np.float32, copy=False)

    def hash(self, x: Any) -> Any:
        x = np.ascontiguousarray(x)
        words = x.view(np.uint32 if x.shape[2] * x.itemsize % 4 == 0 else np.uint8)
        return np.einsum(
            "tsw,w->ts", words, devices.weights(words.shape[2]), dtype=np.uint64, casting="unsafe"
        )

    def pick(self, x: Any, elements: NDArray[Any]) -> Any:
        return x.take(elements, axis=-1)

    def ranges(self, rows: Any) -> tuple[Any, Any]:
        """The least and the greatest of each column of a table."""
        count, width = rows.shape
        side = _LONG // width
        if side < 2 or count < 2 * _LONG:
            rows = np.ascontiguousarray(rows.T) if width < _SHORT else rows.T
            return rows.min(axis=1), rows.max(axis=1)
        # Several rows are laid side by side. The last of them overlap, which does no harm.
        wide, rest = rows[: count - count % side].reshape(-1, side * width), rows[-side:].ravel()
        low, high = np.minimum(wide.min(axis=0), rest), np.maximum(wide.max(axis=0), rest)
        return low.reshape(side, width).min(axis=0), high.reshape(side, width).max(axis=0)

    def finite(self, x: Any) -> Any:
        """With 0 for NaN and infinity."""
        return x if np.isfinite(x).all() else np.nan_to_num(x, posinf=0, neginf=0)

    def distance(self, a: Any, b: Any) -> Any:
        move = np.subtract(a, b, dtype=np.float32)
        return np.einsum("tse->ts", np.abs(move, out=move))

    def on_host(self, results: list[Any]) -> list[NDArray[Any]]:
        return results


class _OnDevice(Arithmetic):
    def __init__(self, on: devices.Reductions, like: Any) -> None:
        self._on, self._like, self.xp = on, like, on.xp

    def join(self, parts: Sequence[Any]) -> Any:
        like = self._like
        own = [isinstance(x, type(like)) and self._on.place(x) == self._on.place(like) for x in parts]
        # What lies on another accelerator comes by way of the host.
        parts = [x if is_own else _on_host(x) for x, is_own in zip(parts, own, strict=True)]
        if not any(own):
            return self._on.constant(super().join(parts), self._like)
        moved = [
            x if is_own else self._on.constant(np.asarray(x), self._like)
            for x, is_own in zip(parts, own, strict=True)
        ]
        return self.xp.concatenate(moved)

    def as_float32(self, x: Any) -> Any:
        return self._on.cast(x, "float32")

    def hash(self, x: Any) -> Any:
        return self._on.fingerprints(x)

    def pick(self, x: Any, elements: NDArray[Any]) -> Any:
        return x[..., self._on.constant(elements, self._like)]

    def ranges(self, rows: Any) -> tuple[Any, Any]:
        return self.xp.amin(rows, 0), self.xp.amax(rows, 0)

    def finite(self, x: Any) -> Any:
        return self.xp.nan_to_num(x, posinf=0, neginf=0)

    def distance(self, a: Any, b: Any) -> Any:
        return abs(self.as_float32(a) - self.as_float32(b)).sum(2)

    def on_host(self, results: list[Any]) -> list[NDArray[Any]]:
        return devices.Later(self._on, results, lambda *arrays: list(arrays)).now()


def _on_host(x: Any) -> Any:
    array = None if type(x) in _HOST_TYPES else describe(x)
    return array.numpy() if array is not None and array.device != "cpu" else x


def suiting(by_array: Sequence[Sequence[Any]]) -> Arithmetic:
    """If any of the values is on an accelerator, all are condensed there."""
    for values in by_array:
        for kind in set(map(type, values)) - _HOST_TYPES:
            like = next(value for value in values if type(value) is kind)
            if on := devices.reductions(describe(like)):
                return _OnDevice(on, like)
    return Arithmetic()
