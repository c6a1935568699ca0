"""What a guard remembers of earlier inserts, for the rules that span several."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from specguard.arrays import containers, describe, memory
from specguard.checking import Leading
from specguard.report import Path, Report
from specguard.spec import Spec
from specguard.trajectory import Evidence, ReusedArrays, SharedMemory, Tracker
from specguard.trajectory.tracker import with_findings


class _Thread(threading.local):
    """Each thread is an actor of its own, whose steps follow its own and no other's."""

    def __init__(self, spec: Spec) -> None:
        self.ordered = Tracker(spec, Evidence.LIVE) if spec.roles else None
        self.unordered = Tracker(spec, Evidence.NONE) if spec.roles else None


class History:
    def __init__(self, spec: Spec, holder: weakref.ref[Any] | None, kept: set[Path] | None) -> None:
        """`holder` is the buffer, if it might keep the arrays that it is given, and `kept` which, if known."""
        self._thread, self._has_roles = _Thread(spec), bool(spec.roles)
        self._shared = SharedMemory(spec)
        #: A quick test that a record has no shared memory to explain. False leaves it to `aliasing`.
        self.apart = self._shared.apart
        self._holder = holder if spec.rules.get("reused_array", True) else None
        self._reused = ReusedArrays()
        self._reused.kept = kept

    def aliasing(self, report: Report, record: Any) -> Report:
        fault = self._shared.observe(record) if self._shared.applies else None
        return (
            report if fault is None else dataclasses.replace(report, violations=(*report.violations, fault))
        )

    def trajectory(
        self, report: Report, record: Any, leading: Leading, ordered: bool, streams: Sequence[int] | None
    ) -> Report:
        tracker = self._thread.ordered if ordered else self._thread.unordered
        return report if tracker is None else with_findings(report, tracker, record, leading, streams)

    def forget(self) -> None:
        if self._thread.ordered is not None:
            self._thread.ordered.forget()

    @property
    def watches_reuse(self) -> bool:
        return self._holder is not None

    @property
    def follows_steps(self) -> bool:
        """Whether it must see every insert."""
        return self._has_roles or self._holder is not None

    def reused(self, report: Report, record: Any) -> Report:
        # The rows of a split batch all show the one fault.
        faults = [fault for fault in self._reused.observe(record) if fault not in report.violations]
        return dataclasses.replace(report, violations=(*report.violations, *faults)) if faults else report

    def copied(self, record: Any) -> tuple[Any, list[tuple[Path, str]]]:
        """The record with copies of the arrays that the buffer keeps, and which of them needed it.

        Reuse shows only after it has overwritten a stored step, so every such array is copied beforehand.
        """
        kept = self._reused.kept

        def copy(path: Path, leaf: Any) -> Any:
            mutable = (kept is None or path in kept) and memory.region(leaf) is not None
            array = describe(leaf) if mutable else None
            return leaf if array is None else array.backend.copy(leaf)

        changes = [(fault.path, "copy") for fault in self._reused.observe(record)]
        return containers.map_leaves(record, copy), changes

    def written(self, record: Any) -> None:
        if self._holder is not None and self._reused.kept is None:
            self._reused.probe(self._holder(), record)
            if self._reused.kept == set():
                self._holder = None
