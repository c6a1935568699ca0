"""torch modules."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from specguard.report import Path
from specguard.watching.network import Network


class TorchNetwork(Network):
    base_name = "Module"
    packages = ("torch",)

    def layers(self) -> Iterator[tuple[Path, Any]]:
        for name, module in self.root.named_modules():
            yield tuple(name.split(".")) if name else (), module

    def weights(self, layer: Any) -> dict[str, Any]:
        return dict([*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)])

    def constants(self, layer: Any) -> list[Any]:
        return [*layer.buffers(recurse=False), *vars(layer).values()]

    def operands(self, layer: Any, args: tuple[Any, ...]) -> list[Any]:
        # Only torch's own layers are known not to move anything, and only if no hook does it for them.
        stock = type(layer).forward.__module__.startswith("torch.nn.modules.") and "forward" not in vars(
            layer
        )
        return list(args[:1]) if stock and not layer._forward_pre_hooks else []

    @staticmethod
    def compiling() -> bool:
        return sys.modules["torch"].compiler.is_compiling()
