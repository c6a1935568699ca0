"""Finding hand-written buffers: their classes as they are defined, and each object at its first insert."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Collection
from types import FunctionType
from typing import TYPE_CHECKING, Any

from specguard.report.text import escape, first_line_of
from specguard.running import recognition
from specguard.running.callers import GUARD_MODULES, is_called_from, own_line
from specguard.running.classes import existing_classes
from specguard.running.methods import MethodHook
from specguard.running.options import Named
from specguard.running.recognition import Candidate
from specguard.running.run_log import RunLog

if TYPE_CHECKING:
    from specguard.guarding.settings import Settings
    from specguard.libraries.custom.found import FoundBuffer

#: A guard takes milliseconds to learn its buffer, and some programs build a new one for each step.
_MOST_OBJECTS = 100
#: How many inserts may hold nothing like a step before the method is left alone.
_MOST_TRIES = 10
_EMPTIES = ("clear", "reset", "clear_memory", "reset_memory", "clear_buffer", "reset_buffer")
#: By id. pytest looks over all classes before each test, and nearly all have been ruled out before.
_NO_BUFFERS: dict[int, weakref.ref[type]] = {}


class Discovery:
    def __init__(
        self,
        log: RunLog,
        libraries: Collection[str],
        settings: Callable[[], Settings],
        is_named: Callable[[type], bool],
        prefix: str,
    ) -> None:
        """`is_named` tells the classes that the user or an extension has named.

        `prefix` begins each flag: "--" or "--specguard-".
        """
        self._log, self._libraries, self._settings = log, libraries, settings
        self._is_named, self._prefix = is_named, prefix
        #: By their function. Each is for every class that inherits it.
        self._hooks: dict[Any, MethodHook] = {}
        #: By id, each object that has had an insert, with its guard or with None if it is left alone.
        self._objects: dict[int, tuple[weakref.ref[Any], FoundBuffer | None]] = {}
        self._candidates: dict[type, Candidate | None] = {}
        self._counts: collections.Counter[type] = collections.Counter()
        self._tries: collections.Counter[tuple[type, str]] = collections.Counter()
        self._said: set[tuple[str, str]] = set()
        #: The classes of which an object went unguarded because its insert was traced, with the reason.
        self._unread: dict[type, str] = {}

    def consider_existing(self) -> None:
        for cls in [cls for cls in existing_classes() if id(cls) not in _NO_BUFFERS]:
            self.consider(cls)

    def consider(self, cls: type) -> None:
        """Hook the methods of a class that looks like a buffer, or list it as a near miss."""
        with contextlib.suppress(Exception):  # a class that cannot be read or changed is left as it is
            candidate = (
                recognition.recognise(cls, self._libraries) if recognition.may_be_buffer(cls) else None
            )
            if candidate is None:
                _NO_BUFFERS[id(cls)] = weakref.ref(cls, functools.partial(_NO_BUFFERS.pop, id(cls)))
            if candidate is None or hasattr(cls, "__specguard__") or self._is_named(cls):
                return
            if candidate.doubt:
                self._near_miss(cls, candidate, candidate.doubt)
                return
            for names, handler in (
                (candidate.insert, self._insert),
                (candidate.sample, self._sample),
                (_EMPTIES, self._empty),
            ):
                for name in names:
                    member = inspect.getattr_static(cls, name, None)
                    if name in _EMPTIES and not _is_plain_method(member):
                        continue
                    if member not in self._hooks:
                        hook = MethodHook(cls, name, handler)
                        self._hooks[hook.function] = hook
            if not recognition.is_installed(cls):
                self._log.near_miss(escape(cls.__name__), "its insert method was never called", unused=True)

    def stop(self) -> None:
        for hook in self._hooks.values():
            hook.remove()
        self._objects.clear()

    def _guard_of(self, buffer: Any) -> FoundBuffer | None:
        entry = self._objects.get(id(buffer))
        # The program may have guarded it since.
        return None if entry is None or hasattr(type(buffer), "__specguard__") else entry[1]

    def _insert(self, hook: MethodHook, buffer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        found = self._guard_of(buffer)
        if id(buffer) not in self._objects or (found and found.is_new(hook.original)):
            try:
                found = self._first_insert(hook, buffer, args, kwargs)
            except Exception as error:
                found = self._candidates[type(buffer)] = None
                self._failed(type(buffer).__name__, own_line(self._libraries), error)
        if found is None:
            return hook.original(buffer, *args, **kwargs)
        return found.insert(hook.original, buffer, args, kwargs)

    def _sample(self, hook: MethodHook, buffer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if (found := self._guard_of(buffer)) is None:
            return hook.original(buffer, *args, **kwargs)
        return found.sample(hook.name, functools.partial(hook.original, buffer, *args, **kwargs))

    def _empty(self, hook: MethodHook, buffer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if (found := self._guard_of(buffer)) is not None:
            found.emptied()
        return hook.original(buffer, *args, **kwargs)

    def _candidate(self, cls: type) -> Candidate | None:
        if cls not in self._candidates:
            taken = hasattr(cls, "__specguard__") or self._is_named(cls)
            candidate = None if taken else recognition.recognise(cls, self._libraries)
            self._candidates[cls] = None if candidate is None or candidate.doubt else candidate
        return self._candidates[cls]

    def _first_insert(
        self, hook: MethodHook, buffer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> FoundBuffer | None:
        """The guard of an object, once it is ready for this method. None leaves the call unchecked."""
        cls, key = type(buffer), id(buffer)
        candidate, found = self._candidate(cls), self._guard_of(buffer)
        if candidate is None or self._tries[cls, hook.name] >= _MOST_TRIES:
            return found
        if not cls.__weakrefoffset__:
            self._candidates[cls] = None
            self._log.not_guarded(
                escape(cls.__name__),
                own_line(self._libraries),
                "it has __slots__; call specguard.guard on the class",
            )
            return None
        # It is called with the dead reference, which `pop` takes as its default.
        forget = functools.partial(self._objects.pop, key)
        if found is None and (
            is_called_from(GUARD_MODULES, sys._getframe()) or self._holds_buffer(buffer, candidate)
        ):
            self._objects[key] = weakref.ref(buffer, forget), None
            return None
        if found is None and self._counts[cls] >= _MOST_OBJECTS:
            self._candidates[cls] = None
            reason = f"those after the first {_MOST_OBJECTS}{self._advice(cls, candidate)}"
            self._log.not_guarded(escape(cls.__name__), "", reason)
            return None
        from specguard.guarding import policy
        from specguard.libraries.custom.first_insert import UNREADABLE
        from specguard.libraries.custom.found import FoundBuffer

        name, place = escape(cls.__name__), own_line(self._libraries)
        new = found or FoundBuffer(self._settings(), name, functools.partial(self._failed, name, place))
        if doubt := new.add_method(hook.name, hook.original, buffer, args, kwargs, candidate.is_holder):
            self._tries[cls, hook.name] += 1
            if found is None and candidate.is_holder:
                self._near_miss(cls, candidate._replace(insert=(hook.name,)), doubt)
            if doubt.startswith(UNREADABLE):
                self._unread[cls] = doubt + self._advice(cls, candidate)
                self._list_unread(cls)
            return found
        if found is None:
            self._counts[cls] += 1
            self._hook_priorities(cls)
            policy.AUTOMATIC[new.counters] = f"{self._prefix}spec"
            self._log.open(new.counters, name, place)
            self._objects[key] = weakref.ref(buffer, forget), new
            self._list_unread(cls)
        return new

    def _list_unread(self, cls: type) -> None:
        """Say that some objects of a class went unguarded. If others are guarded, no near miss would say so."""
        if self._counts[cls] and cls in self._unread and (cls.__name__, "unread") not in self._said:
            self._said.add((cls.__name__, "unread"))
            self._log.not_guarded(escape(cls.__name__), "", self._unread[cls])

    def _hook_priorities(self, cls: type) -> None:
        from specguard.libraries.custom import priorities

        for name, parameter in priorities.updates(cls).items():
            member = inspect.getattr_static(cls, name)
            if _is_plain_method(member) and member not in self._hooks:
                hook = MethodHook(cls, name, functools.partial(self._update, parameter))
                self._hooks[hook.function] = hook

    def _update(
        self, parameter: Any, hook: MethodHook, buffer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        if (found := self._guard_of(buffer)) is not None:
            found.check_priorities(hook.name, parameter, buffer, args, kwargs)
        return hook.original(buffer, *args, **kwargs)

    def _holds_buffer(self, buffer: Any, candidate: Candidate) -> bool:
        """Whether to leave this object alone, since it holds a guarded buffer, or is an agent that holds a buffer."""
        from specguard.running.parts import guarded_parts, parts

        if any(part.automatic for part in guarded_parts(buffer)):
            return True
        kinds = () if candidate.is_holder else {type(part) for part in parts(buffer)}
        return any(inner.is_holder for inner in filter(None, map(self._candidate, kinds)))

    def _failed(self, name: str, place: str, error: Exception) -> None:
        cause = first_line_of(error)
        self._log.not_guarded(escape(name), place, f"from where its guard failed ({escape(cause[:300])})")

    def _near_miss(self, cls: type, candidate: Candidate, doubt: str) -> None:
        line = escape(cls.__name__), doubt + self._advice(cls, candidate)
        if line not in self._said:
            self._said.add(line)
            self._log.near_miss(*line)

    def _advice(self, cls: type, candidate: Candidate) -> str:
        if not candidate.insert:
            return ""
        named = Named(module_of(cls), cls.__name__, candidate.insert[0], next(iter(candidate.sample), None))
        return f"; pass {self._prefix}class {escape(named.as_option())}"


def module_of(cls: type) -> str:
    """The class's module as `--class` names it. A spawned worker's script and a notebook's cell count as the script."""
    module = str(cls.__module__)
    return "__main__" if module in ("__mp_main__", "builtins") else module


def _is_plain_method(member: Any) -> bool:
    is_function = type(member) is FunctionType and not inspect.iscoroutinefunction(member)
    return is_function or member in (list.clear, collections.deque.clear)
