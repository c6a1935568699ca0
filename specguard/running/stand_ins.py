"""Subclasses that take the place of a library's compiled classes while a session lasts.

A compiled class, such as one of Cython's, can be given no hook, and its objects cannot change their class. So a plain
subclass is put under its name, in every module but the one that defines it.
"""

from __future__ import annotations

import copyreg
import operator
import sys
from types import ModuleType
from typing import Any

from specguard.guarding import stored
from specguard.guarding.subclass import GuardedType

_COMPILED = "__specguard_compiled__"


class _StandInType(GuardedType):
    """A stand-in counts the same objects and classes as its own as the compiled class does."""

    def __instancecheck__(cls, instance: Any) -> bool:
        compiled = vars(cls).get(_COMPILED)
        return isinstance(instance, compiled) if compiled else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        compiled = vars(cls).get(_COMPILED)
        return issubclass(subclass, compiled) if compiled else super().__subclasscheck__(subclass)


def _reduce(cls: type) -> Any:
    """A pickle names the compiled class, and so loads without specguard."""
    compiled = vars(cls).get(_COMPILED)
    return (operator.getitem, ((compiled,), 0)) if compiled else stored.reduce_class(cls)


copyreg.pickle(_StandInType, _reduce)


class StandIns:
    def __init__(self) -> None:
        self._by_compiled: dict[type, type] = {}

    def replace(self, compiled: type) -> type:
        """The stand-in, which is now wherever `compiled` has been imported."""
        if compiled not in self._by_compiled:
            members = {name: getattr(compiled, name) for name in ("__module__", "__qualname__", "__doc__")}
            self._by_compiled[compiled] = _StandInType(
                compiled.__name__, (compiled,), {**members, _COMPILED: compiled}
            )
        _rebind(compiled, self._by_compiled[compiled])
        return self._by_compiled[compiled]

    def restore(self) -> None:
        while self._by_compiled:
            compiled, stand_in = self._by_compiled.popitem()
            _rebind(stand_in, compiled)


def _rebind(old: type, new: type) -> None:
    for name, module in list(sys.modules.items()):
        if name != old.__module__ and issubclass(type(module), ModuleType):
            members = object.__getattribute__(module, "__dict__")  # a lazy module would load at `vars`
            members.update({key: new for key, value in list(members.items()) if value is old})
