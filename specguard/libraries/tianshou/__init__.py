"""Tianshou's replay buffers: single, vector, prioritised, cached and HER."""

from specguard.libraries.tianshou.buffers import Buffer

__all__ = ["Buffer"]
