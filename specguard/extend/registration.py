"""`register`: checking a `Library` or a `Rule`, and entering it in the registry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from specguard import registry
from specguard.extend.intercepting import interceptor_for, methods_of
from specguard.extend.library import Library
from specguard.extend.reviewing import review_for
from specguard.extend.rule import Rule
from specguard.guarding.library import libraries, library
from specguard.report.text import escape, quote, unknown
from specguard.spec.model import OUTSIDE_RULE, ROLES

_Extension = TypeVar("_Extension", bound=type[Library] | type[Rule])


def register(extension: _Extension, /) -> _Extension:
    """Make a `Library` or a `Rule` known to this process. It can be used as a class decorator.

    It counts for the guards and checks that are set up afterwards. A class with the same module and name as an earlier
    one takes that one's place, so a notebook's cell may run twice. An installed package needs no call: it names
    the class in an entry point.

    Args:
        extension: A subclass of `Library` or `Rule`; not an instance.

    Returns:
        The same class.

    Raises:
        TypeError: If it is neither, or an attribute is missing or has the wrong type.
        ValueError: If a name is malformed or a role unknown, or if the rule's name or one of the library's classes
            is taken. Nothing is registered then.

    Example:
        >>> from specguard.extend import Rule, register
        >>> @register
        ... class Nameless(Rule):
        ...     name, needs, problem = "nameless", ["reward"], "a fault"
        ...     def check(self, steps): ...
        Traceback (most recent call last):
        ValueError: Nameless.name is a prefix of your own, a dot and a name, in lower case, such as 'mylab.stuck_action'; got 'nameless'
    """  # noqa: E501
    if isinstance(extension, type) and issubclass(extension, Library):
        _register_library(extension)
    elif isinstance(extension, type) and issubclass(extension, Rule):
        _register_rule(extension)
    else:
        raise TypeError(f"register takes a subclass of Library or Rule, got {escape(repr(extension)[:100])}")
    return extension


def _register_library(cls: type[Library]) -> None:
    title = escape(cls.__name__)
    classes = {_class_name(title, each): each for each in _listed(cls, "classes", (type, str))}
    _listed(cls, "clears", (str,), may_be_empty=True)
    if not methods_of(cls):
        raise TypeError(f"{title} stands in front of no method; give it one such as on_add")
    for package, name in classes:
        if package in libraries() and name in library(package).interceptors:
            raise ValueError(f"{title} cannot be registered: specguard itself guards {package}.{name}")
        _refuse_clash(
            cls, registry.INTERCEPTORS.get((package, name)), f"the class {escape(package)}.{escape(name)}"
        )
    registry.INTERCEPTORS.update(dict.fromkeys(classes, interceptor_for(cls)))
    for listener in registry.LISTENERS:
        for class_name, given in classes.items():
            listener(class_name, given if isinstance(given, type) else None)


def _class_name(title: str, given: type | str) -> registry.ClassName:
    if isinstance(given, type):
        return registry.name_of(given)
    if not re.fullmatch(r"\w+(\.\w+)+", given):
        raise ValueError(f"{title}.classes names each class as 'package.Class', got {quote(given)}")
    return given.partition(".")[0], given.rpartition(".")[2]


def _register_rule(cls: type[Rule]) -> None:
    title = escape(cls.__name__)
    kinds = {"name": str, "problem": str, "hint": str, "across_steps": bool, "min_steps": int}
    for attribute, kind in kinds.items():
        if not isinstance(getattr(cls, attribute, None), kind):
            raise TypeError(f"{title}.{attribute} must be set, to a value of type {kind.__name__}")
    if not OUTSIDE_RULE.fullmatch(cls.name):
        raise ValueError(
            f"{title}.name is a prefix of your own, a dot and a name, in lower case, such as 'mylab.stuck_action'; "
            f"got {quote(cls.name)}"
        )
    for role in _listed(cls, "needs", (str,)):
        if role not in ROLES:
            raise ValueError(f"{title}.needs: {unknown('role', role, ROLES)}")
    if cls.check is Rule.check:
        raise TypeError(f"{title} has no check method")
    _refuse_clash(cls, registry.RULES.get(cls.name), f"the name {quote(cls.name)}")
    registry.RULES[cls.name] = review_for(cls)


def _listed(cls: type, attribute: str, kinds: tuple[type, ...], may_be_empty: bool = False) -> Sequence[Any]:
    value = getattr(cls, attribute, None)
    if not (
        isinstance(value, list | tuple)
        and (value or may_be_empty)
        and all(isinstance(x, kinds) for x in value)
    ):
        what = " or ".join("names" if kind is str else "classes" for kind in kinds)
        raise TypeError(f"{escape(cls.__name__)}.{attribute} must be a list of {what}")
    return value


def _refuse_clash(cls: type, earlier: Any, what: str) -> None:
    """`earlier` is what the registry holds in the place that `cls` wants."""
    if earlier is not None and (owner := _full_name(earlier.public)) != _full_name(cls):
        raise ValueError(f"{_full_name(cls)} cannot be registered: {owner} already has {what}")


def _full_name(cls: type) -> str:
    return escape(f"{cls.__module__}.{cls.__qualname__}")
