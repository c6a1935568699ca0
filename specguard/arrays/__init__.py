"""Uniform access to the arrays and containers of every framework."""

from specguard.arrays.base import Array, Backend, Shape
from specguard.arrays.numpy_backend import NUMPY, PYTHON
from specguard.arrays.recognition import describe, sketch

__all__ = ["NUMPY", "PYTHON", "Array", "Backend", "Shape", "describe", "sketch"]
