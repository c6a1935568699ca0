"""Guards added by `specguard run` and `pytest --specguard`. They are removed when a buffer is pickled."""

from __future__ import annotations

import copyreg
import sys
import weakref
from typing import Any

from specguard.guarding import Interceptor, policy, stored
from specguard.guarding.attachment import attached, guarded_objects
from specguard.guarding.fields import FieldInterceptor
from specguard.guarding.objects import guard_object
from specguard.guarding.settings import Settings
from specguard.guarding.subclass import bare


class AutomaticGuards:
    def __init__(self, spec_option: str) -> None:
        self._spec_option = spec_option
        #: The counters of these guards. Writers and datasets that a buffer makes share them.
        self._counters: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The counters that each buffer was given, by its id. The program may have guarded it anew since.
        self.given: dict[int, Any] = {}
        self._classes: set[type] = set()
        #: These live in a buffer's functions, which may outlast it.
        self._of_functions: weakref.WeakSet[FieldInterceptor] = weakref.WeakSet()

    def owns(self, interceptor: Interceptor | None) -> bool:
        return interceptor is not None and interceptor.guard.counters in self._counters

    def add(self, buffer: Any, settings: Settings) -> Interceptor:
        """Guard `buffer` in place."""
        if guard_object(buffer, settings) is not buffer:
            raise TypeError(
                "its class cannot be swapped, as with __slots__; call specguard.guard on the class"
            )
        interceptor = attached(buffer)
        assert interceptor is not None
        self.given[id(buffer)] = interceptor.guard.counters
        weakref.finalize(buffer, self.given.pop, id(buffer), None)
        self._counters.add(interceptor.guard.counters)
        policy.AUTOMATIC[interceptor.guard.counters] = self._spec_option
        if isinstance(interceptor, FieldInterceptor):
            self._of_functions.add(interceptor)
        else:
            self._classes.add(type(buffer))
            copyreg.pickle(type(buffer), self._reduce)
        return interceptor

    def subordinate(self, part: Interceptor, holder: Interceptor) -> None:
        """From now on, `part` checks only the calls that do not come through `holder`."""
        part.holders.append(weakref.ref(holder))

    def release(self) -> None:
        for buffer, interceptor in guarded_objects():
            if self.owns(interceptor):
                # It stays attached, and idle, for those who still hold one of its bound methods.
                interceptor.ready = False
                object.__setattr__(buffer, "__class__", bare(type(buffer)))
        for each in self._of_functions:
            each.retired = True
        for cls in self._classes:
            copyreg.dispatch_table.pop(cls, None)

    def _reduce(self, buffer: Any) -> Any:
        """A saved buffer is bare, to load without specguard. One sent to a new process keeps its guard."""
        context = sys.modules.get("multiprocessing.context")
        if not self.owns(attached(buffer)) or (context and context.get_spawning_popen()):
            return stored.reduce(buffer, 4)
        base: Any = bare(type(buffer))
        constructor, arguments, *rest = base.__reduce_ex__(buffer, 4)
        constructor, *arguments = (
            base if part is type(buffer) else part for part in (constructor, *arguments)
        )
        # pickle allows `__newobj__` only with the object's own class.
        if constructor is vars(copyreg)["__newobj__"]:
            constructor = base.__new__
            if constructor is object.__new__:
                constructor, arguments = vars(copyreg)["_reconstructor"], [base, object, None]
        return constructor, tuple(arguments), *rest
