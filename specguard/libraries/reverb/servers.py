"""What a client knows of its server."""

from __future__ import annotations

from typing import Any

from specguard.guarding import Guard
from specguard.guarding.policy import AUTOMATIC
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.item_spec import without_spec
from specguard.libraries.reverb.open_ranks import table_for
from specguard.libraries.reverb.priorities import Priorities
from specguard.libraries.reverb.tables import Table

#: Why `sample_origin` is idle.
SHARED = "other clients may write to a Reverb table, unseen"


class Tables:
    """The tables of one server, each read when first needed."""

    def __init__(self, address: object, guard: Guard) -> None:
        self._address, self._guard = address, guard
        self._tables: dict[str | None, Table] = {}
        self.priorities = Priorities(address)
        #: Set where the spec is known to describe one table alone. The others then go by their signatures.
        self.spec_is_for: str | None = None

    def __getitem__(self, name: str | None) -> Table:
        """None is for a table whose name is not known until a graph runs."""
        if name not in self._tables:
            guard = self._guard if self.spec_is_for in (None, name) else without_spec(self._guard)
            self._tables[name] = table_for(name or "?", self._signature(name), guard)
        return self._tables[name]

    def _signature(self, name: str | None) -> Any:
        if name is None or not signatures.is_address(self._address):
            return None
        try:
            return signatures.fetch(self._address, name)
        except (ConnectionError, ValueError) as error:
            if self._guard.counters not in AUTOMATIC:
                raise
            # The program asked for no guard. It may wait for a late server, or expect Reverb's own error.
            cause = "the server did not answer in time" if isinstance(error, ConnectionError) else error
            self._guard.policy.note_unchecked(f"the signature of {signatures.subject(name)}: {cause}")
            return None
