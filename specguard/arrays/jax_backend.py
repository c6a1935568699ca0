"""JAX arrays. Imported only once one has been seen."""

from __future__ import annotations

from typing import Any

import jax
from numpy.typing import NDArray

from specguard.arrays import dtypes
from specguard.arrays.base import Array, Backend
from specguard.arrays.callbacks import Tracing
from specguard.arrays.jax_tracing import TRACING
from specguard.arrays.numpy_backend import NUMPY
from specguard.arrays.tracing import UNDER_JAX


class Jax(Backend):
    name = "JAX"

    def describe(self, x: Any) -> Array:
        dtype = dtypes.of_numpy(x.dtype)
        if isinstance(x, jax.core.Tracer):
            return Array(x, self, dtype, tuple(x.shape), "any", hidden=UNDER_JAX)
        devices = x.devices()
        first = next(iter(devices))
        kind = "cuda" if first.platform == "gpu" else first.platform
        device = kind if kind == "cpu" or len(devices) > 1 else f"{kind}:{first.id}"
        return Array(x, self, dtype, tuple(x.shape), device, pinned=x.committed and len(devices) == 1)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return NUMPY.to_numpy(x)

    def tracing(self, x: Any) -> Tracing | None:
        return TRACING if isinstance(x, jax.core.Tracer) else None

    def cast(self, x: Any, dtype: str) -> Any:
        if jax.dtypes.canonicalize_dtype(dtype).name != dtype:
            raise ValueError(f"JAX has no {dtype} unless jax_enable_x64 is set")
        return x.astype(dtype)

    def move(self, x: Any, device: str) -> Any:
        kind, _, index = device.partition(":")
        return jax.device_put(x, jax.devices(kind)[int(index or 0)])


BACKEND = Jax()
