"""From the arguments of a user's insert method to a record, and back."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from specguard.adapting import ADAPTERS
from specguard.arrays import containers, describe
from specguard.expecting.unlisted import attributes
from specguard.guarding import Call
from specguard.guarding.guard import UNSPLIT
from specguard.guarding.shortcuts import Argument, FromArguments
from specguard.libraries.custom import reading, steps
from specguard.libraries.custom.steps import by_position, is_batch, is_plain
from specguard.spec import Field


class Bound(NamedTuple):
    record: Any
    #: Makes the call with another record.
    write: Callable[[Any], Any]
    #: The adapters whose changes `write` can pass on.
    adapters: frozenset[str]
    #: Gives the record of a later call that is like this one, as `Interceptor.expect` wants it.
    read: Callable[[Any, Call], Any]
    #: Whether the record's keys are the method's parameters.
    by_name: bool


class Binder:
    """The signature of one method."""

    def __init__(self, method: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(method).parameters.values())[1:]
        except ValueError:  # built-in methods such as deque.append
            parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.method, self.named = method, {each.name for each in named}
        self.positional = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
        self.star = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        self.any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.defaults = {each.name: each.default for each in named if each.default is not each.empty}
        self.required = self.named - self.defaults.keys()
        self._part_names: dict[tuple[str, int], list[str]] = {}

    @functools.cached_property
    def assignments(self) -> dict[str, reading.Assignment]:
        return reading.assignments(self.method)

    def part_names(self, buffer: Any, parameter: str, count: int) -> list[str]:
        """With no spec, the names for the values in `*parameter`, or in a plain tuple that is passed as it."""
        if (parameter, count) not in self._part_names:
            names = reading.part_names(buffer, self.method, count)
            usable = names is not None and (parameter != self.star or self.named.isdisjoint(names))
            self._part_names[parameter, count] = (
                names if names and usable else [f"{parameter}[{at}]" for at in range(count)]
            )
        return self._part_names[parameter, count]

    @staticmethod
    def drain(call: Call) -> Call:
        """The call with a list in place of an iterator of steps, which could be read only once."""
        args, keywords = list(call.args), dict(call.keywords)
        holder: Any = args or keywords
        key = 0 if args else next(iter(keywords), None)
        if key is not None and isinstance(holder[key], Iterator):
            holder[key] = list(holder[key])
        return type(call)(call.func, *args, **keywords)


class Binding:
    """The arguments of one call, by name. `learns` says that `root`, if there is one, was learned."""

    def __init__(self, binder: Binder, buffer: Any, call: Call, root: Field | None, learns: bool) -> None:
        self.call, self._binder, self._buffer, self._root, self._learns = call, binder, buffer, root, learns
        names, self._starred = list(call.names[: len(call.args)]), len(call.args) > len(call.names)
        # Any other keyword is meant for a decorator, as a lock's `timeout` is, or makes the method raise.
        keywords = {key: x for key, x in call.keywords.items() if binder.any_keyword or key in binder.named}
        twice, lacking = not keywords.keys().isdisjoint(names), binder.required - {*names, *keywords}
        #: Whether the call fits the method's signature.
        self.fits = not (twice or lacking or (self._starred and binder.star is None))
        if self._starred and self.fits:
            known = [
                name for name in (root and root.fields) or () if name not in names and name not in keywords
            ]
            names += self._names(str(binder.star), len(call.args) - len(names), known)
        self._given = {**by_position(call.args, names), **keywords}

    def _names(self, parameter: str, count: int, known: list[str]) -> list[str]:
        """The names of values that come by position. `known` are the spec's."""
        if not self._learns or known[:1] == ["0"]:  # a guard that was pickled long ago has numbered them
            return known
        return self._binder.part_names(self._buffer, parameter, count)

    def _remake(self, new: dict[str, Any]) -> Any:
        """Make the call with other arguments. There may be more of them, or fewer."""
        call, defaults, positional = (
            self.call,
            self._binder.defaults,
            list(self._given)[: len(self.call.args)],
        )
        args = [(defaults | new)[key] for key in positional if key in new or key in defaults]
        keywords = {key: value for key, value in call.keywords.items() if key not in self._given}
        return call.func(*args, **keywords, **{key: new[key] for key in new if key not in positional})

    def as_step(self) -> Bound:
        call, given, root = self.call, self._given, self._root
        if given and (key := self._find_whole()) is not None:
            return self._as_whole(key)
        # Don't learn a field from its default value: later calls may pass anything.
        defaults = {
            name: None if self._learns else value
            for name, value in self._binder.defaults.items()
            if name not in given and (root is None or name in (root.fields or ()))
        }
        record, names = {**given, **defaults}, list(given)[: len(call.args)]
        keywords = [key for key in call.keywords if key in given]
        parts = {name: Argument(at) for at, name in enumerate(names)} | {x: Argument(x) for x in keywords}
        read = FromArguments(len(names), frozenset(keywords), parts, defaults)
        # An argument that the method requires cannot be dropped.
        closed = root is not None and root.extra == "forbid"
        undeclared = closed and not self._binder.required <= ((root and root.fields) or {}).keys()
        adapters = ADAPTERS - {"drop_extra"} if undeclared else ADAPTERS
        return Bound(record, lambda new: call() if new is record else self._remake(new), adapters, read, True)

    def _as_whole(self, key: str) -> Bound:
        call, given = self.call, self._given
        record, back = self._unpack(given[key], key)
        count, keywords, at = len(call.args), set(call.keywords), list(given).index(key)
        kind, is_record = type(given[key]), record is given[key]
        names = (
            [] if is_record else list(record if self._learns else (self._root and self._root.fields) or ())
        )
        takes_all = self._learns and not is_record and kind not in (tuple, list)

        def write(new: Any) -> Any:
            return call() if new is record else self._remake({**given, key: back(new)})

        def read(buffer: Any, call: Call) -> Any:
            if len(call.args) != count or call.keywords.keys() != keywords:
                return None
            step = call.args[at] if at < count else call.keywords[key]
            if type(step) is not kind:
                return None
            if kind in (tuple, list):
                return dict(zip(names, step, strict=True)) if len(step) == len(names) else None
            try:
                return (
                    attributes(step)
                    if takes_all
                    else dict(zip(names, map(getattr, [step] * len(names), names), strict=True))
                )
            except Exception:  # the intercept will say what is wrong with it
                return None

        # Each row would be given all of another argument that has a value for each, as priorities do.
        has_rows = any(is_batch(x) or is_plain(x) for name, x in given.items() if name != key)
        as_it_is = FromArguments(count, frozenset(keywords), Argument(at if at < count else key))
        return Bound(record, write, UNSPLIT if has_rows else ADAPTERS, as_it_is if is_record else read, False)

    def _unpack(self, step: Any, parameter: str) -> tuple[Any, steps.Back]:
        if self._learns and is_plain(step):
            known = list((self._root and self._root.fields) or ())
            parameter = parameter if parameter in self._binder.named else "step"
            return steps.with_names(step, self._names(parameter, len(step), known))
        if self._learns and (found := _as_object(step)) is not None:
            return steps.with_attributes(step, found)
        return steps.unpacked(step, self._root)

    def is_list_of_steps(self) -> bool:
        """Whether the only argument is one, going by its form alone."""
        return len(self._given) == 1 and _is_list_of_steps(*self._given.values())

    def as_steps(self, batched: bool) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
        """The records and the `write` of a call that brings a list of steps, or a list of values for each field.

        `batched` says that the user has given the method leading axes.
        """
        given, root = self._given, self._root
        fields = {} if root is None else root.fields or {}
        key, first = next(iter(given.items()), ("", None))
        alone = len(given) == 1 or (fields and given.keys().isdisjoint(fields))
        lists = given.keys() == fields.keys() and all(
            type(value) is list and not fields[name].items for name, value in given.items()
        )
        if (self._learns and self.is_list_of_steps()) or (
            batched and alone and steps.holds_steps(first, root)
        ):
            records, back = steps.as_records(first, lambda step: self._unpack(step, ""))
        elif batched and lists and len(set(map(len, given.values()))) == 1:
            records, back = [by_position(row, list(given)) for row in zip(*given.values(), strict=True)], None
        else:
            return None

        def write(new: list[Any]) -> Any:
            if steps.are_same(new, records):
                return self.call()
            changes = {key: back(new)} if back else {name: [row[name] for row in new] for name in given}
            return self._remake({**given, **changes})

        return records, write

    def _find_whole(self) -> str | None:
        """The argument that is the whole step, as in `push(transition)` or `add(error, transition)`."""
        given, root = self._given, self._root
        key, first = next(iter(given.items()))
        if self._learns:
            if len(given) == 1 and (containers.kind(first) or _is_one_step(first) or _as_object(first)):
                return (
                    key if root is None or key not in (root.fields or ()) or containers.kind(first) else None
                )
            return None
        if root is None or root.fields is None:
            return key if len(given) == 1 else None
        if self._starred:
            if len(root.fields) == 1:  # the step, or its only field?
                return key if (containers.keyed(first) or {}).keys() == given.keys() else None
            if len(given) > 1:
                return None
        elif not given.keys().isdisjoint(root.fields):
            return None
        if len(given) == 1 and (is_plain(first) or containers.kind(first)):
            return key
        # With an argument for each field, they are the fields under other names, and none is the step.
        at = steps.find_step(given.values(), root) if len(given) < max(len(root.fields), 3) else None
        if at is not None:
            return list(given)[at]
        return key if containers.kind(first) or is_plain(first) else None


def _as_object(value: Any) -> dict[str, Any] | None:
    """The attributes of a step that is a plain object."""
    plain = containers.children(value) is None and describe(value) is None
    return attributes(value) if plain else None


def _is_one_step(value: Any) -> bool:
    """Whether a plain tuple or list holds a step's fields. A list of like items, such as tokens, is one field."""
    return type(value) is tuple or (
        type(value) is list and len(set(map(steps.sort_of, value))) > 1 and len(value) <= 16
    )


def _is_list_of_steps(value: Any) -> bool:
    if type(value) is not list or len(set(map(type, value))) > 1:
        return False
    if all(map(is_plain, value)):
        return len(set(map(len, value))) <= 1 and all(map(_is_one_step, value))
    return all(containers.kind(item) or _as_object(item) for item in value)
