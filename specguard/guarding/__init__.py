"""Standing between a program and its buffer: policy, counters and the subclass machinery."""

from specguard.guarding.api import contents
from specguard.guarding.counters import Stats
from specguard.guarding.guard import Guard
from specguard.guarding.interceptor import Interceptor, intercepts
from specguard.guarding.port import Port

__all__ = ["Guard", "Interceptor", "Port", "Stats", "contents", "intercepts"]
