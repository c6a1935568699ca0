"""Mending data where exactly one mend fits and nothing is lost."""

from specguard.adapting.api import adapt
from specguard.adapting.mending import Mended, mend
from specguard.adapting.names import ADAPTERS, DEFAULT, parse_adapters

__all__ = ["ADAPTERS", "DEFAULT", "Mended", "adapt", "mend", "parse_adapters"]
