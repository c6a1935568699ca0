"""A stretch of a program during which every known buffer is guarded, and hand-written ones are looked for."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from specguard import registry
from specguard.report import SpecError, ValidationError
from specguard.report.text import escape
from specguard.running import callers, recognition
from specguard.running.classes import ClassWatch
from specguard.running.constructors import Constructors
from specguard.running.discovery import Discovery, module_of
from specguard.running.imports import ImportWatch
from specguard.running.methods import MethodHook
from specguard.running.options import Named, Switches
from specguard.running.outside import OutsideClasses
from specguard.running.run_log import Entry, RunLog

if TYPE_CHECKING:
    from specguard.guarding import Guard, Interceptor
    from specguard.guarding.settings import Settings
    from specguard.running.automatic import AutomaticGuards

_GUARD_MODULE = "specguard.guarding.guard"


class Session:
    """Between `start` and `stop`, it watches imports, class statements and constructors for buffers to guard.

    specguard's own guards are imported only once the program has imported a library that needs them.
    """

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
        *,
        switches: Switches,
        outside: Iterable[Sequence[str]] | None = None,
    ) -> None:
        """`outside` names the classes that extensions guard. By default, the extensions are loaded and asked."""
        self._log, self._libraries = log, frozenset(libraries)
        self._spec, self._on_violation, self._spec_option = spec, on_violation, spec_option
        self._options = {"strict": strict, "ignore": tuple(ignore), "trace_samples": switches.trace_samples}
        self._options["values"] = "deferred" if switches.deferred else True
        self._switches = switches
        #: Told of each insert that a guard is about to check.
        self.on_insert: Callable[[Guard], None] | None = None
        self.named = list(classes)
        self._found: dict[type, Named] = {}
        self._guards: AutomaticGuards | None = None
        self._listeners: list[Any] = []
        self._warned_of: set[str] = set()
        self._constructors = Constructors(self._guard_new)
        self._outside = OutsideClasses(
            registry.interceptors() if outside is None else outside, self._constructors.watch
        )
        self._imports = ImportWatch(self._wants_module, self._module_loaded)
        self._classes = ClassWatch(self._wants_class, self._class_defined, self._libraries)
        #: For each named class whose decorators have yet to run, the hook that waits for its first insert.
        self._waiting: dict[type, MethodHook] = {}
        self._discovery = Discovery(
            log,
            self._libraries,
            lambda: self._settings,
            self._is_spoken_for,
            spec_option.removesuffix("spec"),
        )

    def start(self) -> None:
        self._outside.start()
        self._imports.start()
        if self._switches.discover or self.named:
            self._classes.start()
        if self._switches.discover:
            self._discovery.consider_existing()

    def stop(self) -> None:
        """Undo everything: classes are as they were, and the buffers that are still alive are bare."""
        self._imports.stop()
        self._classes.stop()
        self._discovery.stop()
        self._constructors.stop()
        self._outside.stop()
        while self._waiting:
            self._waiting.popitem()[1].remove()
        if self._on_call in self._listeners:
            self._listeners.remove(self._on_call)
        if self._guards is not None:
            self._guards.release()

    def missing(self) -> list[Named]:
        """The named classes that never appeared."""
        return [named for named in self.named if named not in self._found.values()]

    def watch_named(self, cls: Any, named: Named) -> None:
        """Guard the objects of a hand-written class from now on."""
        if isinstance(cls, type):
            self._found[cls] = named
            if (hook := self._waiting.pop(cls, None)) is not None:
                hook.remove()
            try:
                self._constructors.watch(cls)
            except TypeError:
                self._log.not_guarded(escape(named), "", "a built-in class cannot be hooked; name a subclass")

    def _named(self, cls: type) -> Named | None:
        return next((one for one in self.named if one[:2] == (module_of(cls), cls.__name__)), None)

    def _is_spoken_for(self, cls: type) -> bool:
        """Whether the user or an extension has said how to guard the class, so that it is not to be guessed."""
        return self._outside.covers(cls) or any(
            self._named(base) or base in self._found for base in cls.__mro__
        )

    def _wants_class(self, body: CodeType) -> bool:
        named = any(one.name == body.co_name for one in self.named)
        return named or (self._switches.discover and recognition.body_may_be_buffer(body))

    def _class_defined(self, cls: type, decorated: bool) -> None:
        named = self._named(cls)
        if named is None:
            if self._switches.discover:
                self._discovery.consider(cls)
        elif not decorated:
            self.watch_named(cls, named)
        elif inspect.isfunction(vars(cls).get(named.insert)):
            # A hook on its constructor would keep `@dataclass` from writing one.
            self._found[cls] = named
            self._waiting[cls] = MethodHook(cls, named.insert, functools.partial(self._first_insert, cls))

    def _first_insert(self, cls: type, hook: MethodHook, buffer: Any, args: Any, kwargs: Any) -> Any:
        """Start to guard a decorated class at its first insert, if the end of its module's import has not done so.

        That is the case for a class that is defined inside a function, for example.
        """
        __tracebackhide__ = True
        if cls in self._waiting and isinstance(buffer, cls):
            self.watch_named(cls, self._found[cls])
            self._guard_new(buffer)
            return getattr(type(buffer), hook.name)(buffer, *args, **kwargs)
        return hook.original(buffer, *args, **kwargs)

    def _wants_module(self, name: str) -> bool:
        known = name == _GUARD_MODULE or name.partition(".")[0] in self._libraries
        return known or self._outside.may_be_in(name) or any(name == named.module for named in self.named)

    def _module_loaded(self, name: str, module: ModuleType) -> None:
        members, library = getattr(module, "__dict__", {}), name.partition(".")[0]
        if name == _GUARD_MODULE:
            self._listeners = module.LISTENERS
            self._listeners.append(self._on_call)
        if library in self._libraries:
            from specguard.guarding.library import library as known_library

            for class_name, kind in known_library(library).interceptors.items():
                cls = members.get(class_name)
                wanted = kind.automatic or self._is_wanted_env(kind)
                if wanted and isinstance(cls, type) and cls.__module__.partition(".")[0] == library:
                    with contextlib.suppress(TypeError):  # a native class of the same name, as Reverb has
                        self._constructors.watch(cls)
        self._outside.loaded(name, module)
        for named in self.named:
            if named.module == name != "__main__":
                self.watch_named(members.get(named.name), named)

    @functools.cached_property
    def _settings(self) -> Settings:
        from specguard.guarding.settings import parse

        return parse(self._spec, self._on_violation, **self._options)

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
                **self._options,
            )
        kind = find(cls, self._settings)
        return self._settings if kind is not None and (kind.automatic or self._is_wanted_env(kind)) else None

    def _is_wanted_env(self, kind: type[Interceptor]) -> bool:
        if not self._switches.envs:
            return False
        from specguard.libraries._envs import EnvInterceptor

        return issubclass(kind, EnvInterceptor)

    def _guard_new(self, buffer: Any) -> None:
        from specguard.guarding.fields import FieldInterceptor
        from specguard.guarding.library import find
        from specguard.running.automatic import AutomaticGuards
        from specguard.running.parts import guarded_parts

        cls = type(buffer)
        settings = None if hasattr(cls, "__specguard__") else self._settings_for(cls)
        if settings is None:
            return
        kind = find(cls, settings)
        if kind is not None and issubclass(kind, FieldInterceptor) and not kind.is_finished(buffer):
            return
        guards = self._guards = self._guards or AutomaticGuards(self._spec_option)
        parts = guarded_parts(buffer)
        if not all(map(guards.owns, parts)):
            return  # the program guards a part of it, perhaps with adapters, which ours would preempt
        name, place = escape(cls.__name__), callers.own_line(self._libraries)
        try:
            interceptor = guards.add(buffer, settings)
        except Exception as error:
            reason = escape(str(error).partition("\n")[0] or type(error).__name__)
            self._log.not_guarded(name, place, reason)
            # A buffer that contradicts the user's spec is a finding. Anything else is our own limit.
            if isinstance(error, ValidationError) or (
                isinstance(error, SpecError) and error._is_contradiction
            ):
                raise
            if reason not in self._warned_of:  # now, and not only after a night of training
                self._warned_of.add(reason)
                logging.getLogger("specguard").warning("specguard: %s is not guarded: %s", name, reason)
            return
        self._log.open(interceptor.guard.counters, name, place)
        self._subordinate(parts, interceptor)

    def _subordinate(self, parts: list[Interceptor], holder: Interceptor) -> None:
        for part in parts:
            if self._guards and self._guards.owns(part) and part.guard.counters is not holder.guard.counters:
                self._guards.subordinate(part, holder)
                self._log.set_aside(part.guard.counters)

    def _on_call(self, guard: Guard, direction: str, record: Any) -> None:
        entry = self._log.entries.get(guard.counters) or self._open_entry(guard)
        entry.begin_call(guard, direction, record)
        if self.on_insert is not None and direction == "insert":
            self.on_insert(guard)

    def _open_entry(self, guard: Guard) -> Entry:
        """The entry for a guard that the program built itself, at its first call."""
        from specguard.guarding.attachment import guarded_objects
        from specguard.running.parts import guarded_parts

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
