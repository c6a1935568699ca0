"""torch tensors. Imported only once one has been seen."""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray

from specguard.arrays.base import Array, Backend
from specguard.arrays.devices import CAPTURED, is_capturing


class Torch(Backend):
    name = "torch"

    def describe(self, x: Any) -> Array:
        hidden = None
        if x.is_meta:
            hidden = "values on the meta device"
        elif torch._C._functorch.is_functorch_wrapped_tensor(x) or type(x).__name__ == "FakeTensor":
            hidden = "values under a torch transform"
        device = "cpu" if x.is_cpu else str(x.device)
        if not hidden and device.startswith("cuda") and is_capturing(is_cuda=True):
            hidden = CAPTURED
        dtype = str(x.dtype).removeprefix("torch.")
        return Array(x, self, dtype, tuple(x.shape), device, True, x.requires_grad, hidden)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        try:
            return x.numpy()
        except (RuntimeError, TypeError):  # on a device, in a graph, sparse or bfloat16
            return dense(x).numpy(force=True)

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.permute(axes)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def clip(self, x: Any, low: NDArray[Any], high: NDArray[Any]) -> Any:
        bounds = (torch.tensor(bound, dtype=x.dtype, device=x.device) for bound in (low, high))
        return x.clamp(*bounds)

    def copy(self, x: Any) -> Any:
        return x.clone()

    def move(self, x: Any, device: str) -> Any:
        return x.to(device)


def dense(x: Any) -> Any:
    """An ordinary tensor with the same values, in a dtype that NumPy has."""
    x = x.detach()
    if x.layout is not torch.strided:
        x = x.to_dense()
    if x.is_quantized:
        return x.dequantize()
    # NumPy has neither bfloat16 nor the 8-bit floats.
    narrow = x.dtype is torch.bfloat16 or (x.dtype.is_floating_point and x.element_size() == 1)
    return x.float() if narrow else x


BACKEND = Torch()
