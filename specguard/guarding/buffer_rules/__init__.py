"""The rules that need to know the buffer, and not only its steps: its priorities, its capacity, and what went in."""

from specguard.guarding.buffer_rules import capacity, priorities
from specguard.guarding.buffer_rules.samples import SampleRules

__all__ = ["SampleRules", "capacity", "priorities"]
