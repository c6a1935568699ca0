"""Which priorities harm a table. That depends on its sampler and its remover."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from specguard.guarding import Guard
from specguard.guarding.buffer_rules import priorities
from specguard.libraries.reverb import signatures


class Priorities:
    """The server is asked about a table only once a doubtful priority has come."""

    def __init__(self, address: object) -> None:
        self._address = address
        self._selectors: dict[str, set[str]] = {}

    def passes(self, guard: Guard, tables: list[Any], given: Any) -> bool:
        if isinstance(given, priorities.NUMBERS) and 0 <= given < math.inf and guard.runs(priorities.NAME):
            guard.counters.cover_rule(priorities.NAME)
            return True
        return priorities.check(guard, "priority", given, functools.partial(self._harms, tables))

    def checked(self, guard: Guard, tables: list[Any], given: Any, write: Callable[[], Any]) -> Any:
        return priorities.checked(guard, "priorities", given, write, functools.partial(self._harms, tables))

    def _harms(self, tables: list[Any], kind: priorities.Kind) -> bool:
        """A heap can order any numbers but NaN. The other selectors do not read priorities."""
        wanted = {"prioritized", "heap"} if kind == "nan" else {"prioritized"}
        return all(wanted & self._selectors_of(table) for table in tables)

    def _selectors_of(self, table: str | None) -> set[str]:
        if table is None or not signatures.is_address(self._address):
            return set()
        if table not in self._selectors:
            self._selectors[table] = set()
            with contextlib.suppress(ConnectionError, ValueError):  # Reverb will say so in its own words
                info = signatures.info(self._address, table)
                options = (info.sampler_options, info.remover_options)
                self._selectors[table] = {each.WhichOneof("distribution") for each in options}
        return self._selectors[table]
