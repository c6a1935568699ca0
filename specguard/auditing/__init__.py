"""Judging a whole source: the checker on every chunk, the rules that only saved data needs, and the result."""

from specguard.auditing.results import Audit, Tally
from specguard.auditing.scanning import scan

__all__ = ["Audit", "Tally", "scan"]
