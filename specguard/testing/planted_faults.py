"""The good and the faulty steps that the conformance suite makes of a `Subject`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.guarding.api import guard
from specguard.spec import Field

VECTOR = Field("float32[3]", min=-100, max=100)
IMAGE = Field("uint8[11, 14, 14]")
PICTURE = Field("uint8[8, 8, 3]")
MATRIX = Field("float32[4, 2]")
COUNTS = Field("int64[3]")


class StepMaker:
    """Builds on the attributes and methods of a `Subject`. It is kept apart, so that `Subject` stays small."""

    def guarded(self: Any, obs: Field = VECTOR, **options: Any) -> Any:
        return self.build(guard(self.cls(), self.spec(obs), **self.options, **options), obs)

    def obs(self: Any, field: Any = VECTOR, value: float = 1, shape: Any = None, dtype: Any = None) -> Any:
        own = field.shape if shape is None else shape
        return np.full((*self.leading, *own), value, dtype or field.dtype[0])

    def poked(self, value: float) -> Any:
        """A vector with this value as one of its elements."""
        obs = self.obs()
        obs[..., 1] = value
        return obs

    def good(self: Any, field: Field = VECTOR, value: float = 1) -> Any:
        return self.record(self.obs(field, value))

    def with_obs(self: Any, obs: Any, field: Field = VECTOR) -> Any:
        return containers.replace(self.good(field), {tuple(self.path): obs})

    def values(self: Any, buffer: Any) -> list[float]:
        """The distinct numbers in the stored observations."""
        return sorted({float(x) for step in self.held(buffer) for x in np.asarray(step).ravel()})


class Driven(StepMaker):
    """A subject, with the methods of `StepMaker` beside its own."""

    def __init__(self, subject: Any) -> None:
        self._subject = subject

    def __getattr__(self, name: str) -> Any:
        return getattr(self._subject, name)


#: name: (field, the bad observation, code)
FAULTS: dict[str, tuple[Field, Callable[[StepMaker], Any], str]] = {
    "float64 for float32": (VECTOR, lambda s: s.obs(dtype="float64"), "dtype"),
    "big-endian": (VECTOR, lambda s: s.obs(dtype=">f4"), "dtype"),
    "0..1 image for uint8": (PICTURE, lambda s: s.obs(PICTURE, 0.5, dtype="float32"), "dtype"),
    "0.7 for an integer": (COUNTS, lambda s: s.obs(COUNTS, 0.7, dtype="float64"), "dtype"),
    "[1] for [3]": (VECTOR, lambda s: s.obs(shape=(1,)), "shape"),
    "[3, 1] for [3]": (VECTOR, lambda s: s.obs(shape=(3, 1)), "shape"),
    "stacked frames": (IMAGE, lambda s: s.obs(IMAGE, shape=(44, 14, 14)), "shape"),
    "channel-first": (PICTURE, lambda s: s.obs(PICTURE, shape=(3, 8, 8)), "shape"),
    "[2, 4] for [4, 2]": (MATRIX, lambda s: s.obs(MATRIX, shape=(2, 4)), "shape"),
    "zero rows": (MATRIX, lambda s: s.obs(MATRIX, shape=(0, 2)), "shape"),
    "an extra batch axis": (VECTOR, lambda s: s.obs(shape=(5, 3)), "batch_axis"),
    "NaN": (VECTOR, lambda s: s.poked(np.nan), "non_finite"),
    "infinity": (VECTOR, lambda s: s.poked(np.inf), "non_finite"),
    "out of bounds": (VECTOR, lambda s: s.poked(101), "bounds"),
    "a reset tuple": (VECTOR, lambda s: (s.obs(), {}), "structure"),
}
