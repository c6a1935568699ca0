"""Hypothesis strategies for specs, for data that conforms, and for data with one known fault.

Nothing here calls the checker or its helpers. The two work out what a spec allows independently, so that
each is a test of the other.
"""

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError("generating data needs Hypothesis: pip install hypothesis") from error

from specguard.strategies.conforming import records
from specguard.strategies.declarations import specs
from specguard.strategies.planting import faulty_records

__all__ = ["faulty_records", "records", "specs"]
