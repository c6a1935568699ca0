"""From the arguments of a user's insert method to a record, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from specguard.adapting import ADAPTERS
from specguard.arrays import containers
from specguard.guarding import Call
from specguard.guarding.guard import UNSPLIT
from specguard.libraries.custom import steps
from specguard.libraries.custom.steps import by_position, is_batch, is_plain
from specguard.spec import Field


class Bound(NamedTuple):
    record: Any
    #: Makes the call with another record.
    write: Callable[[Any], Any]
    #: The adapters whose changes `write` can pass on.
    adapters: frozenset[str]
    #: Gives the record of a later call that is like this one, as `Interceptor.expect` wants it.
    read: Callable[[Any, Call], Any] | None


class Binder:
    """Binds the calls of one method."""

    def __init__(self, method: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(method).parameters.values())[1:]
        except ValueError:  # built-in methods such as deque.append
            parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
        kinds = {each.kind.name for each in parameters}
        self._starred, self._any_keyword = "VAR_POSITIONAL" in kinds, "VAR_KEYWORD" in kinds
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._defaults = {each.name: each.default for each in named if each.default is not each.empty}
        self._named = {each.name for each in named}
        self._required = self._named - self._defaults.keys()

    def given(self, call: Call, root: Field | None) -> dict[str, Any] | None:
        """The arguments by name, positional ones first. None if they do not fit the method's signature."""
        names = list(call.names[: len(call.args)])
        # Any other keyword is meant for a decorator, as a lock's `timeout` is, or makes the method raise.
        keywords = {key: x for key, x in call.keywords.items() if self._any_keyword or key in self._named}
        fits = (self._starred or len(call.args) == len(names)) and keywords.keys().isdisjoint(names)
        if not (fits and self._required <= {*names, *keywords}):
            return None
        if len(call.args) > len(names) and root is not None:
            names += [name for name in root.fields or () if name not in names and name not in keywords]
        return {**by_position(call.args, names), **keywords}

    def _remake(self, call: Call, given: dict[str, Any], new: dict[str, Any]) -> Any:
        """Make the call with the arguments `new` in place of those `given`. It may have more, or fewer."""
        positional = list(given)[: len(call.args)]
        args = [(self._defaults | new)[key] for key in positional if key in new or key in self._defaults]
        keywords = {key: value for key, value in call.keywords.items() if key not in given}
        return call.func(*args, **keywords, **{key: new[key] for key in new if key not in positional})

    def bind(self, call: Call, given: dict[str, Any], root: Field | None) -> Bound:
        count, keywords = len(call.args), set(call.keywords)
        key = self._whole(given, root, starred=count > len(call.names)) if given else None
        if key is not None:
            return self._bind_whole(call, given, key, root)
        # Don't learn a field from its default value: later calls may pass anything.
        defaults = {
            name: None if root is None else value
            for name, value in self._defaults.items()
            if name not in given and (root is None or name in (root.fields or ()))
        }
        record, names = {**given, **defaults}, list(given)[:count]

        def write(new: dict[str, Any]) -> Any:
            return call() if new is record else self._remake(call, given, new)

        def read(buffer: Any, call: Call) -> Any:
            if len(call.args) == count and call.keywords.keys() == keywords:
                return dict(zip(names, call.args, strict=True), **call.keywords, **defaults)
            return None

        # An argument that the method requires cannot be dropped.
        undeclared = root is not None and not self._required <= (root.fields or {}).keys()
        adapters = ADAPTERS - {"drop_extra"} if undeclared and root and root.extra == "forbid" else ADAPTERS
        return Bound(record, write, adapters, read if keywords <= given.keys() else None)

    def _bind_whole(self, call: Call, given: dict[str, Any], key: str, root: Field | None) -> Bound:
        record, back = steps.unpacked(given[key], root)
        count, keywords, at = len(call.args), set(call.keywords), list(given).index(key)
        kind, is_record = type(given[key]), record is given[key]
        names = [] if is_record or root is None else list(root.fields or ())

        def write(new: Any) -> Any:
            return call() if new is record else self._remake(call, given, {**given, key: back(new)})

        def read(buffer: Any, call: Call) -> Any:
            if len(call.args) != count or call.keywords.keys() != keywords:
                return None
            step = call.args[at] if at < count else call.keywords[key]
            if is_record or type(step) is not kind:
                return step if is_record else None
            if kind in (tuple, list):
                return dict(zip(names, step, strict=True)) if len(step) == len(names) else None
            try:
                return dict(zip(names, map(getattr, [step] * len(names), names), strict=True))
            except Exception:  # the intercept will say what is wrong with it
                return None

        # Each row would be given all of another argument that has a value for each, as priorities do.
        has_rows = any(is_batch(x) or is_plain(x) for name, x in given.items() if name != key)
        return Bound(record, write, UNSPLIT if has_rows else ADAPTERS, read)

    @staticmethod
    def drain(call: Call) -> Call:
        """The call with a list in place of an iterator of steps, which could be read only once."""
        args, keywords = list(call.args), dict(call.keywords)
        holder: Any = args or keywords
        key = 0 if args else next(iter(keywords), None)
        if key is not None and isinstance(holder[key], Iterator):
            holder[key] = list(holder[key])
        return type(call)(call.func, *args, **keywords)

    def bind_steps(
        self, call: Call, given: dict[str, Any], root: Field | None
    ) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
        """The records of a call that brings a list of steps, or a list of values for each field; and their `write`."""
        fields = {} if root is None else root.fields or {}
        key, first = next(iter(given.items()), ("", None))
        alone = len(given) == 1 or (fields and given.keys().isdisjoint(fields))
        lists = given.keys() == fields.keys() and all(
            type(value) is list and not fields[name].items for name, value in given.items()
        )
        if alone and steps.holds_steps(first, root):
            records, back = steps.as_records(first, root)
        elif lists and len(set(map(len, given.values()))) == 1:
            records, back = [by_position(row, list(given)) for row in zip(*given.values(), strict=True)], None
        else:
            return None

        def write(new: list[Any]) -> Any:
            if steps.are_same(new, records):
                return call()
            changes = {key: back(new)} if back else {name: [row[name] for row in new] for name in given}
            return self._remake(call, given, {**given, **changes})

        return records, write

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
        at = steps.find_step(given.values(), root) if len(given) < max(len(root.fields), 3) else None
        if at is not None:
            return list(given)[at]
        return key if containers.kind(first) or is_plain(first) else None
