"""The public `Library`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from specguard.checking import Order
from specguard.extend.layout import Layout, inner_layout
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
        classes: The buffer classes, whose subclasses count too. Each is a class, or "package.Class" with the
            top-level package that defines it. Text lets your module load without importing the library.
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

    def check_insert(self, record: Any, layout: Layout, write: Callable[[Any], Any]) -> Any:
        """Check an insert, and have it written unless the guard turns it away.

        Args:
            record: The data, with the spec's fields: a dict, or any other container that `check` takes.
            layout: Its layout.
            write: Stores a record by calling the buffer's own method. It is given `record` itself, or a mended
                copy if an adapter has changed something.

        Returns:
            What `write` returns, or None if the insert is dropped.

        Raises:
            ValidationError: If the record has a fault and the guard's policy is "raise". Let it pass.
        """
        return self.__guard.insert(record, inner_layout(layout, record, Order.LIVE), write)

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
        return self.__guard.sample(record, inner_layout(layout, record, Order.NONE))


def bound_to(cls: type[Library], guard: Guard) -> Library:
    """A new instance, for the buffer of this guard."""
    library = cls()
    vars(library)["_Library__guard"] = guard
    return library
