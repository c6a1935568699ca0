"""How the data of one method relates to the spec."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from specguard.checking import Context, Leading
from specguard.report import Path, Violation
from specguard.spec import Field, Spec
from specguard.spec.model import with_root


class Port(NamedTuple):
    """A guard prepares one checker for each distinct port, so `view` must not be a new function each call."""

    #: The axes before each field's own. The one named "time" orders the steps; the others count streams.
    leading: Leading = ()
    #: The spec's fields as this method sees them, where the library scales, reshapes or converts.
    view: Callable[[Field], Field] | None = None
    #: Keys that the library adds by itself.
    ignore: frozenset[Path] = frozenset()
    #: (Python type, dtype) pairs for a storage that picks its own dtype for plain scalars.
    scalars: tuple[tuple[type, str], ...] = ()
    #: Whether fields may be left out, as in a step that stays open or a write to some keys.
    partial: bool = False
    #: Whether each insert continues the one before. If not, only the rules within a step apply.
    ordered: bool = True
    #: Whether each record is a sequence of its own, which follows no earlier insert.
    alone: bool = False
    #: Whether a batch may be handed to this one-step method row by row.
    splits: bool = False
    #: Whether the storage holds steps that differ in size or keys. It softens a learned spec.
    flexible: bool = False
    #: Whether samples may have been converted in any way, so that a learned spec says nothing of their form.
    converts: bool = False
    #: Whether the record only mirrors the data, so that no adapter can change what is written.
    fixed: bool = False
    #: Whether a fault of a record is only a suspicion, which warns. Asked only once there is a fault.
    doubts: Callable[[Violation, Any], bool] | None = None

    def context(self, inserting: bool, ignore: frozenset[Path] = frozenset()) -> Context:
        return Context(self.leading, self.scalars, self.ignore | ignore, self.partial, autograd=inserting)

    def seen(self, spec: Spec) -> Spec:
        return spec if self.view is None else with_root(spec, self.view(spec._sized))
