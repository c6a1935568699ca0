"""Reducing torch tensors on their device. Imported only once one has been seen there."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from specguard.arrays.devices import Reductions, weights
from specguard.arrays.torch_backend import dense

#: torch cannot compare unsigned integers wider than a byte, or order booleans.
_WIDER = {"bool": "uint8", "uint16": "int32", "uint32": "int64"}
_WIDER_DTYPES = {getattr(torch, own, None): getattr(torch, wider) for own, wider in _WIDER.items()}
_UINT64 = getattr(torch, "uint64", None)
#: With its top bit flipped, a uint64 is an int64 in the same order.
_TOP_BIT = -(2**63)


class TorchReductions(Reductions):
    xp = torch

    def __init__(self) -> None:
        self._weights: dict[tuple[Hashable, int], Any] = {}

    def plain(self, x: Any) -> Any:
        x = dense(x)
        if x.dtype is _UINT64:
            return x.view(torch.int64) ^ _TOP_BIT
        return x.to(_WIDER_DTYPES[x.dtype]) if x.dtype in _WIDER_DTYPES else x

    def restored(self, values: NDArray[Any], dtype: str) -> NDArray[Any]:
        if dtype == "uint64":
            return np.asarray(values ^ np.int64(_TOP_BIT)).view(np.uint64)
        return values.astype(dtype) if dtype in _WIDER else values

    def constant(self, values: NDArray[Any], like: Any) -> Any:
        if values.dtype == np.uint64:
            values = np.asarray(values.view(np.int64) ^ np.int64(_TOP_BIT))
        if values.dtype == np.float64 and like.device.type == "mps":  # Apple's GPUs have no float64
            values = values.astype(np.float32)
        host = torch.from_numpy(values.astype(_WIDER.get(values.dtype.name, values.dtype)))
        return like.new_empty(host.shape, dtype=host.dtype).copy_(host, non_blocking=True)

    def place(self, x: Any) -> Hashable:
        return id(type(x)), x.device

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def copy(self, x: Any) -> Any:
        return x.clone()

    def extreme(self, flat: Any, greatest: bool) -> tuple[Any, Any]:
        value, position = flat.max(0) if greatest else flat.min(0)
        return value, position

    def fingerprints(self, x: Any) -> Any:
        # A fresh copy is aligned and has a stride of 1, as `view` needs.
        raw = x.new_empty(x.shape).copy_(x).view(torch.uint8)
        words = raw.view(torch.int32) if raw.shape[-1] % 4 == 0 else raw
        key = self.place(x), words.shape[-1]
        if (factors := self._weights.get(key)) is None:
            if len(self._weights) > 256:
                self._weights = {}
            factors = self._weights[key] = self.constant(weights(key[1]).view(np.int64), x)
        return (words * factors).sum(-1)

    def finish_all_streams(self, parts: Sequence[Any]) -> None:
        for device in {part.device for part in parts if getattr(part, "is_cuda", False)}:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize(device)

    def fetch(self, parts: Sequence[Any]) -> list[NDArray[Any]]:
        groups: dict[Any, dict[Any, list[int]]] = {}
        for at, part in enumerate(parts):
            groups.setdefault(part.device, {}).setdefault(part.dtype, []).append(at)
        result: list[Any] = [None] * len(parts)
        for by_dtype in groups.values():
            joined = [torch.cat([parts[at].reshape(-1) for at in members]) for members in by_dtype.values()]
            # As bytes, tensors of any dtypes cross to the host in one transfer.
            raw = [x.view(torch.uint8) for x in joined]
            host = torch.cat(raw).cpu().split([len(x) for x in raw])
            for (dtype, members), piece in zip(by_dtype.items(), host, strict=True):
                values, start = piece.clone().view(dtype).numpy(), 0
                for at in members:
                    stop = start + parts[at].numel()
                    result[at], start = values[start:stop].reshape(parts[at].shape), stop
        return result


REDUCTIONS = TorchReductions()
