"""Results and errors, and how they read."""

from specguard.report.errors import SpecError, SpecWarning, ValidationError, warn
from specguard.report.results import CODES, OK, Report, Violation
from specguard.report.text import Path

__all__ = [
    "CODES",
    "OK",
    "Path",
    "Report",
    "SpecError",
    "SpecWarning",
    "ValidationError",
    "Violation",
    "warn",
]
