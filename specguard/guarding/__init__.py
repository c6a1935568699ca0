"""Standing between a program and its buffer: the guard, its policy and counters, and the guarded classes."""

from specguard.guarding.counters import Stats
from specguard.guarding.guard import Guard
from specguard.guarding.interceptor import Call, Interceptor, intercepts
from specguard.guarding.library import Library

__all__ = ["Call", "Guard", "Interceptor", "Library", "Stats", "intercepts"]
