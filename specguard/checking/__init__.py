"""The one rule engine for a single record, its hints, and its fast accept path."""

from specguard.checking.context import Context, Leading, parse_leading
from specguard.checking.engine import Engine

__all__ = ["Context", "Engine", "Leading", "parse_leading"]
