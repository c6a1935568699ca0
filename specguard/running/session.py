"""A stretch of a program during which every known buffer is guarded as it is built."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from specguard.report import SpecError, ValidationError
from specguard.report.text import escape
from specguard.running.constructors import Constructors
from specguard.running.imports import ImportWatch
from specguard.running.options import Named
from specguard.running.run_log import Entry, RunLog

if TYPE_CHECKING:
    from specguard.guarding import Guard, Interceptor
    from specguard.guarding.settings import Settings
    from specguard.running.automatic import AutomaticGuards

_GUARD_MODULE = "specguard.guarding.guard"


class Session:
    """specguard's own guards are imported only once the program has imported a library that needs them."""

    def __init__(
        self,
        log: RunLog,
        libraries: Iterable[str],
        spec: Any,
        on_violation: str,
        classes: Iterable[Named],
        spec_option: str = "--spec",
        strict: bool = False,
        ignore: Iterable[str] = (),
    ) -> None:
        self._log, self._libraries = log, frozenset(libraries)
        self._spec, self._on_violation, self._spec_option = spec, on_violation, spec_option
        self._levels = {"strict": strict, "ignore": tuple(ignore)}
        self.named = list(classes)
        self._found: dict[type, Named] = {}
        self._guards: AutomaticGuards | None = None
        self._listeners: list[Any] = []
        self._said: set[str] = set()
        self._constructors = Constructors(self._built)
        self._imports = ImportWatch(self._wanted, self._loaded)

    def start(self) -> None:
        self._imports.start()

    def stop(self) -> None:
        """Undo everything: classes are as they were, and the buffers that are still alive are bare."""
        self._imports.stop()
        self._constructors.stop()
        if self._heard in self._listeners:
            self._listeners.remove(self._heard)
        if self._guards is not None:
            self._guards.release()

    def missing(self) -> list[Named]:
        """The named classes that never appeared."""
        return [named for named in self.named if named not in self._found.values()]

    def defined(self, cls: Any, named: Named) -> None:
        """Guard the objects of a hand-written class from now on."""
        if isinstance(cls, type):
            self._found[cls] = named
            try:
                self._constructors.watch(cls)
            except TypeError:
                self._log.refused(escape(named), "", "a built-in class cannot be hooked; name a subclass")

    def _wanted(self, name: str) -> bool:
        known = name == _GUARD_MODULE or name.partition(".")[0] in self._libraries
        return known or any(name == named.module for named in self.named)

    def _loaded(self, name: str, module: ModuleType) -> None:
        members, library = getattr(module, "__dict__", {}), name.partition(".")[0]
        if name == _GUARD_MODULE:
            self._listeners = module.LISTENERS
            self._listeners.append(self._heard)
        if library in self._libraries:
            from specguard.guarding.library import library as known_library

            for class_name, kind in known_library(library).interceptors.items():
                cls = members.get(class_name)
                if kind.automatic and isinstance(cls, type) and cls.__module__.partition(".")[0] == library:
                    with contextlib.suppress(TypeError):  # a native class of the same name, as Reverb has
                        self._constructors.watch(cls)
        for named in self.named:
            if named.module == name != "__main__":
                self.defined(members.get(named.name), named)

    @functools.cached_property
    def _settings(self) -> Settings:
        from specguard.guarding.settings import parse

        return parse(self._spec, self._on_violation, **self._levels)

    def _settings_for(self, cls: type) -> Settings | None:
        from specguard.guarding.library import find
        from specguard.guarding.settings import parse

        named = next((self._found[base] for base in cls.__mro__ if base in self._found), None)
        if named is not None:
            return parse(
                self._settings.spec,
                self._on_violation,
                insert=named.insert,
                sample=named.sample,
                **self._levels,
            )
        kind = find(cls, self._settings)
        return self._settings if kind is not None and kind.automatic else None

    def _built(self, buffer: Any) -> None:
        from specguard.running.automatic import AutomaticGuards, guarded_parts

        cls = type(buffer)
        settings = None if hasattr(cls, "__specguard__") else self._settings_for(cls)
        if settings is None:
            return
        guards = self._guards = self._guards or AutomaticGuards(self._spec_option)
        parts = guarded_parts(buffer)
        if not all(map(guards.owns, parts)):
            return  # the program guards a part of it, perhaps with adapters, which ours would preempt
        name, place = escape(cls.__name__), self._place()
        try:
            interceptor = guards.add(buffer, settings)
        except Exception as error:
            reason = escape(str(error).partition("\n")[0] or type(error).__name__)
            self._log.refused(name, place, reason)
            # A buffer that contradicts the user's spec is a finding. Anything else is our own limit.
            if isinstance(error, ValidationError) or (
                isinstance(error, SpecError) and error._is_contradiction
            ):
                raise
            if reason not in self._said:  # now, and not only after a night of training
                self._said.add(reason)
                logging.getLogger("specguard").warning("specguard: %s is not guarded: %s", name, reason)
            return
        self._log.open(interceptor.guard.counters, name, place)
        self._subordinate(parts, interceptor)

    def _subordinate(self, parts: list[Interceptor], holder: Interceptor) -> None:
        for part in parts:
            if self._guards and self._guards.owns(part) and part.guard.counters is not holder.guard.counters:
                self._guards.subordinate(part, holder)
                self._log.set_aside(part.guard.counters)

    def _heard(self, guard: Guard, direction: str, record: Any) -> None:
        entry = self._log.entries.get(guard.counters) or self._adopted(guard)
        entry.begun(guard, direction, record)

    def _adopted(self, guard: Guard) -> Entry:
        """The entry for a guard that the program built itself, at its first call."""
        from specguard.guarding.attachment import guarded_objects
        from specguard.running.automatic import guarded_parts

        name, place = guard.policy.subject, ""
        for buffer, interceptor in guarded_objects():
            if interceptor.guard.counters is guard.counters:
                name = escape(type(buffer).__name__) if interceptor.guard is guard else name
                self._subordinate(guarded_parts(buffer), interceptor)
                replaced = self._guards and self._guards.given.get(id(buffer))
                if replaced:
                    self._log.set_aside(replaced)
                    place = self._log.entries[replaced].place
        return self._log.open(guard.counters, name, place)

    def _place(self) -> str:
        """The program's own line that is running."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
            foreign = package in ("specguard", *self._libraries) or package in sys.stdlib_module_names
            if not (foreign or "-packages" in file or file.startswith("<")):
                return f"{escape(os.path.basename(file))}:{frame.f_lineno}"
            frame = frame.f_back
        return ""
