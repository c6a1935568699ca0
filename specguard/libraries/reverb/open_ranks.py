"""A table whose signature leaves some ranks open, as `tf.TensorSpec(None)` does. A spec cannot say that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from specguard.arrays import describe, tf_graph
from specguard.guarding import Guard
from specguard.libraries.reverb import history, signatures
from specguard.libraries.reverb.samples import has_unknown_rank, when_the_graph_runs
from specguard.libraries.reverb.tables import Table


def table_for(name: str, signature: Any, steps: Guard) -> Table:
    return (_OpenRanks if signatures.has_open_rank(signature) else Table)(name, signature, steps)


class _OpenRanks(Table):
    """Hands each call to a table whose signature has the ranks of that call's data."""

    def __init__(self, name: str, signature: Any, steps: Guard) -> None:
        super().__init__(name, None, steps)
        self._name, self._open, self._parent = name, signature, steps
        self._tables: dict[tuple[int, ...], Table] = {}

    def _fitting(self, data: Any, time_axes: int = 0) -> Table:
        import tree

        try:
            arrays = [describe(leaf) for leaf in tree.flatten(data)]
        except (TypeError, RecursionError):  # Reverb cannot flatten it either
            arrays = []
        ranks = tuple(max(len((array and array.shape) or ()) - time_axes, 0) for array in arrays)
        if ranks not in self._tables:
            self._tables[ranks] = Table(self._name, signatures.with_ranks(self._open, ranks), self._parent)
        return self._tables[ranks]

    @property
    def is_signed(self) -> bool:
        return True

    def takes_as_is(self, data: Any) -> None:
        return None

    def insert_step(self, data: Any, write: Callable[[Any], Any], others: Sequence[Table] = ()) -> Any:
        if not has_unknown_rank(data):
            return self._fitting(data).insert_step(data, write, others)
        verdict = tf_graph.gate(data, lambda arrays: bool(self.insert_step(arrays, lambda _: True, others)))
        may_drop = self._parent.settings.on_violation == "drop"
        return tf_graph.when(verdict, lambda: write(tf_graph.after(verdict, data)), may_drop)

    def holds_step(self, data: Any) -> bool:
        return self._fitting(data).holds_step(data)

    def insert_item(self, item: Any, write: Callable[[], Any]) -> Any:
        import tree

        forms = tree.map_structure(lambda column: history.values(column, False, False), item)
        return self._fitting(forms).insert_item(item, write)

    def sample(self, items: list[Any], timesteps: bool) -> list[Any]:
        if has_unknown_rank(items):
            return when_the_graph_runs(items, lambda arrays: self.sample(arrays, timesteps))
        # The signature may describe a step or a whole item, so the data may have a time axis more or less.
        tables = [self._fitting(items[0], axes) for axes in (0, -1 if timesteps else 1)]
        table = next((each for each in tables if each.samples.accepts(items, timesteps)), tables[0])
        return table.sample(items, timesteps)
