"""The rule engine: one record against one spec."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from specguard.arrays.devices import Later
from specguard.checking import axes, fast, metadata
from specguard.checking import values as value_rules
from specguard.checking.layout import Layout
from specguard.checking.structure import Leaf, Walk
from specguard.report import OK, Path, Report
from specguard.spec import Spec

#: Clean records to see before generating code, so that a single check does not pay for it.
_WARM_UP = 2
_MOST_FORMS = 4
_MOST_ATTEMPTS = 8


def never(record: Any) -> bool:
    return False


class Engine:
    """Judges records. It keeps no verdict and no record, so threads may share it."""

    def __init__(self, spec: Spec, layout: Layout, values: bool = True) -> None:
        self.spec, self.layout, self.values = spec, layout, values
        #: True if the record surely conforms. False means nothing: `explain` decides.
        self.accepts: Callable[[Any], bool] = never
        #: The fast path for each combination of containers and array types that it has met.
        self.forms: dict[Any, Callable[[Any], bool]] = {}
        self._clean = 0
        self._attempts = 0

    def check(self, record: Any) -> Report:
        if self.accepts(record):
            return OK
        report = self.explain(record)
        if report is OK and self._attempts < _MOST_ATTEMPTS:
            self._clean += 1
            if self._clean >= _WARM_UP:
                self._specialise(record)
        return report

    def explain(self, record: Any) -> Report:
        """Every fault of the record, found without the fast path."""
        walk = Walk(self.spec._sized, record, self.layout)
        leaves, unchecked = walk.leaves, list[tuple[Path, str]]()
        faults = [
            *walk.faults,
            *axes.faults(leaves, self.layout.leading),
            *metadata.faults(leaves, self.layout),
        ]
        if self.values:
            faults += walk.in_rows(value_rules.faults(leaves, unchecked, self.layout.deferred))
            unchecked += walk.unchecked
        unchecked += [
            (leaf.path, "a shape that the graph does not know")
            for leaf in leaves
            if leaf.array.shape is None or None in leaf.array.shape
        ]
        if not faults and not unchecked:
            return OK
        misfits = {fault.path for fault in walk.faults if fault.code != "unexpected_field"}
        return Report(tuple(faults), (), tuple(unchecked), len(leaves) + len(misfits))

    def accepts_on_device(self, records: Sequence[Any]) -> bool:
        """Whether records on an accelerator all have good values, found with one wait for the device."""

        def leaves(record: Any) -> list[Leaf]:
            return Walk(self.spec._sized, record, self.layout).leaves

        if self.layout.deferred or all(leaf.array.device == "cpu" for leaf in leaves(records[0])):
            return False
        unchecked: list[tuple[Path, str]] = []
        faults = list(value_rules.faults([leaf for record in records for leaf in leaves(record)], unchecked))
        return not faults and not unchecked

    def check_later(self, record: Any) -> list[Later[value_rules.LateFault | None]]:
        """With a `deferred` layout, the verdicts on the values that `check` has left on an accelerator."""
        return value_rules.later(Walk(self.spec._sized, record, self.layout).leaves)

    def _specialise(self, record: Any) -> None:
        """Add a fast path for records laid out like this clean one."""
        self._clean, self._attempts = 0, self._attempts + 1
        generated = fast.generate(self.spec._sized, record, self.layout, self.values)
        if generated is None or len(self.forms) >= _MOST_FORMS:
            return
        self.forms = {**self.forms, generated.form: generated.accepts}
        paths = tuple(self.forms.values())
        self.accepts = paths[0] if len(paths) == 1 else lambda record: any(path(record) for path in paths)
