"""Reducing JAX arrays on their device. Imported only once one has been seen there."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from specguard.arrays.devices import Reductions, weights


class JaxReductions(Reductions):
    xp = jnp

    def plain(self, x: Any) -> Any:
        return x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x

    def constant(self, values: NDArray[Any], like: Any) -> Any:
        return values  # each operation takes it to the device

    def place(self, x: Any) -> Hashable:
        return None

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype)

    def extreme(self, flat: Any, greatest: bool) -> tuple[Any, Any]:
        position = flat.argmax() if greatest else flat.argmin()
        return flat[position], position

    def fingerprints(self, x: Any) -> Any:
        """JAX has no 64-bit integers unless it is asked to. Single bytes spread well enough over 32 bits."""
        raw = x.astype(jnp.uint8) if x.dtype == bool else x.view(jnp.uint8)
        return (raw * weights(raw.shape[-1]).astype(np.uint32)).sum(-1, dtype=jnp.uint32)

    def fetch(self, parts: Sequence[Any]) -> list[NDArray[Any]]:
        return list(map(np.asarray, jax.device_get(list(parts))))


REDUCTIONS = JaxReductions()
