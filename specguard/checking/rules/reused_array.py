"""An array that the buffer keeps must not come back changed."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Sequence
from typing import Any

from specguard.arrays import containers, describe, memory
from specguard.arrays.holdings import Search
from specguard.checking import fast
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.report import OK, Path, Report, Violation
from specguard.spec import Spec

#: Arrays remembered. With two kept arrays in a step, that covers a batch of 4,096 envs inserted row by row.
_REMEMBERED = 8192
#: An array that comes back within this many inserts is a fault even if its step is about to be overwritten.
_RECENT = 3
#: The objects that the search after the first insert may look at.
_FIRST_SEARCH = 50_000
#: A search that finds nothing is followed by a pause, so that a correct program that recycles its arrays pays
#: for no more than this many objects per insert.
#: Recent arrays, which show the usual mistake, get a pause only in a huge buffer.
_SEARCHED_PER_INSERT = 4
#: The marks of the record's kept arrays, and whether one of them was a fault.
State = tuple[Sequence[memory.Mark | None], bool]


class ReusedArray(Rule):
    """All threads fill one buffer, so unlike other rules it has one memory for all streams, which `commit` updates."""

    name = "reused_array"
    problem = "a reused array"
    hint = (
        "This buffer keeps the array itself, so each change to it overwrites steps already stored.\n"
        "Fix: insert a copy, or have the environment return a new array each step."
    )
    start = ((), False)

    def __init__(self, spec: Spec, buffer: weakref.ref[Any] | None) -> None:
        super().__init__(spec, buffer)
        self._buffer = buffer
        #: The paths whose arrays the buffer keeps; None until that is known.
        self.kept: frozenset[Path] | None = None
        #: Whether the buffer is handed copies, so that searching it for the caller's arrays would be in vain.
        self.gets_copies = False
        #: For each region that was inserted, its mark and the number of the insert.
        self._inserted = collections.OrderedDict[memory.Region, tuple[memory.Mark, int]]()
        #: The inserts so far, and for older and for recent arrays, the insert at which searches go on.
        self._count, self._paused_until = 0, [0, 0]
        self._stored_a_fault = False

    def why_idle(self) -> str | None:
        return None if self._buffer is not None else "no buffer keeps the inserted arrays"

    def check(self, window: Window, state: State) -> State:
        arrays = self._arrays(window.record)
        marks = memory.marks(arrays.values())
        paths = []
        for path, mark in zip(arrays, marks, strict=True):
            earlier, number = self._inserted.get(mark[0], (None, 0)) if mark and self.kept else (None, 0)
            if mark is None or earlier is None or earlier[2]() is None or self.is_paused(number):
                continue
            age, old, new = self._count - number, earlier[1], mark[1]
            if (
                window.layout.deferred
                and isinstance(old, memory.OnDevice)
                and isinstance(new, memory.OnDevice)
            ):
                window.later.append(old.differs(new).then(functools.partial(self._late, path, mark[0], age)))
            elif old is not None and new is not None and old != new and self._is_held(mark[0], age):
                paths.append(path)
        window.faults += map(self._fault, sorted(paths, key=str))
        return marks, bool(paths)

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
        self._inserted.clear()
        self._paused_until = [0, 0]

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        arrays = {path: x for path, x in self._arrays(code.example).items() if memory.region(x)}
        if arrays and self.kept is None:
            raise fast.Unsupported
        if not self.kept:
            return state
        values = fast.tuple_of(filter(None, map(code.value, self.kept)))
        marks, rule = code.let(f"{code.constant(memory.marks)}({values})"), code.constant(self)
        code.lines += [
            f"for mark in {marks}:",
            f"    old = mark and {code.constant(self._inserted)}.get(mark[0])",
            "    if old and old[0][1] != mark[1] and old[0][2]() is not None:",
            f"        if not {rule}.is_paused(old[1]): return False",
        ]
        return f"({marks}, False)"

    def commit(self, state: State) -> None:
        """Remember the arrays of a record that has been stored."""
        inserted, (marks, self._stored_a_fault) = self._inserted, state
        for mark in marks:
            if mark is not None:
                inserted.pop(mark[0], None)
                inserted[mark[0]] = mark, self._count
        self._count += 1
        while len(inserted) > _REMEMBERED:
            inserted.popitem(last=False)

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
