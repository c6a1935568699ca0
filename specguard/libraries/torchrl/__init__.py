"""TorchRL's replay buffers."""

from specguard.libraries.torchrl.buffers import Delegating, TorchRLBuffer

__all__ = ["Delegating", "TorchRLBuffer"]
