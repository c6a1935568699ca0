"""Watching the classes of the libraries that come through `specguard.extend`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from specguard import registry

if TYPE_CHECKING:
    from specguard.running.stand_ins import StandIns


class OutsideClasses:
    """Calls `watch(cls)` for each such class, once it exists. `watch` raises `TypeError` for a compiled class."""

    def __init__(self, names: Iterable[Sequence[str]], watch: Callable[[type], None]) -> None:
        """`names` are those known so far. They are given, so that no extension is imported before it is needed."""
        self._names = {(package, name) for package, name in names}
        self._watch = watch
        self._stand_ins: StandIns | None = None

    def start(self) -> None:
        registry.LISTENERS.append(self._registered)
        for kind in set(registry.INTERCEPTORS.values()):
            for cls in kind.public.classes:
                if isinstance(cls, type):  # it may be in no module, as one that a function defines
                    self._watch_family(cls)

    def stop(self) -> None:
        if self._registered in registry.LISTENERS:
            registry.LISTENERS.remove(self._registered)
        if self._stand_ins is not None:
            self._stand_ins.restore()

    def covers(self, cls: type) -> bool:
        return bool(self._names) and any(registry.name_of(base) in self._names for base in cls.__mro__)

    def may_be_in(self, module: str) -> bool:
        return any(module.partition(".")[0] == package for package, _ in self._names)

    def loaded(self, name: str, module: Any) -> None:
        members = getattr(module, "__dict__", {})
        for class_name in list(self._names) if self.may_be_in(name) else ():
            cls = members.get(class_name[1])
            if isinstance(cls, type) and registry.name_of(cls) == class_name:
                self._watch_family(cls)

    def _registered(self, class_name: registry.ClassName, cls: type | None) -> None:
        is_new = class_name not in self._names
        self._names.add(class_name)
        if cls is not None:
            self._watch_family(cls)
        elif is_new:
            for name, module in list(sys.modules.items()):
                self.loaded(name, module)

    def _watch_family(self, cls: type) -> None:
        try:
            self._watch(cls)
        except TypeError:
            from specguard.running.stand_ins import StandIns

            self._stand_ins = self._stand_ins or StandIns()
            subclasses: list[type] = type.__subclasses__(cls)
            self._watch(self._stand_ins.replace(cls))
            for subclass in subclasses:
                self._watch_family(subclass)
