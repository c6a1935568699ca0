"""An array that the buffer keeps must not come back changed."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from specguard.arrays import containers, describe, memory
from specguard.arrays.holdings import Search
from specguard.checking import fast
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.report import OK, Path, Report, Violation
from specguard.spec import Spec

#: The fewest arrays remembered. With two kept arrays in a step, that covers a batch of 4,096 envs inserted row by row.
_REMEMBERED = 8192
#: An array that comes back within this many inserts is a fault even if its step is about to be overwritten.
_RECENT = 3
#: The objects that the search after the first insert may look at.
_FIRST_SEARCH = 50_000
#: A search that finds nothing is followed by a pause, so that a correct program that recycles its arrays pays
#: for no more than this many objects per insert.
#: Recent arrays, which show the usual mistake, get a pause only in a huge buffer.
_SEARCHED_PER_INSERT = 4
#: An array's fingerprint and reference, as in its mark, and the number of the insert that brought it.
Seen = tuple[Any, weakref.ref[Any], int]
#: Those of the record's kept arrays by their keys; the number that they give; and whether one of them was a fault.
State = tuple[Mapping[Any, Seen], int, bool]


class ReusedArray(Rule):
    """All threads fill one buffer, so unlike other rules it has one memory for all streams, which `commit` updates."""

    name = "reused_array"
    problem = "a reused array"
    hint = (
        "This buffer keeps the array itself, so each change to it overwrites steps already stored.\n"
        "Fix: insert a copy, or have the environment return a new array each step."
    )
    start: ClassVar[State] = ({}, 0, False)

    def __init__(self, spec: Spec, buffer: weakref.ref[Any] | None) -> None:
        super().__init__(spec, buffer)
        self._buffer = buffer
        #: The paths whose arrays the buffer keeps; None until that is known.
        self.kept: frozenset[Path] | None = None
        #: Whether the buffer is handed copies, so that searching it for the caller's arrays would be in vain.
        self.gets_copies = False
        #: The arrays that were inserted. When the first table is full, it replaces the second.
        self._newer, self._older = dict[Any, Seen](), dict[Any, Seen]()
        #: The inserts so far, and for older and for recent arrays, the insert at which searches go on.
        self._count, self._paused_until = 0, [0, 0]
        self._stored_a_fault = False
        #: Whether every key is a region. A tensor may show a NumPy array's memory, and cannot tell that array's id.
        self._by_region = False

    def why_idle(self) -> str | None:
        return None if self._buffer is not None else "no buffer keeps the inserted arrays"

    def check(self, window: Window, state: State) -> State:
        paths, seen = [], dict[Any, Seen]()
        for path, x in self._arrays(window.record).items():
            if not (marks := memory.marks(x)):
                continue
            key, new, reference = marks[0]
            if not (self._by_region or isinstance(x, np.ndarray)):
                self._by_region = True
                for table in (self._newer, self._older, seen):
                    _key_by_region(table)
            if self._by_region and type(key) is int:
                key = memory.region(reference()) or key
            seen[key], earlier = (new, reference, self._count), self._newer.get(key) or self._older.get(key)
            if not self.kept or earlier is None or earlier[1]() is None or self.is_paused(earlier[2]):
                continue
            old, age, region = earlier[0], self._count - earlier[2], memory.region(x) or (0, 0)
            if (
                window.layout.deferred
                and isinstance(old, memory.OnDevice)
                and isinstance(new, memory.OnDevice)
            ):
                window.later.append(old.differs(new).then(functools.partial(self._late, path, region, age)))
            elif old is not None and new is not None and old != new and self._is_held(region, age):
                paths.append(path)
        window.faults += map(self._fault, sorted(paths, key=str))
        return seen, self._count, bool(paths)

    def _fault(self, path: Path) -> Violation:
        got = "an earlier insert's array, changed since"
        return Violation("aliasing", path, "a new array", got, self.hint, None, self.problem, self.name)

    def _late(self, path: Path, region: memory.Region, age: int, changed: bool) -> Report:
        is_fault = changed and not self.gets_copies and self._is_held(region, age, late=True)
        return Report((self._fault(path),)) if is_fault else OK

    def _is_held(self, region: memory.Region, age: int, late: bool = False) -> bool:
        """Whether the step from `age` inserts ago is still stored. `late` says that the buffer has moved on since."""
        if self.gets_copies or self._stored_a_fault:
            return True
        # The step may have left the buffer since, or be the one that this insert replaces in a full ring.
        search = Search(self._buffer and self._buffer())
        rows = next((rows for held, rows in search.regions() if memory.holds(region, held)), None)
        if rows is not None and (age <= _RECENT or (age < rows if late else age != rows)):
            return True
        free = _FIRST_SEARCH if age <= _RECENT else 0
        self._paused_until[age <= _RECENT] = self._count + (search.seen - free) // _SEARCHED_PER_INSERT
        return False

    def is_paused(self, number: int) -> bool:
        """Whether no search is made, for now, for the array of that insert."""
        return self._count < self._paused_until[self._count - number <= _RECENT]

    def forget(self) -> None:
        self._newer.clear()
        self._older.clear()
        self._paused_until = [0, 0]

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        arrays = {path: x for path, x in self._arrays(code.example).items() if memory.region(x)}
        if arrays and self.kept is None:
            raise fast.Unsupported
        if not self.kept:
            return state
        rule, newer, older = map(code.constant, (self, self._newer.get, self._older.get))
        seen, number = code.let("{}"), code.let(f"{rule}._count")
        marks, others = code.constant(memory.marks), []
        remember = [
            f"if {rule}._by_region and type(key) is int: key = {code.constant(memory.region)}(reference())",
            f"{seen}[key], old = (new, reference, {number}), {newer}(key) or {older}(key)",
            f"if old and old[0] != new and old[1]() is not None and not {rule}.is_paused(old[2]): return False",
        ]
        for path in self.kept:
            value, example = code.value(path), code.nodes.get(path, ("", None))[1]
            is_small = type(example) is np.ndarray and 0 < example.nbytes <= memory.SMALL_BYTES
            if value and is_small and code.has_fixed_shape(path):
                # `memory.marks`, written out for the commonest case.
                own = f"id({value}), hash({code.bytes_of(value)}), {code.constant(weakref.ref)}({value})"
                is_plain = f"{value}.base is None" + f" and {value}.flags.c_contiguous" * (example.ndim > 1)
                code.lines += [
                    f"key, new, reference = ({own}) if {is_plain} else {marks}({value})[0]",
                    *remember,
                ]
            elif value:
                others.append(value)
        if others:
            code.lines += [
                f"for key, new, reference in {marks}({', '.join(others)}):",
                *(f"    {x}" for x in remember),
            ]
        return f"({seen}, {number}, False)"

    def commit(self, state: State) -> None:
        """Remember the arrays of a record that has been stored."""
        seen, number, self._stored_a_fault = state
        if number != self._count:  # it came in one call with others, or another thread came between
            seen = {
                key: (fingerprint, reference, self._count)
                for key, (fingerprint, reference, _) in seen.items()
            }
        self._newer.update(seen)
        self._count += 1
        if len(self._newer) >= _REMEMBERED:  # generated code refers to both tables
            self._older.clear()
            self._older.update(self._newer)
            self._newer.clear()

    def learn_kept(self, record: Any) -> None:
        """Find out which arrays of a record that was just stored the buffer has kept."""
        regions = {path: region for path, x in containers.leaves(record) if (region := memory.region(x))}
        if not regions:
            return
        search = Search(self._buffer and self._buffer(), _FIRST_SEARCH)
        held = {region for region, _ in search.regions()}
        # In a buffer too large to search, such as a loaded one, any array may have been kept.
        self.kept = frozenset(
            path
            for path, region in regions.items()
            if search.cut_short or any(memory.holds(region, other) for other in held)
        )

    def copy_kept(self, record: Any) -> Any:
        """The record with a copy of each array that the buffer may keep."""
        arrays = ((path, describe(x)) for path, x in self._arrays(record).items() if memory.region(x))
        return containers.replace(record, {path: x.backend.copy(x.value) for path, x in arrays if x})

    def _arrays(self, record: Any) -> dict[Path, Any]:
        if self.kept is None:
            return dict(containers.leaves(record))
        return {path: containers.get(record, path) for path in self.kept}


def _key_by_region(table: dict[Any, Seen]) -> None:
    for key, seen in table.copy().items():
        if type(key) is int and (region := memory.region(seen[1]())):
            table[region] = table.pop(key, seen)
