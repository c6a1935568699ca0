"""`StructuredWriter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from specguard.arrays import describe
from specguard.conversion import as_spec
from specguard.guarding import Call, intercepts
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.tables import unlearn_if_refused
from specguard.libraries.reverb.writers import Writer
from specguard.spec import Field
from specguard.spec.editing import changed, without_leading


class StructuredWriter(Writer):
    """It makes items by itself, from patterns. With no spec, those tell what the signatures ask of a step."""

    optional = ("close",)
    configs: Sequence[Any] = ()

    @property
    def _checks_steps(self) -> bool:
        return True

    @intercepts
    def append(self, writer: Any, call: Call, data: Any) -> Any:
        if self.guard.spec is not None or self._tables is None:
            return super().append(writer, call, data)
        with unlearn_if_refused(self.guard):
            self._declare(self._tables, data)
            return super().append(writer, call, data)

    def _declare(self, tables: Tables, data: Any) -> None:
        """Work back from the signatures, through the patterns, to the step's columns."""
        import tree

        known = {}
        for config in self.configs:
            for node, column in zip(config.flat, tables[config.table].arrays(), strict=False):
                timed = node.HasField("start") and column.shape
                known[node.flat_source_index] = without_leading(column, 1) if timed else column
        used = {node.flat_source_index for config in self.configs for node in config.flat}
        fields = []
        for index, leaf in enumerate(tree.flatten(data)):
            array = describe(leaf if leaf is None else np.asarray(leaf))
            field = known.get(index)
            if field is None and array is not None:
                field = Field(array.dtype, array.shape, finite=index in used)
            if field is None:
                return
            fields.append(changed(field, optional=True))  # a pattern waits until its columns have data
        if known:
            self.guard.use(as_spec(tree.unflatten_as(data, fields)), "its tables' signatures")

    def _ended(self, writers: list[Any]) -> None:
        for writer in writers:
            writer.end_episode()
