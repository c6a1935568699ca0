"""From the arguments of a user's insert method to a record, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from specguard.arrays import containers
from specguard.libraries.custom.steps import (
    as_records,
    by_position,
    find_step,
    holds_steps,
    is_batch,
    is_plain,
    unpacked,
)
from specguard.spec import Field

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Bound = tuple[Any, Callable[[Any], Arguments]]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Binder:
    """Binds the calls of one method."""

    def __init__(self, method: Callable[..., Any]) -> None:
        try:
            self._signature: inspect.Signature | None = inspect.signature(method)
        except ValueError:  # built-in methods such as deque.append
            self._signature = None
        parameters = list(self._signature.parameters.values())[1:] if self._signature else []
        self._names = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
        self._starred = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call is one that the method takes at all."""
        usual = len(args) == len(self._names) or (self._starred and len(args) > len(self._names))
        if self._signature is None or (usual and not kwargs):
            return True
        try:
            self._signature.bind(None, *args, **kwargs)
        except TypeError:
            return False
        return True

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any], root: Field | None) -> Bound:
        """The arguments by name, and the way from new values for some of them to a call."""
        names = self._names[: len(args)]
        if len(args) > len(names) and root is not None:
            names += [name for name in root.fields or () if name not in names and name not in kwargs]
        given = {**by_position(args, names), **kwargs}

        def arguments(values: dict[str, Any]) -> Arguments:
            keys = list(given)
            # A field that an adapter dropped is still a parameter of the method.
            new = [values.get(key, given[key]) for key in keys]
            return tuple(new[: len(args)]), dict(zip(keys[len(args) :], new[len(args) :], strict=True))

        return given, arguments

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], root: Field | None
    ) -> tuple[Any, Callable[[Any], Arguments], bool]:
        """The record, the way back, and whether an argument outside it may hold a value for each row."""
        given, arguments = self._given(args, kwargs, root)
        key = self._whole(given, root, starred=len(args) > len(self._names)) if given else None
        if key is not None:
            record, back = unpacked(given[key], root)
            aside = len(given) > 1 and any(
                is_batch(x) or is_plain(x) for name, x in given.items() if name != key
            )
            return record, lambda new: arguments({key: back(new)}), aside
        # A default says nothing of what a later call may pass, so a learned spec gets None for it.
        unsaid = {
            name: None if root is None else value
            for name, value in self._defaults.items()
            if name not in given and (root is None or name in (root.fields or ()))
        }
        return {**given, **unsaid} if unsaid else given, arguments, False

    @staticmethod
    def drained(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The call with a list in place of an iterator of steps, which could be read only once."""
        if args:
            return ((list(args[0]), *args[1:]) if isinstance(args[0], Iterator) else args), kwargs
        key, first = next(iter(kwargs.items()), ("", None))
        return args, {**kwargs, key: list(first)} if isinstance(first, Iterator) else kwargs

    def bind_steps(self, args: tuple[Any, ...], kwargs: dict[str, Any], root: Field | None) -> Bound | None:
        """The records of a call that brings a list of steps, or a list of values for each field."""
        given, arguments = self._given(args, kwargs, root)
        fields = {} if root is None else root.fields or {}
        key, first = next(iter(given.items()), ("", None))
        alone = len(given) == 1 or (fields and given.keys().isdisjoint(fields))
        if alone and holds_steps(first, root):
            records, back = as_records(first, root)
            return records, lambda new: arguments({key: back(new)})
        lists = given.keys() == fields.keys() and all(
            type(value) is list and not fields[name].items for name, value in given.items()
        )
        if lists and len(set(map(len, given.values()))) == 1:
            rows = [by_position(row, list(given)) for row in zip(*given.values(), strict=True)]
            return rows, lambda new: arguments({name: [row[name] for row in new] for name in given})
        return None

    @staticmethod
    def _whole(given: dict[str, Any], root: Field | None, starred: bool) -> str | None:
        """The argument that is the whole step, as in `push(transition)` or `add(error, transition)`."""
        key, first = next(iter(given.items()))
        if root is None:
            return key if len(given) == 1 and (containers.kind(first) or is_plain(first)) else None
        if root.fields is None:
            return key if len(given) == 1 else None
        if starred:
            if len(root.fields) == 1:  # the step, or its only field?
                return key if (containers.keyed(first) or {}).keys() == given.keys() else None
            if len(given) > 1:
                return None
        elif not given.keys().isdisjoint(root.fields):
            return None
        if len(given) == 1 and (is_plain(first) or containers.kind(first)):
            return key
        # With an argument for each field, they are the fields under other names, and none is the step.
        at = find_step(given.values(), root) if len(given) < max(len(root.fields), 3) else None
        if at is not None:
            return list(given)[at]
        return key if containers.kind(first) or is_plain(first) else None
