"""What a client knows of its server."""

from __future__ import annotations

import dataclasses

from specguard.guarding import Guard
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.tables import Table


class Tables:
    """The tables of one server, each read when first needed."""

    def __init__(self, address: str, guard: Guard) -> None:
        self._address, self._guard = address, guard
        self._tables: dict[str | None, Table] = {}
        #: Set where the spec is known to describe one table alone. The others then go by their signatures.
        self.spec_is_for: str | None = None

    def __getitem__(self, name: str | None) -> Table:
        """None is for a table whose name is not known until a graph runs."""
        if name not in self._tables:
            signature = None if name is None else signatures.fetch(self._address, name)
            guard = self._guard
            if self.spec_is_for not in (None, name):
                guard = Guard(dataclasses.replace(guard.settings, spec=None), "", guard.counters)
            self._tables[name] = Table(name or "?", signature, guard)
        return self._tables[name]
