"""How an ordinary insert goes past its intercept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from specguard.checking.plan import Plan
from specguard.expecting import Expectation

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard

#: Takes the buffer's own method, the buffer, the call's arguments and keywords, and the number of the thread.
#: Gives a tuple that holds the method's result, or False if it has done nothing.
Fused = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any], int], Any]


class Argument(NamedTuple):
    #: Its position or its keyword.
    place: int | str
    #: Gives the value to check. Whether it returns its argument unchanged may depend only on type, dtype and shape.
    convert: Callable[[Any], Any] | None = None

    def given_in(self, call: Any) -> Any:
        return call.args[self.place] if isinstance(self.place, int) else call.keywords[self.place]


@dataclass(frozen=True, eq=False)
class FromArguments:
    """A `read` for a record that is the call's arguments under their names. Such inserts can be fused."""

    #: The number of arguments that come by position, and the keywords of the others.
    positional: int
    keywords: frozenset[str]
    #: Each key of the record; or one argument that is the whole record.
    parts: Mapping[str, Argument] | Argument
    #: Keys whose value is the same in every such call.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Says of a record that it needs the intercept after all.
    unless: Callable[[Any], bool] | None = None

    def __call__(self, buffer: Any, call: Any, *bound: Any) -> Any:
        args, named = call.args, call.keywords
        if len(args) != self.positional or named.keys() != self.keywords:
            return None
        if isinstance(self.parts, Argument):
            record = self.parts.given_in(call)
        else:
            record = {}
            for key, (place, convert) in self.parts.items():
                value = args[place] if isinstance(place, int) else named[place]
                record[key] = convert(value) if convert else value
            record.update(self.defaults)
        return None if self.unless and self.unless(record) else record

    @property
    def key(self) -> Hashable:
        """Equal for two that read alike. A default may be an array, which does not compare."""
        parts = self.parts if isinstance(self.parts, Argument) else tuple(self.parts.items())
        defaults = tuple((name, id(value)) for name, value in self.defaults.items())
        return self.positional, self.keywords, parts, defaults, self.unless


class Shortcut:
    """How to check the next call of a method without its intercept, if it is like the last."""

    __slots__ = ("expectation", "fused", "guard", "plan", "read", "streams", "uses")

    def __init__(
        self,
        read: Callable[..., Any] | None,
        guard: Guard,
        expectation: Expectation,
        plan: Plan,
        streams: Sequence[int] | None,
    ) -> None:
        #: Takes the buffer, the call and its bound arguments. Gives the record, or None if the call is not alike.
        self.read = read
        self.guard, self.expectation, self.plan, self.streams = guard, expectation, plan, streams
        #: The whole insert as one function, once there is one.
        self.fused: Fused | None = None
        #: The ordinary inserts that no fused function has taken.
        self.uses = 0
