"""Arrays on an accelerator are reduced where they are. The few numbers that result cross to the host together."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import tracing
from specguard.arrays.base import Array

_T = TypeVar("_T", covariant=True)
_U = TypeVar("_U")
CAPTURED = "values in a CUDA graph"
_MODULES = {"torch": "torch_reductions", "JAX": "jax_reductions"}
_has_seen_cuda = False


class Reductions:
    """What one framework does on its device. Only the last two methods wait for the device."""

    #: The framework's module, for the functions that it has under NumPy's names.
    xp: Any

    def plain(self, x: Any) -> Any:
        """`x` in a dtype that the device can compare and NumPy can hold, with its values in the same order."""
        return x

    def restored(self, values: NDArray[Any], dtype: str) -> NDArray[Any]:
        """Fetched values of a `plain` array, as they were in its own dtype."""
        return values

    def constant(self, values: NDArray[Any], like: Any) -> Any:
        """`values` on the device of `like`, as `plain` would give them."""
        raise NotImplementedError

    def place(self, x: Any) -> Hashable:
        """Equal for arrays that can use the same constants."""
        raise NotImplementedError

    def cast(self, x: Any, dtype: str) -> Any:
        raise NotImplementedError

    def copy(self, x: Any) -> Any:
        return x

    def extreme(self, flat: Any, greatest: bool) -> tuple[Any, Any]:
        """The least or the greatest element and its position. The first NaN counts as both."""
        raise NotImplementedError

    def element(self, flat: Any, position: Any) -> Any:
        """torch would wait for an index that has no axes, and lacks `take` on some devices."""
        return flat[position[None]][0]

    def fingerprints(self, x: Any) -> Any:
        """An integer for each row along the last axis, equal for rows with the same bytes."""
        raise NotImplementedError

    def finish_all_streams(self, parts: Sequence[Any]) -> None:
        """Call this before `fetch` if the parts may have been computed on another stream than the current one."""

    def fetch(self, parts: Sequence[Any]) -> list[NDArray[Any]]:
        raise NotImplementedError


def reductions(array: Array | None) -> Reductions | None:
    """None unless the array lies on an accelerator, and can be reduced there."""
    if array is None or array.device == "cpu" or array.hidden or array.backend.name not in _MODULES:
        return None
    if array.backend.name == "JAX" and tracing.is_active():  # a reduction would become part of the trace
        return None
    return _load(array.backend.name)


@functools.cache
def _load(name: str) -> Reductions:
    return importlib.import_module(f"specguard.arrays.{_MODULES[name]}").REDUCTIONS


@dataclass(frozen=True, slots=True)
class Later(Generic[_T]):
    """A result that needs a few numbers from a device: `finish` of the `parts`, once they are NumPy arrays."""

    reductions: Reductions
    #: Small arrays that nothing writes to any more. NumPy arrays among them are handed on as they are.
    parts: Sequence[Any]
    finish: Callable[..., _T]

    def then(self, function: Callable[[_T], _U]) -> Later[_U]:
        return Later(self.reductions, self.parts, lambda *parts: function(self.finish(*parts)))

    def now(self) -> _T:
        return settle([self])[0]


def settle(pending: Sequence[Later[_U]]) -> list[_U]:
    """The results in order, with one wait for each device."""
    fetched: dict[int, NDArray[Any]] = {}
    for kind in dict.fromkeys(later.reductions for later in pending):
        parts = [
            part
            for later in pending
            if later.reductions is kind
            for part in later.parts
            if not isinstance(part, np.ndarray)
        ]
        fetched.update(zip(map(id, parts), kind.fetch(parts), strict=True))
    return [later.finish(*(fetched.get(id(part), part) for part in later.parts)) for later in pending]


def is_capturing(is_cuda: bool = False) -> bool:
    """Whether this thread is recording a CUDA graph. A wait for the device would then be an error.

    Until a call says that it `is_cuda`, that is for a tensor on such a device, torch is not asked.
    """
    global _has_seen_cuda
    if not (is_cuda or _has_seen_cuda):
        return False
    _has_seen_cuda = True
    try:
        return bool(sys.modules["torch"].cuda.is_current_stream_capturing())
    except RuntimeError:  # a build without CUDA
        return False


@functools.lru_cache(maxsize=32)
def weights(count: int) -> NDArray[np.uint64]:
    """Odd numbers that look random, by which the words of a row are multiplied for its fingerprint."""
    # SplitMix64, since importing `numpy.random` takes longer than a review.
    x = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x | np.uint64(1)
