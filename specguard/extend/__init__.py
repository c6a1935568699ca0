"""Teach specguard another library's buffers, or a rule of your own.

Subclass `Library` or `Rule`. Then pass the class to `register`, or name it in an entry point of your package, in the
group `specguard.extensions`.
"""

from specguard.extend.layout import Layout
from specguard.extend.library import Library
from specguard.extend.registration import register
from specguard.extend.rule import Rule, Steps

__all__ = ["Layout", "Library", "Rule", "Steps", "register"]
