"""How the data of one method, or of one file, relates to the spec."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from specguard.report import Path, Report, SpecError, Violation
from specguard.spec import Field, Spec, spelling
from specguard.spec.model import with_root

Leading = tuple[int | str | None, ...]


class View(Protocol):
    def __call__(self, root: Field, /) -> Field: ...


class Order(enum.IntEnum):
    """What is known about the order of the steps, and so what a single break between two of them means."""

    #: Nothing. Only the rules within a step apply.
    NONE = enum.auto()
    #: The caller vouches for one unbroken sequence. A single break is a fault.
    SEQUENCE = enum.auto()
    #: Inserts as they come. A single break is a reset.
    LIVE = enum.auto()
    #: Stored rows. A single break may be a reset or a ring buffer's wrap point, and gets a warning.
    STORED = enum.auto()
    #: Rows in which episodes may rightly break off, so that a single break means nothing: a library has reset its
    #: envs in mid-episode or, in a review of inserts, each call has brought a run of steps of its own.
    STORED_WITH_RESETS = enum.auto()
    #: Stored rows that may just as well be shuffled, or come from several envs in turn.
    GUESSED = enum.auto()

    @classmethod
    def live(cls, ordered: bool) -> Order:
        return cls.LIVE if ordered else cls.NONE

    @classmethod
    def stored(cls, ordered: bool) -> Order:
        return cls.STORED if ordered else cls.NONE


class Form(enum.IntEnum):
    """How much the first insert says about the form of later data. It matters only to a learned spec."""

    #: Every step must be like the first, as in preallocated arrays.
    FIXED = enum.auto()
    #: Steps may differ in size and keys, as in a list.
    RAGGED = enum.auto()
    #: The data may have been converted in any way, as by a hand-written `sample`.
    CONVERTED = enum.auto()


class Layout(NamedTuple):
    """A checker prepares itself once for each distinct layout, so `view` must not be a new function each call."""

    #: The axes in front of each field's own shape: a size, a name (one size in all fields) or None (any size).
    #: The one named "time" orders the steps, and the others count streams.
    leading: Leading = ()
    #: Gives the spec's fields as they look here, where the library scales, reshapes or converts them.
    view: View | None = None
    order: Order = Order.NONE
    #: Whether a record's first steps come straight after the last steps of the record before.
    follows: bool = True
    #: Keys that the library adds by itself. They are checked if the spec declares them, and otherwise ignored.
    ignore: frozenset[Path] = frozenset()
    #: (Python type, dtype) pairs, for a storage that picks its own dtype for a plain number.
    scalars: tuple[tuple[type, str], ...] = ()
    #: Whether any field may be absent or None, as in a step that is still open.
    partial: bool = False
    #: Whether a tensor that holds its graph is a fault. It is in data that is about to be stored.
    autograd: bool = True
    form: Form = Form.FIXED
    #: Whether a list may stand for an array with an axis of no fixed size, as tokens do. It may where it is kept whole.
    lists: bool = False
    #: Given a fault and its record, says whether the spec may be the one that is wrong. The fault then only warns.
    doubts: Callable[[Violation, Any], bool] | None = None
    #: Given the engine's report on an insert and its record, corrects the report by what the storage will do.
    review: Callable[[Report, Any], Report] | None = None
    #: Whether the steps are shown to the rules that review many at a time. A large source has only some reviewed.
    reviewed: bool = True
    #: Whether values on an accelerator are left to be judged later, so that no check waits for the device.
    deferred: bool = False
    #: Where a library keeps time limits apart from `done`: says whether it has been told of any, or None if unsure.
    knows_time_limits: Callable[[], bool | None] | None = None

    def apply_view(self, spec: Spec) -> Spec:
        return spec if self.view is None else with_root(spec, self.view(spec._sized))


def parse_leading(leading: Any) -> Leading:
    try:
        return () if leading is None else spelling.shape(leading)
    except SpecError as error:
        raise ValueError(f"leading: {error.problem}") from None
