"""A sensor that changes at every step, and then for a while not at all, though the rest moves on."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from specguard.auditing.rows import Rows, run_lengths
from specguard.auditing.rules.base import About, Finding, Ids, SourceRule, Stretch, is_rich
from specguard.checking.steps import Mask
from specguard.report import Path

#: The steps that a sensor must stand still for, and the share of all others at which it must change.
_RUN, _LIVELY = 10, 0.97
_MOST_RUNS = 2_000
PROBLEM = "a sensor that freezes while the rest moves"
HINT = (
    "A driver that has lost its device often goes on returning the last reading.\n"
    "Fix: leave these episodes out, and check the sensor's connection."
)


@dataclass
class _Record:
    """What one array, or one element of it, has done."""

    #: The steps outside the long runs at which it did not change.
    pauses: int = 0
    #: The long runs: how many, their steps, and those during which the rest moved.
    runs: int = 0
    still: int = 0
    suspects: list[Stretch] = field(default_factory=list)


class FrozenField(SourceRule):
    name = "frozen_field"
    needs = ("observation",)

    def __init__(self, about: About) -> None:
        super().__init__(about)
        self._records = collections.defaultdict[tuple[Path, int | None], _Record](_Record)
        self._steps = self._episodes = 0

    def take(self, rows: Rows, ids: Ids) -> None:
        roles = self.about.roles
        self._steps += int(np.count_nonzero(rows.follows))
        self._episodes += len(rows.starts)
        for path, x in rows.below(roles.get("observation")).items():
            if path in rows.repeats:
                self._follow(rows, ids, (path, None), rows.repeats[path] & rows.follows)
            elif x.dtype.kind == "f" and (same := x[1:] == x[:-1]).any():
                elements = np.zeros(x.shape[::-1], bool)  # NumPy is slow along a short axis
                np.logical_and(same.T, rows.follows[1:], out=elements[:, 1:])
                whole = np.asarray(elements.all(axis=0))
                self._follow(rows, ids, (path, None), whole)
                for element in np.flatnonzero(elements.any(axis=1)).tolist() if x.shape[1] > 1 else ():
                    self._follow(rows, ids, (path, element), elements[element] & ~whole)

    def _follow(self, rows: Rows, ids: Ids, key: tuple[Path, int | None], same: Mask) -> None:
        record = self._records[key]
        if (count := int(np.count_nonzero(same))) < _RUN:
            record.pauses += count
            return
        starts, lengths = run_lengths(same)
        long = lengths >= _RUN
        record.pauses += int(lengths[~long].sum())
        record.runs += int(long.sum())
        record.still += int(lengths[long].sum())
        if record.runs > _MOST_RUNS:
            return
        for start, length in zip(starts[long].tolist(), lengths[long].tolist(), strict=True):
            if self._is_suspect(rows, key, start, start + length):
                record.suspects.append(Stretch.at(rows, ids, start, length))

    def _is_suspect(self, rows: Rows, key: tuple[Path, int | None], start: int, stop: int) -> bool:
        path, element = key
        x, roles = rows.values[path], self.about.roles
        if element is not None:
            # A joint may rest against its limit, and a speed or a force may be just 0.
            value, column = x[start, element], x[:, element]
            return bool(value != 0 and np.nanmin(column) < value < np.nanmax(column) and is_rich(column))
        actions = rows.below(roles.get("action"))
        # An arm that is told to hold still does so, while a force sensor's noise or a clock goes on.
        held = (y.dtype.kind == "f" and (y[start - 1 : stop - 1] == y[start]).all() for y in actions.values())
        if actions and path not in rows.repeats and all(held):
            return False
        others = rows.below(roles.get("observation")) | actions
        moving = (
            y[start - 1 : stop] for other, y in others.items() if other != path and other not in rows.repeats
        )
        return any((y[1:] != y[:-1]).any(axis=1).mean() > 0.4 for y in moving)

    def merge(self, later: Any) -> None:
        self._steps, self._episodes = self._steps + later._steps, self._episodes + later._episodes
        for key, other in later._records.items():
            own = self._records[key]
            own.pauses, own.runs, own.still = (
                own.pauses + other.pauses,
                own.runs + other.runs,
                own.still + other.still,
            )
            own.suspects += other.suspects

    def findings(self) -> Iterator[Finding]:
        for (path, element), record in self._records.items():
            elsewhere, whole = self._steps - record.still, self._records.get((path, None), _Record())
            # What stands still in many episodes, as an object does until it is picked up, does so rightly.
            enough = max(record.still * (0.5 if element is None else 4), 2 * _RUN)
            is_odd = record.runs <= max(self._episodes / 3, 1) and elsewhere >= enough
            pauses = record.pauses + (0 if element is None else whole.pauses)
            if record.suspects and is_odd and pauses <= (1 - _LIVELY) * elsewhere:
                actual = f"the same value for {record.suspects[0].length + 1:,} steps"
                violation = self.violation(
                    path, PROBLEM, "a change at nearly every step, as elsewhere", actual, HINT
                )
                yield Finding(violation, record.suspects, element=element)
