"""The function that stands in for one method of a guarded class.

Each is generated, so that it picks out the arguments which its intercept needs without a loop or a call. The source
holds only this file's text and numbers: names and defaults reach it as constants.
"""

from __future__ import annotations

import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from specguard.arrays import tf_graph
from specguard.guarding.attachment import TABLE, attached, connect, prepare
from specguard.guarding.guard import DECLINED
from specguard.guarding.interceptor import Call, Interceptor
from specguard.guarding.settings import settings_of

_SOURCE = """
def guarded(buffer, /, *args, **kwargs):
    if exposed and "torch._dynamo" in modules:
        return (hidden or hide_from_compiler())[0](buffer, *args, **kwargs)
    entry, thread = table.get(id(buffer)), get_ident()
    interceptor = entry[1] if entry is not None and entry[0]() is buffer else connect(buffer)
    inside, method = interceptor.inside, getattr(base, name)
    is_traced = traced and "tensorflow" in modules and tracing()
    if (thread in inside or interceptor.holders or not interceptor.ready) and goes_unchecked(buffer, interceptor):
        return {bound}(*args, **kwargs)
    interceptor.guard.method = name
    try:
        inside[thread] = get_frame()
        shortcut = interceptor.shortcuts.get(name)
        if shortcut is not None and shortcut.fused is not None and not is_traced:
            if done := shortcut.fused(method, buffer, args, kwargs, thread):
                return done[0]
        call = Call({bound}, *args, **kwargs)
        {binding}
        if {incomplete}:
            return call_unread(interceptor, call)
        if shortcut is not None:
            result = shortcut.guard.insert_ordinary(shortcut, shortcut.read(buffer, call, {arguments}), call)
            if result is not DECLINED:
                return result
        return handler(interceptor, buffer, call, {arguments})
    finally:
        inside.pop(thread, None)
"""
_ABSENT = inspect.Parameter.empty


def _parameters(method: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(method).parameters.values())[1:]
    except (ValueError, TypeError):  # built-in methods such as deque.append
        return []


def intercepting(base: type, name: str, handler: Callable[..., Any], traced: bool) -> Callable[..., Any]:
    """The function that hands each call of `base.name` to `handler`."""
    wanted, own = _parameters(handler)[2:], _parameters(getattr(base, name))
    names = [each.name for each in own if each.kind <= each.POSITIONAL_OR_KEYWORD]
    places, constants, lines = {}, dict[str, Any](), []
    for at, parameter in enumerate(wanted):
        # A subclass may reorder the library's parameters, rename them, or pass them on as *args or by keyword.
        position, keyword = names.index(parameter.name) if parameter.name in names else at, parameter.name
        if position < len(names) and names[position] != keyword:
            by_keyword = any(each.name == keyword or each.kind is each.VAR_KEYWORD for each in own)
            optional, taken = (
                parameter.default is not _ABSENT,
                names[position] in [each.name for each in wanted],
            )
            position = sys.maxsize if taken or (optional and by_keyword) else position
            keyword = keyword if taken or optional else names[position]
        places[parameter.name] = position, keyword
        constants |= {f"keyword{at}": keyword, f"default{at}": parameter.default}
        lines.append(
            f"a{at} = args[{position}] if len(args) > {position} else kwargs.get(keyword{at}, default{at})"
        )
    source = _SOURCE.format(
        bound="(converted(MethodType(method, buffer)) if is_traced else MethodType(method, buffer))",
        binding="; ".join(lines) or "pass",
        incomplete=" or ".join(f"a{at} is ABSENT" for at, p in enumerate(wanted) if p.default is _ABSENT)
        or "False",
        arguments=", ".join(f"a{at}" for at in range(len(wanted))),
    )
    code = compile(source, "<specguard wrapper>", "exec")
    call = type("Call", (Call,), {"name": name, "names": names, "places": places})
    constants |= {**_NAMES, "base": base, "name": name, "handler": handler, "traced": traced, "Call": call}
    hidden: list[Callable[..., Any]] = []

    def build(exposed: bool) -> Callable[..., Any]:
        namespace = {
            **constants,
            "exposed": exposed,
            "hidden": hidden,
            "hide_from_compiler": hide_from_compiler,
        }
        exec(code, namespace)
        return namespace["guarded"]

    def hide_from_compiler() -> list[Callable[..., Any]]:
        """`torch.compile` would rewrite the checks' NumPy calls."""
        hidden.append(sys.modules["torch"].compiler.disable(inner))
        return hidden

    inner = build(exposed=False)
    return build(exposed=True) if traced else inner


def emptying(base: type, name: str) -> Callable[..., Any]:
    """The function for a method such as `clear`. What that inserts in turn is checked as usual."""

    def guarded(buffer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (interceptor := attached(buffer)) is not None:
            interceptor.emptied()
        above = next((cls for cls in type(buffer).__mro__ if cls.__bases__ == (base,)), None)
        method = getattr(super(above, buffer), name) if above else MethodType(getattr(base, name), buffer)
        return (tf_graph.converted(method) if tf_graph.tracing() else method)(*args, **kwargs)

    return guarded


def constructing(base: Any) -> Callable[..., Any]:
    def construct(buffer: Any, /, *args: Any, **kwargs: Any) -> None:
        interceptor = attached(buffer) or connect(buffer)
        nested, interceptor.building = interceptor.building, True
        try:
            base.__init__(buffer, *args, **kwargs)
        finally:
            interceptor.building = nested
        if not nested:
            prepare(buffer)

    return construct


def _goes_unchecked(buffer: Any, interceptor: Interceptor) -> bool:
    """Whether the call is part of another that was checked, or comes before or after the guard's time."""
    for caller in (interceptor, *map(weakref.ref.__call__, interceptor.holders)):
        if caller is not None and caller.is_inside(sys._getframe()):
            return True
    if interceptor.building:
        return not (interceptor.early or interceptor.ready)
    # The guard may have been taken off while the program still holds a bound method.
    if settings_of(type(buffer)) is None:
        return True
    prepare(buffer, interceptor)
    return False


def _call_unread(interceptor: Interceptor, call: Call) -> Any:
    """A call that lacks an argument of the library's. Either the method raises, or it is a subclass's own."""
    result = call()
    reason = f"{call.name} of this subclass has a form of its own; name its methods with insert= and sample="
    interceptor.guard.policy.note_unchecked(reason)
    return result


_NAMES = {
    "__name__": __name__,
    "ABSENT": _ABSENT,
    "DECLINED": DECLINED,
    "MethodType": MethodType,
    "call_unread": _call_unread,
    "connect": connect,
    "converted": tf_graph.converted,
    "get_frame": sys._getframe,
    "get_ident": threading.get_ident,
    "goes_unchecked": _goes_unchecked,
    "modules": sys.modules,
    "table": TABLE,
    "tracing": tf_graph.tracing,
}
