"""The priority and the number of rows that an insert into a user's own class brings."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

from specguard.arrays import containers, describe
from specguard.checking import Layout
from specguard.guarding import Call, Guard
from specguard.guarding.buffer_rules import capacity
from specguard.guarding.buffer_rules.priorities import NUMBERS
from specguard.guarding.subclass import unguarded
from specguard.libraries.custom import fullness, priorities

_Read = Callable[[Any, Call], Any]


class InsertLimits:
    """For one insert method of one buffer."""

    def __init__(self, buffer: Any, name: str) -> None:
        cls = unguarded(type(buffer))
        self._method, self._priority = inspect.unwrap(getattr(cls, name)), priorities.of_insert(cls, name)
        #: No call with this many rows, or fewer, has been too much.
        self._most = sys.maxsize

    def priority_passes(self, guard: Guard, buffer: Any, call: Call) -> bool:
        return self._priority is None or priorities.passes(guard, buffer, call, self._priority)

    def insert(
        self,
        guard: Guard,
        buffer: Any,
        record: Any,
        layout: Layout,
        write: Callable[[Any], Any],
        adapters: frozenset[str],
    ) -> Any:
        """`guard.insert`, with the capacity checked if the record has rows."""
        if not layout.leading:
            return guard.insert(record, layout, write, adapters)
        return self.within_capacity(
            guard, buffer, record, lambda: guard.insert(record, layout, write, adapters)
        )

    def within_capacity(self, guard: Guard, buffer: Any, data: Any, insert: Callable[[], Any]) -> Any:
        """Return `insert()` of a record with rows, or of a list of steps.

        A capacity may count episodes, or the steps of each env. So the storage has to show that it counts rows.
        """
        rows, sizes = _rows(data), fullness.capacities(buffer, self._method)
        if not sizes:
            return insert()
        # A `size` may be the number of rows so far.
        self._most = min([size for name, size in sizes.items() if name != "size"] or sizes.values())
        over = {size: f"{name} = {{}}" for name, size in sizes.items() if size < rows}
        if not over:
            capacity.check(guard, rows, rows, "")
            return insert()
        for size, fix in over.items():
            if type(data) is not list and fullness.has_slot_for_each_row(buffer, data, size):
                return insert() if capacity.check(guard, rows, size, fix) else None
        before, result = fullness.lengths(buffer), insert()
        for old, new in zip(before, fullness.lengths(buffer), strict=False):
            if new in over and new > old + 1:
                capacity.check(guard, rows, new, over[new], written=True)
                break
        return result

    def ordinary(self, read: _Read, batched: bool) -> _Read:
        """`read`, for the calls that need neither check."""
        if self._priority is None and not batched:
            return read
        name, position = self._priority or ("", sys.maxsize)

        def read_if_within(buffer: Any, call: Call) -> Any:
            priority = call.args[position] if position < len(call.args) else call.keywords.get(name)
            if priority is not None and not (isinstance(priority, NUMBERS) and 0 <= priority < math.inf):
                return None
            record = read(buffer, call)
            return None if batched and self._most < sys.maxsize and _rows(record) > self._most else record

        return read_if_within


def _rows(data: Any) -> int:
    if type(data) is list:
        return len(data)
    first: Any = next(iter(data.values()), None) if type(data) is dict else data
    if type(first).__name__ in ("ndarray", "Tensor") and first.shape:
        return first.shape[0] or 0
    arrays = (describe(leaf) for _, leaf in containers.leaves(data))
    return next((array.shape[0] or 0 for array in arrays if array is not None and array.shape), 0)
