"""torch tensors. Imported only once one has been seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from specguard.arrays.base import Array, Backend


class Torch(Backend):
    name = "torch"

    def describe(self, x: Any) -> Array:
        hidden = None
        if x.is_meta:
            hidden = "values on the meta device"
        elif torch._C._functorch.is_functorch_wrapped_tensor(x) or type(x).__name__ == "FakeTensor":
            hidden = "values under a torch transform"
        device = "cpu" if x.is_cpu else str(x.device)
        dtype = str(x.dtype).removeprefix("torch.")
        return Array(x, self, dtype, tuple(x.shape), device, True, x.requires_grad, hidden)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        try:
            return x.numpy()
        except (RuntimeError, TypeError):  # on a device, in a graph, sparse or bfloat16
            return _plain(x).numpy(force=True)

    def extremes(self, requests: Sequence[tuple[Any, int]]) -> list[NDArray[Any]] | None:
        parts = []
        for x, axes in requests:
            x = _plain(x)
            # torch has no reductions for unsigned integers wider than a byte.
            if axes and (x.dtype.is_signed or x.element_size() == 1):
                over = tuple(range(axes))
                x = torch.stack([x.amin(over), x.amax(over)])
            parts.append(x)
        # As bytes, tensors of any dtypes cross to the host in one transfer.
        raw = [part.contiguous().reshape(-1).view(torch.uint8) for part in parts]
        pieces = torch.cat(raw).cpu().split([piece.numel() for piece in raw])
        return [
            piece.clone().view(part.dtype).reshape(part.shape).numpy()
            for piece, part in zip(pieces, parts, strict=True)
        ]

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


def _plain(x: Any) -> Any:
    x = x.detach()
    if x.layout is not torch.strided:
        x = x.to_dense()
    if x.is_quantized:
        return x.dequantize()
    # NumPy has neither bfloat16 nor the 8-bit floats.
    narrow = x.dtype is torch.bfloat16 or (x.dtype.is_floating_point and x.element_size() == 1)
    return x.float() if narrow else x


BACKEND = Torch()
