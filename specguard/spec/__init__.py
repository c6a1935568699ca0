"""The spec as frozen data, and its file format."""

from specguard.spec.field import Field
from specguard.spec.model import Spec
from specguard.spec.reading import load, loads
from specguard.spec.writing import dumps

__all__ = ["Field", "Spec", "dumps", "load", "loads"]
