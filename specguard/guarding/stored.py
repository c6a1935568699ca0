"""Guarded objects and classes that survive pickle and copy, with their spec, options and counters.

Stored pickles name `restore`, `guarded_class` and `reduce` here; `settings.parse`; `Method`, `Loader` and
`GuardedType` in `subclass`; and `report.results.Report`. Those stay where they are, with the arguments that they have.
"""

from __future__ import annotations

import copyreg
import functools
import importlib
import sys
from typing import Any

from specguard.guarding import settings as options
from specguard.guarding.attachment import attached, connect
from specguard.guarding.library import find
from specguard.guarding.settings import Settings, settings_of
from specguard.guarding.subclass import GuardedType, bare, make_class, unguarded
from specguard.report import warn
from specguard.report.text import escape

#: Format 2 adds `strict`, `ignore` and `trace_samples` to the settings, and notes to the counters.
FORMAT = 2
#: Stands for the object's own class among the parts of its pickle.
_OWN_CLASS = ...


def guarded_class(base: type | tuple[str, str], settings: Settings) -> type:
    cls = make_class(_resolved(base), settings, reduce)
    # A library's own metaclass stays, and pickle asks by metaclass. Its bare classes are saved by name as before.
    if type(cls) not in copyreg.dispatch_table:
        copyreg.pickle(type(cls), reduce_class)
    return cls


def reduce(buffer: Any, protocol: int) -> Any:
    cls = type(buffer)
    base = unguarded(cls)
    constructor, arguments, state, items, entries = _parts(
        buffer, base.__reduce_ex__(buffer, max(protocol, 2))
    )
    guard = (attached(buffer) or connect(buffer)).guard
    learned = guard.expectation.learned if guard.expectation else None
    saved = {
        "format": FORMAT,
        "settings": guard.settings.arguments(),
        # A user's own subclass of a guarded class is guarded already.
        "inherited": bare(cls) is cls,
        "counters": guard.counters.state(),
        "learned": None if learned is None else (guard.spec, list(learned)),
    }
    return restore, (_reference(bare(cls)), saved, constructor, arguments, items, entries), state


def restore(
    base: Any, saved: dict[str, Any], constructor: Any, arguments: Any, items: Any, entries: Any
) -> Any:
    if saved["format"] > FORMAT:
        raise ValueError(
            f"this guarded buffer has format {saved['format']}, newer than specguard reads; upgrade it"
        )
    settings = None if saved["inherited"] else options.parse(**saved["settings"])
    if settings is not None and find(plain := bare(_resolved(base)), settings) is None:
        warn(
            f"this {escape(plain.__name__)} is loaded with its steps but without its guard, which came from an "
            "extension that is missing here.\nFix: install or register that extension before you load it."
        )
        return _built(plain, constructor, arguments, items, entries)
    cls = base if settings is None else guarded_class(base, settings)
    buffer = _built(cls, constructor, arguments, items, entries)
    guard = (attached(buffer) or connect(buffer)).guard
    guard.counters.restore(saved["counters"])
    if saved["learned"] is not None:
        guard.use(saved["learned"][0], "the first insert", frozenset(saved["learned"][1]))
    return buffer


def copy_as(buffer: Any, cls: type) -> Any:
    """A shallow copy of a bare object, as an instance of its guarded class."""
    constructor, arguments, state, items, entries = _parts(buffer, buffer.__reduce_ex__(4))
    new = _built(cls, constructor, arguments, items, entries)
    if state is not None and hasattr(new, "__setstate__"):
        new.__setstate__(state)
    elif state is not None:
        for attributes in state if isinstance(state, tuple) else (state,):
            for name, value in (attributes or {}).items():
                object.__setattr__(new, name, value)
    return new


def _parts(buffer: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    constructor, own, state, items, entries = [*reduced, None, None, None][:5]
    constructor, *arguments = (
        _OWN_CLASS if part is type(buffer) else part for part in [constructor, *(own or ())]
    )
    return constructor, tuple(arguments), state, list(items or ()), list(entries or ())


def _built(cls: Any, constructor: Any, arguments: Any, items: Any, entries: Any) -> Any:
    constructor, *arguments = (cls if part is _OWN_CLASS else part for part in (constructor, *arguments))
    buffer = constructor(*arguments)
    # Past the guard: these were checked when they first went in.
    base = unguarded(cls)
    for item in items:
        base.append(buffer, item)
    for key, value in entries:
        base.__setitem__(buffer, key, value)
    return buffer


def _reference(base: type) -> type | tuple[str, str]:
    """After `Memory = guard(Memory)` the name leads to the guarded class, and pickle would refuse the bare one."""
    try:
        named: Any = functools.reduce(getattr, base.__qualname__.split("."), sys.modules[base.__module__])
    except (KeyError, AttributeError):
        return base
    shadowed = named is not base and isinstance(named, type) and bare(named) is base
    return (base.__module__, base.__qualname__) if shadowed else base


def _resolved(base: type | tuple[str, str]) -> Any:
    if isinstance(base, type):
        return base
    return functools.reduce(getattr, base[1].split("."), importlib.import_module(base[0]))


def reduce_class(cls: type) -> Any:
    return (
        cls.__qualname__ if bare(cls) is cls else (guarded_class, (_reference(bare(cls)), settings_of(cls)))
    )


copyreg.pickle(GuardedType, reduce_class)
