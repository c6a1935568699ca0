"""The one pipeline behind every verdict: the engine for a single record, then the rules across fields and steps."""

from specguard.checking.checker import Checker, Verdict
from specguard.checking.engine import Engine
from specguard.checking.layout import Form, Layout, Leading, Order, parse_leading
from specguard.checking.levels import Levels
from specguard.checking.reviewer import Pace

__all__ = [
    "Checker",
    "Engine",
    "Form",
    "Layout",
    "Leading",
    "Levels",
    "Order",
    "Pace",
    "Verdict",
    "parse_leading",
]
