"""TorchRL's replay buffers."""

from specguard.integrations.torchrl.doors import Delegating, TorchRLBuffer

__all__ = ["Delegating", "TorchRLBuffer"]
