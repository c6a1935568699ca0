"""Finding the layer of a network that makes a NaN or is given tensors on another device."""

from specguard.watching.api import watch

__all__ = ["watch"]
