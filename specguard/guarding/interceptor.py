"""What stands in front of the methods of one guarded object."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, ClassVar, TypeVar

from specguard.checking import Layout
from specguard.guarding.guard import Guard
from specguard.guarding.settings import Settings
from specguard.guarding.shortcuts import Shortcut

_F = TypeVar("_F", bound=Callable[..., Any])
#: Special methods are intercepted under plain names, since the interceptor is not itself to be called or indexed.
_SPECIAL = {f"on_{name}": f"__{name}__" for name in ("call", "getitem", "setitem")}


def intercepts(method: _F) -> _F:
    """Mark a method of an interceptor as standing in front of the buffer's method of the same name.

    Its parameters are `(self, buffer, call)`, then as many of the library's own as it needs, in their order. What
    the buffer's method calls in turn is not checked again.
    """
    method.is_intercept = True  # type: ignore[attr-defined]
    return method


class Call(functools.partial[Any]):
    """One call of a buffer's own method. `call()` makes it exactly as the program did."""

    #: Set on a subclass for each method: its name; the names of its positional parameters; and for each parameter
    #: of its intercept, the position and the keyword under which a call may pass it.
    name: ClassVar[str]
    names: ClassVar[Sequence[str]]
    places: ClassVar[Mapping[str, tuple[int, str]]]

    def using(self, **changes: Any) -> Any:
        """Make the call with other values for some arguments."""
        args, kwargs = list(self.args), dict(self.keywords)
        for name, value in changes.items():
            position = self.names.index(name) if name in self.names else sys.maxsize
            position, keyword = self.places.get(name, (position, name))
            if position < len(args):
                args[position] = value
            else:
                kwargs[keyword] = value
        return self.func(*args, **kwargs)

    def on(self, other: Any) -> Any:
        """Make the same call on another object."""
        return getattr(other, self.name)(*self.args, **self.keywords)


class Interceptor:
    """Says which methods of a library's class carry data, and in what layout.

    It must not keep a reference to its buffer, which would then never be freed.
    """

    #: The buffer's attributes that it reads. One that is missing is reported when the guard is built, and so is a
    #: missing method, unless it is listed in `optional`.
    attributes: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...]] = ()
    #: Methods after which the next insert does not follow the last.
    empties: ClassVar[tuple[str, ...]] = ()
    #: Class methods that build a buffer with data in it. Its contents are checked.
    loaders: ClassVar[tuple[str, ...]] = ()
    #: Whether `specguard run` and `pytest --specguard` guard these objects as they are built.
    automatic: ClassVar[bool] = True
    #: Whether it works before `setup`, and so checks the calls that the buffer's constructor makes.
    early: ClassVar[bool] = False
    #: Whether its methods may be called under `tf.function` or `torch.compile`.
    traced: ClassVar[bool] = True
    #: Whether it stands for a class of `specguard.extend`, whose name it then has.
    is_extension: ClassVar[bool] = False

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.ready = self.building = False
        self.shortcuts: dict[str, Shortcut | None] = {}
        #: For each thread that is in an intercepted call, that call's frame.
        self.inside: dict[int, FrameType] = {}
        #: The interceptors of objects that hold this buffer and check what they pass to it.
        self.holders: list[weakref.ref[Interceptor]] = []

    @classmethod
    def handlers(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        """The intercepts, by the name of the buffer's method."""
        members = ((name, getattr(cls, name)) for name in dir(cls))
        return {
            _SPECIAL.get(name, name): method for name, method in members if hasattr(method, "is_intercept")
        }

    def setup(self, buffer: Any) -> None:
        """Read the built buffer: declare its spec, refuse options, prepare layouts.

        It runs when the guard is built; for an unpickled or copied buffer, at the first call.
        """

    def emptied(self) -> None:
        self.guard.forget()

    def expect(
        self,
        call: Call,
        layout: Layout,
        read: Callable[..., Any],
        streams: Sequence[int] | None = None,
        guard: Guard | None = None,
    ) -> None:
        """Let ordinary calls like this one go past the intercept, which makes them several times cheaper.

        `read` takes the intercept's arguments. It gives the record that the intercept would insert with this
        layout, or None wherever the intercept would do anything else.
        """
        self.shortcuts[call.name] = (guard or self.guard).shortcut(layout, read, streams)

    def watch_samples(self, buffer: Any, is_filled: Callable[[Any], Any], has_slots: bool = True) -> None:
        """Have samples compared with what went in. `is_filled(buffer)` says whether it holds any steps."""
        reference = weakref.ref(buffer)
        self.guard.sample_rules.watch(lambda: bool(is_filled(reference())), has_slots)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        """What the buffer holds now, oldest first. It changes nothing, not even random state.

        It may be called on an interceptor that has not been set up, and `buffer` may be bare.
        """
        raise TypeError(f"the contents of {self.guard.policy.subject} cannot be read without changing it")

    def check_contents(self, buffer: Any) -> bool:
        return all(self.guard.check(record, layout) for record, layout in self.contents(buffer))

    def without_checks(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function`, and let it use the buffer's methods unchecked."""
        thread = threading.get_ident()
        if self.is_inside(sys._getframe()):
            return function(*args)
        try:
            self.inside[thread] = sys._getframe()
            return function(*args)
        finally:
            self.inside.pop(thread, None)

    def with_checks(self, call: Call) -> Any:
        """Make the call as the last act of its intercept, and check the methods that it uses in turn."""
        self.inside.pop(threading.get_ident(), None)
        return call()

    def is_inside(self, frame: FrameType | None) -> bool:
        """Whether an intercepted call is among the callers. An interrupt may have left one's entry behind."""
        entered = self.inside.get(threading.get_ident())
        while entered is not None and frame is not None and frame is not entered:
            frame = frame.f_back
        return entered is not None and frame is entered
