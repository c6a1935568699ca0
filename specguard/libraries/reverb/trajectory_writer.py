"""`TrajectoryWriter`, whose items the user cuts from its history."""

from __future__ import annotations

import operator
from typing import Any

from specguard.guarding import Call, intercepts
from specguard.libraries.reverb.streams import Streams
from specguard.libraries.reverb.writers import Writer


class TrajectoryWriter(Writer):
    @intercepts
    def configure(self, writer: Any, call: Call) -> Any:
        if self._streams is not None:
            self._streams.configuration.append(operator.methodcaller(call.name, *call.args, **call.keywords))
        return self.flush(writer, call)

    @intercepts
    def create_item(self, writer: Any, call: Call, table: str, priority: float, trajectory: Any) -> Any:
        import reverb
        import tree

        columns = tree.flatten(trajectory)
        usable = all(
            isinstance(c, reverb.TrajectoryColumn) and len(c) and not any(r.expired for r in c)
            for c in columns
        )
        if self._tables is None or not usable:  # Reverb raises its own error for a malformed item
            return call()

        if not self._tables.priorities.passes(self.guard, [table], priority):
            return None

        def write() -> Any:
            if self._streams is None or not self._streams.others:
                return call()
            return self._create_everywhere(writer, self._streams, call, table, priority, trajectory)

        return self._tables[table].insert_item(trajectory, write)

    @staticmethod
    def _create_everywhere(
        writer: Any, streams: Streams, call: Call, table: str, priority: float, item: Any
    ) -> None:
        """The item, which the user cut from the first env's history, cut likewise from each env's."""
        import reverb
        import tree

        places = {
            id(cell): (number, age)
            for number, history in enumerate(writer._column_history)
            for age, cell in enumerate(reversed(history._data_references))
        }
        ages = {
            places[id(cell)][1] - writer._last_step_is_open
            for column in tree.flatten(item)
            for cell in column
        }
        if streams.in_one_episode(0, ages):
            call()
        for stream, other in enumerate(streams.others, 1):

            def twin(column: Any, other: Any = other) -> Any:
                spots = (places[id(cell)] for cell in column)
                cells = [other._column_history[number]._data_references[-1 - age] for number, age in spots]
                return reverb.TrajectoryColumn(cells, squeeze=column.is_squeezed)

            if streams.in_one_episode(stream, ages):
                other.create_item(table, priority, tree.map_structure(twin, item))
