"""From the arguments of a user's insert method to a record, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from specguard.arrays import containers
from specguard.spec import Field

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Bound = tuple[Any, Callable[[Any], Arguments]]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def by_position(values: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    """Values under the names, in order. Those past the last name go by their position."""
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(values)}


def as_record(step: Any, root: Field | None) -> tuple[Any, Callable[[Any], Any]]:
    """One step as a record, and the way back. A plain tuple holds the fields in the spec's order."""
    if type(step) not in (tuple, list) or (root is not None and root.fields is None):
        return step, _same
    record = by_position(step, list(root.fields or ()) if root else ())
    return record, lambda new: step if new is record else type(step)(new.values())


def _same(record: Any) -> Any:
    return record


class Binder:
    """Binds the calls of one method."""

    def __init__(self, method: Callable[..., Any]) -> None:
        try:
            self._signature: inspect.Signature | None = inspect.signature(method)
        except ValueError:  # built-in methods such as deque.append
            self._signature = None
        parameters = list(self._signature.parameters.values())[1:] if self._signature else []
        self._names = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call is one that the method takes at all."""
        if self._signature is None or (len(args) == len(self._names) and not kwargs):
            return True
        try:
            self._signature.bind(None, *args, **kwargs)
        except TypeError:
            return False
        return True

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], root: Field | None) -> Bound:
        fields = {} if root is None else root.fields or {}
        names = self._names[: len(args)]
        if len(args) > len(names):
            names += [name for name in fields if name not in names and name not in kwargs]
        given = {**by_position(args, names), **kwargs}

        def arguments(values: dict[str, Any]) -> Arguments:
            keys = list(given)
            # A field that an adapter dropped is still a parameter of the method.
            new = [values.get(key, given[key]) for key in keys]
            return tuple(new[: len(args)]), dict(zip(keys[len(args) :], new[len(args) :], strict=True))

        if given and self._is_whole(given, root, starred=len(args) > len(self._names)):
            key, step = next(iter(given.items()))
            record, back = as_record(step, root)
            return record, lambda new: arguments({key: back(new)})
        unsaid = {
            name: value for name, value in self._defaults.items() if name in fields and name not in given
        }
        return {**given, **unsaid} if unsaid else given, arguments

    @staticmethod
    def _is_whole(given: dict[str, Any], root: Field | None, starred: bool) -> bool:
        """Whether the first argument is the whole step, as in `push(transition)` or `add(batch, priority)`."""
        first = next(iter(given.values()))
        if root is not None and root.fields is None:
            return len(given) == 1
        if root is not None and not starred and not given.keys().isdisjoint(root.fields or ()):
            return False
        if containers.kind(first) is None and type(first) not in (tuple, list):
            return False
        if starred and root is not None and len(root.fields or ()) == 1:  # the step, or its only field?
            return (containers.keyed(first) or {}).keys() == given.keys()
        return len(given) == 1 or (root is not None and not starred)
