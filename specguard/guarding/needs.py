"""Reporting, when a guard is built, whatever would keep it from doing its work."""

from __future__ import annotations

import gc
from types import ModuleType
from typing import Any

from specguard.guarding.interceptor import Interceptor
from specguard.guarding.settings import settings_of
from specguard.report import warn
from specguard.report.text import listing

#: How many objects deep a wrapper may hold the method that it wraps.
_DEEPEST = 5


def has(cls: type, name: str) -> bool:
    """Whether the class or a base defines the name, guarded subclasses aside. Metaclasses do not count."""
    return any(name in vars(base) for base in cls.__mro__ if "__specguard__" not in vars(base))


def set_up(buffer: Any, interceptor: Interceptor) -> None:
    cls, own, subject = type(buffer), getattr(buffer, "__dict__", {}), interceptor.guard.policy.subject
    handlers = interceptor.handlers(cls, settings_of(cls) or interceptor.guard.settings)
    for name in handlers:
        if has(cls, name) and name in own and not calls_guarded_method(own[name]):
            raise TypeError(
                f"specguard cannot intercept {subject}.{name}: the object has an attribute of that name, which "
                "hides the method of its class.\nFix: make the choice inside the method, or guard the class "
                "and name the methods that the attribute is set to."
            )
    methods = {*handlers, *interceptor.empties, *interceptor.loaders}.difference(interceptor.optional)
    lacks = [f"{name}()" for name in sorted(methods) if not has(cls, name)]
    lacks += [name for name in interceptor.attributes if name not in own and not has(cls, name)]
    problem = f"{subject} has no {listing(lacks, 20)}, which specguard expects of this library"
    try:
        interceptor.unchecked(interceptor.setup, buffer)
    except AttributeError as error:
        if not lacks:
            raise
        raise TypeError(
            f"{problem}, so it cannot be guarded.\nFix: upgrade the library, or specguard."
        ) from error
    if lacks:
        warn(
            f"{problem}. Data that takes another way is not checked.\nFix: upgrade the library, or specguard."
        )


def calls_guarded_method(function: Any) -> bool:
    """Whether `function` holds a guarded method, as `tf.function(self.push)` does in a guarded class."""
    level, seen = [function], set[int]()
    for _ in range(_DEEPEST):
        if any("__specguard_method__" in getattr(x, "__dict__", ()) for x in level if type(x) is type(has)):
            return True
        # Classes, modules and the guarded objects themselves would lead to every method.
        level = [x for x in level if not (isinstance(x, type | ModuleType) or settings_of(type(x)))]
        level = [x for x in gc.get_referents(*level) if id(x) not in seen and not _is_globals(x)]
        seen.update(map(id, level))
    return False


def _is_globals(x: Any) -> bool:
    return type(x) is dict and "__name__" in x and "__spec__" in x
