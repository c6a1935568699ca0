"""Standing between a program and its buffer: policy, counters and the subclass machinery."""

from specguard.guarding.api import contents, guard, stats
from specguard.guarding.counters import Stats
from specguard.guarding.integration import Integration, door
from specguard.guarding.keeper import Guard
from specguard.guarding.port import Port

__all__ = ["Guard", "Integration", "Port", "Stats", "contents", "door", "guard", "stats"]
