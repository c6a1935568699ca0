"""The public `Library`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from specguard.checking import Order
from specguard.extend.layout import Layout, inner_layout, records_in
from specguard.guarding import Guard
from specguard.spec import Spec


class Library:
    """Says which methods of a buffer class carry data, and in what layout. Subclass it, and `register` the subclass.

    For each such method NAME, write `on_NAME(self, buffer, method, *args, **kwargs)`. It is called in place of the
    buffer's method, with the program's arguments, and `method` is the buffer's own, already bound. It hands the data
    to `check_insert` or `check_sample`, and returns what the program is to get. If it fails, the call goes through
    unchecked, and that is logged once.

    specguard makes one instance for each guarded buffer, with no arguments. The instance is not pickled with the
    buffer. It must not keep a reference to the buffer, which would then never be freed.

    Attributes:
        classes: The buffer classes, whose subclasses count too. Each is a class, or its name as "package.Class".
            Text lets your module load without importing the library. Either way, a class is known by its top-level
            package and its own name, whichever module of that package defines it.
        clears: The methods after which the next insert does not follow the last, such as "clear".

    Example:
        >>> import numpy as np, specguard
        >>> from specguard.extend import Layout, Library, register
        >>> class Shelf:
        ...     def __init__(self):
        ...         self.steps = []
        ...     def put(self, step):
        ...         self.steps.append(step)
        >>> @register
        ... class ShelfLibrary(Library):
        ...     classes = [Shelf]
        ...     def on_put(self, buffer, method, step):
        ...         return self.check_insert(step, Layout(ordered=True), method)
        >>> shelf = specguard.guard(Shelf())
        >>> shelf.put({"obs": np.zeros(3), "reward": 1.0})
        >>> print(specguard.stats(shelf))
        1 insert, 0 samples, 0 rejected
    """

    classes: ClassVar[Sequence[type | str]] = ()
    clears: ClassVar[Sequence[str]] = ()

    #: Set by specguard, once the instance is made. It is mangled, so that no name of a subclass can clash with it.
    __guard: Guard
    #: The first two envs that have had an insert to themselves.
    __lone_envs = frozenset[int]()

    # What a subclass may say about a buffer.

    def describe(self, buffer: Any) -> Any:
        """Override it if a buffer knows the form of its steps. It is asked once, when the guard is built.

        With no spec from the user, the result is the spec, roles included. With one, the two must not contradict
        each other. Allow every dtype that the buffer stores without harm.

        Args:
            buffer: The buffer, once its constructor has finished.

        Returns:
            A `Spec` or anything else that `as_spec` takes. With None, the spec is learned from the first insert.
        """
        return None

    def stores_sequences(self, buffer: Any) -> bool:
        """Override it if a skipped insert would corrupt the steps around it, as with n-step returns.

        Args:
            buffer: The buffer, once its constructor has finished.

        Returns:
            True to refuse `on_violation="drop"` for this buffer.
        """
        return False

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        """Override it to let `assert_buffer_conforms` read a buffer. It must change nothing, not even random state.

        Args:
            buffer: A guarded or a bare buffer.

        Yields:
            What the buffer holds, oldest first: each record with its layout.

        Raises:
            TypeError: Unless it is overridden.
        """
        raise TypeError(
            f"the contents of this buffer cannot be read: {type(self).__name__} has no contents()"
        )

    # What a subclass uses.

    @property
    def spec(self) -> Spec | None:
        """The spec in force: the user's, or else the described or learned one. None until there is one."""
        return self.__guard.spec

    def check_insert(
        self, record: Any, layout: Layout, write: Callable[[Any], Any], *, envs: Iterable[int] | None = None
    ) -> Any:
        """Check an insert, and have it written unless the guard turns it away.

        Args:
            record: The data, with the spec's fields: a dict, or any other container that `check` takes.
            layout: Its layout.
            write: Stores a record by calling the buffer's own method. It is given `record` itself, or a mended
                copy if an adapter has changed something.
            envs: For a record that holds only some of the envs, the number of each: `[env_id]` for one env's step.
                Without it, a step would be compared with that of another env.

        Returns:
            What `write` returns, or None if the insert is dropped.

        Raises:
            ValidationError: If the record has a fault and the guard's policy is "raise". Let it pass.
            ValueError: If `envs` names an env twice, or comes with a `listed` layout.
        """
        guard, records = self.__guard, records_in(record, layout)
        inner = inner_layout(layout, records, Order.LIVE)
        if layout.listed:
            if envs is not None:
                raise ValueError("envs cannot be given with a listed layout")
            return guard.insert_steps(records, inner, lambda new: write(_like(record, new)))
        streams = None if envs is None else _numbers(envs)
        # A review starts afresh whenever the numbers change, so it would see each env's step alone.
        if streams is not None and len(streams) == 1:
            if len(self.__lone_envs) < 2:
                self.__lone_envs |= {*streams}
            if not (guard.spec and guard.spec.roles):
                streams = None  # only reviews apply, and they tell envs that take turns apart by themselves
            elif len(self.__lone_envs) > 1:
                inner = inner._replace(reviewed=False)
        return guard.insert(record, inner, write, streams=streams)

    def check_sample(self, record: Any, layout: Layout) -> Any:
        """Check what the buffer hands out.

        Args:
            record: The data, with the spec's fields.
            layout: Its layout.

        Returns:
            `record` itself, or a mended copy if an adapter has changed something.

        Raises:
            ValidationError: If the record has a fault and the guard's policy is "raise". Let it pass.
        """
        guard, records = self.__guard, records_in(record, layout)
        inner = inner_layout(layout, records, Order.NONE)
        return (
            _like(record, guard.sample_steps(records, inner))
            if layout.listed
            else guard.sample(record, inner)
        )


def _like(given: Sequence[Any], checked: list[Any]) -> Sequence[Any]:
    """The program's own list or tuple, unless an adapter has changed one of its records."""
    if all(map(operator.is_, given, checked)):
        return given
    return tuple(checked) if isinstance(given, tuple) else checked


def _numbers(envs: Iterable[int]) -> tuple[int, ...]:
    numbers = tuple(map(operator.index, envs))
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"envs names an env twice: {list(numbers)}")
    return numbers


def bound_to(cls: type[Library], guard: Guard) -> Library:
    """A new instance, for the buffer of this guard."""
    library = cls()
    vars(library)["_Library__guard"] = guard
    return library
