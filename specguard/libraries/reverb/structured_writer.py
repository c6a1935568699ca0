"""`StructuredWriter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.conversion import as_spec
from specguard.guarding import Call, intercepts
from specguard.libraries.reverb.columns import columns
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.writers import Writer
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, map_fields, without_leading


class StructuredWriter(Writer):
    """It makes items by itself, from patterns. With no spec, those tell what the signatures ask of a step."""

    optional = ("close",)
    configs: Sequence[Any] = ()

    @property
    def _checks_steps(self) -> bool:
        return True

    def setup(self, buffer: Any) -> None:
        super().setup(buffer)
        #: With no spec: the first step's nest, holding the field of each column, or None until it has had data.
        self._fields: Any = None
        self._learns = self.guard.spec is None

    @intercepts
    def append(self, writer: Any, call: Call, data: Any) -> Any:
        import tree

        if not self._learns or self._tables is None or not columns(data):
            return super().append(writer, call, data)
        before = self.guard.expectation
        try:
            fields = self._declare(self._tables, data)
            result = super().append(writer, call, data)
        except BaseException:  # learn no spec from a step that was rejected
            self.guard.expectation = before
            raise
        self._fields, self._learns = fields, None in tree.flatten(fields)
        return result

    def _declare(self, tables: Tables, data: Any) -> Any:
        """Work back from the signatures, through the patterns, to the step's columns. The data tells the rest."""
        import tree

        known = {}
        for config in self.configs:
            for node, column in zip(config.flat, tables[config.table].arrays(), strict=False):
                timed = node.HasField("start") and column.shape
                known[node.flat_source_index] = without_leading(column, 1) if timed else column
        used = {node.flat_source_index for config in self.configs for node in config.flat}
        nest = tree.map_structure(lambda _: None, data) if self._fields is None else self._fields
        fields = []
        for index, (path, field) in enumerate(zip(columns(nest), tree.flatten(nest), strict=True)):
            field, leaf = field or known.get(index), containers.get(data, path)
            if field is None and leaf is not None and (array := describe(np.asarray(leaf))) is not None:
                field = Field(array.dtype, array.shape, finite=index in used)
            # Any column may be absent: a pattern waits until its columns have data.
            fields.append(field and changed(field, optional=True))
        nest = tree.unflatten_as(nest, fields)
        if nest != self._fields and nest is not None:
            root = map_fields(as_spec(nest).root, lambda path, field: changed(field, optional=bool(path)))
            name, learned = (
                ("its tables' signatures", None) if known else ("the first insert", frozenset[Path]())
            )
            self.guard.use(Spec(root), name, learned)
        return nest

    def _ended(self, writers: list[Any]) -> None:
        for writer in writers:
            writer.end_episode()
