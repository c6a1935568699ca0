"""Reporting, when a guard is built, whatever would keep it from doing its work."""

from __future__ import annotations

import gc
from types import FunctionType, MethodType, ModuleType
from typing import Any

from specguard.guarding.interceptor import Interceptor
from specguard.guarding.library import Installed, installed
from specguard.guarding.settings import settings_of
from specguard.report import warn
from specguard.report.text import escape, listing

#: How many objects deep a wrapper may hold the method that it wraps.
_DEEPEST = 5
#: What this process has been told: a library, with the names that it lacks if there are any.
_SAID: set[tuple[object, ...]] = set()


def has(cls: type, name: str) -> bool:
    """Whether the class or a base defines the name, guarded subclasses aside. Metaclasses do not count."""
    return any(name in vars(base) for base in cls.__mro__ if "__specguard__" not in vars(base))


def set_up(buffer: Any, interceptor: Interceptor) -> None:
    cls, own, subject = type(buffer), getattr(buffer, "__dict__", {}), interceptor.guard.policy.subject
    handlers = interceptor.handlers(cls, settings_of(cls) or interceptor.guard.settings)
    for key, value in list(own.items()):  # as after `self.push = self._push`, before the object was guarded
        if type(value) is MethodType and value.__self__ is buffer and value.__name__ in handlers:
            own[key] = MethodType(getattr(cls, value.__name__), buffer)
    # A method that the guard found by itself is no reason to refuse the buffer.
    for name in (name for name, handler in handlers.items() if not hasattr(handler, "is_guessed")):
        if has(cls, name) and name in own and not calls_guarded_method(own[name], name):
            raise TypeError(
                f"specguard cannot intercept {subject}.{name}: the object has an attribute of that name, which "
                "hides the method of its class.\nFix: make the choice inside the method, or guard the class "
                "and name the methods that the attribute is set to."
            )
    methods = {*handlers, *interceptor.empties, *interceptor.loaders}.difference(interceptor.optional)
    lacks = [f"{name}()" for name in sorted(methods) if not has(cls, name)]
    lacks += [name for name in interceptor.attributes if name not in own and not has(cls, name)]
    library = installed(type(interceptor))
    too_old = library is not None and library.is_too_old
    try:
        interceptor.without_checks(interceptor.setup, buffer)
    except AttributeError as error:
        if not (lacks or too_old):
            raise
        raise TypeError(_problem(interceptor, library, lacks, "It cannot be guarded.")) from error
    if lacks and _is_new(library, *lacks):
        _SAID.add((library,))
        warn(_problem(interceptor, library, lacks, "Data that takes another way is not checked."))
    elif too_old and _is_new(library):
        known = listing(sorted(f"{name}()" for name in handlers if has(cls, name)), 20)
        result = (
            f"It guards {known} of {subject}. Any other way that this version has for data is not checked."
        )
        warn(_problem(interceptor, library, lacks, result))


def _is_new(*key: object) -> bool:
    new = key not in _SAID
    _SAID.add(key)
    return new


def _problem(interceptor: Interceptor, library: Installed | None, lacks: list[str], result: str) -> str:
    subject = interceptor.guard.policy.subject
    if interceptor.is_extension:
        name = escape(type(interceptor).__name__)
        fix = f"correct the names in {name}, or use a version of the library that it was written for"
        return f"{subject} has no {listing(lacks, 20)}, which the extension {name} expects. {result}\nFix: {fix}."
    sentences, fix = [], "upgrade the library, or specguard"
    if library is not None and library.is_too_old:
        sentences.append(f"{library} is installed, and specguard supports it from {library.oldest}.")
        fix = f"upgrade {library.name} to {library.oldest} or later"
    if lacks:
        expected = f"which specguard expects of {library or 'this library'}"
        sentences.append(f"{subject} has no {listing(lacks, 20)}, {expected}.")
    return f"{' '.join(sentences)} {result}\nFix: {fix}."


def calls_guarded_method(function: Any, name: str) -> bool:
    """Whether `function` holds a guarded method, as `tf.function(self.push)` does in a guarded class."""
    level = [function]
    for _ in range(_DEEPEST):
        for each in [x for x in level if type(x) is FunctionType]:
            used = set(each.__code__.co_names)
            if "__specguard_method__" in vars(each) or (name in used and used & {"type", "__class__"}):
                return True
            level += [each.__globals__[key] for key in used & each.__globals__.keys()]
        # Classes, modules and the guarded objects themselves would lead to every method.
        level = [x for x in level if not (isinstance(x, type | ModuleType) or settings_of(type(x)))]
        inside = {id(x): x for x in gc.get_referents(*level)}
        level = [x for x in inside.values() if not (type(x) is dict and "__spec__" in x)]
    return False
