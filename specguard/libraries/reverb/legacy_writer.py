"""The older `Writer`, whose items are its latest whole steps."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.guarding import Call, intercepts
from specguard.libraries.reverb.item_spec import INSERTED_STEP
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.writers import Writer


class LegacyWriter(Writer):
    optional = ("end_episode",)

    def connect(self, tables: Tables, make: Callable[[], Any], memory: int) -> None:
        super().connect(tables, make, memory)
        #: The latest steps, each with the tables that it has been held against.
        self._recent: collections.deque[tuple[Any, set[str]]] = collections.deque(maxlen=memory)

    def _remember(self, step: Any) -> None:
        if self._tables is not None:  # with a spec, only the form is still to check, and that cannot change
            self._recent.append((step if self._checks_steps else copy.deepcopy(step), set()))

    @intercepts
    def append(self, writer: Any, call: Call, data: Any) -> Any:
        def remembering(step: Any) -> None:
            call.using(data=step)
            self._remember(step)

        return self._append(writer, remembering, data)

    @intercepts
    def append_sequence(self, writer: Any, call: Call, sequence: Any) -> Any:
        import tree

        def write(steps: Any) -> None:
            self._other_writers(1)
            call.using(sequence=steps)
            for row in zip(*map(np.asarray, tree.flatten(steps)), strict=True):
                self._remember(tree.unflatten_as(steps, row))

        if not self._checks_steps:
            return write(sequence)
        layout = INSERTED_STEP._replace(leading=("time",))
        record, back = self._named(sequence, layout)
        return self.guard.insert(record, layout, lambda steps: write(back(steps)))

    @intercepts
    def create_item(self, writer: Any, call: Call, table: str, num_timesteps: int, priority: Any) -> Any:
        if self._tables is not None and num_timesteps > 0:
            self._tables.priorities.passes(self.guard, [table], priority)
            for step, held_against in list(self._recent)[-num_timesteps:]:
                if table not in held_against:
                    self._tables[table].holds_step(step)
                    held_against.add(table)
            if not self._checks_steps:
                self.guard.counters.count("insert")
        if self._streams is None or not self._streams.others:
            return call()
        for stream, other in enumerate([writer, *self._streams.others]):
            if self._streams.in_one_episode(stream, range(num_timesteps)):
                call.on(other) if stream else call()
        return None
