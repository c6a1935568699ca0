"""From Reverb's flat columns and signatures to records. Checkpoints and live tables share it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import describe, dtypes
from specguard.checking import Leading
from specguard.checking.axes import fits
from specguard.conversion import as_spec
from specguard.libraries.reverb import signatures
from specguard.libraries.reverb.columns import spec_columns
from specguard.report import Path
from specguard.sources import nesting
from specguard.sources.base import Chunk, Request, Scope, SourceError, require
from specguard.spec import Field, Spec
from specguard.spec.editing import at


def require_module(module: str) -> Any:
    """Import a module of Reverb or TensorFlow, or say which extra to install."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or its start-up notes bury the result
    require("tensorflow", "reverb", "Reverb data")
    return require(module, "reverb", "Reverb data")


class ItemReader:
    """How one table's items become records."""

    def __init__(self, signature: Any, request: Request, skipped: dict[str, str]) -> None:
        self._signature, self._leading, self._skipped = signature, request.leading, skipped
        self._root = None if request.spec is None else request.spec._sized
        self._leaves: list[tuple[Path, Any]] = []
        if signature is not None:
            import tree

            self._leaves = [
                (path, leaf) for path, leaf in tree.flatten_with_path(signature) if leaf is not None
            ]

    def signature_chunk(self) -> Chunk:
        leading = self._signature_axes()
        stand_ins = {path: self._stand_in(path, leaf, len(leading)) for path, leaf in self._leaves}
        return Chunk(nesting.assemble(stand_ins, self._root), leading, scope=Scope.SIGNATURE)

    def declared(self) -> Spec:
        leading, signature = self._signature_axes(), self._signature
        if signatures.has_open_rank(signature):
            if self._root is None:
                raise SourceError(
                    "the table's signature leaves a rank open; pass --sample N to read its items"
                )
            ranks = [self._stand_in(path, leaf, len(leading)).ndim for path, leaf in self._leaves]
            signature = signatures.with_ranks(signature, ranks)
        return as_spec(signature, leading)

    def _signature_axes(self) -> Leading:
        """A signature has a time axis if items are trajectories, and none if they are single steps."""
        if self._leading is not None:
            return self._leading
        shapes = {path: tuple(leaf.shape) for path, leaf in self._leaves if leaf.shape.rank is not None}
        own = {path: field.shape for path in shapes if (field := self._field(path)) is not None}
        if own:
            timed = sum(len(shapes[path]) > len(shape) for path, shape in own.items()) * 2 > len(own)
            return (None,) if timed else ()
        firsts = {shape[:1] for shape in shapes.values()}
        return (None,) if len(firsts) == 1 and () not in firsts else ()

    def _stand_in(self, path: Path, leaf: Any, rank: int) -> NDArray[Any]:
        field = self._field(path)
        wanted = (*[None] * rank, *(field.shape if field else ()))
        shape = [None] * len(wanted) if leaf.shape.rank is None else leaf.shape.as_list()
        # A size that the signature leaves open admits the spec's.
        known = wanted if len(wanted) == len(shape) else [None] * len(shape)
        sizes = [
            size if size is not None else dim if isinstance(dim, int) else 1
            for size, dim in zip(shape, known, strict=True)
        ]
        dtype = "S1" if leaf.dtype.name == "string" else leaf.dtype.as_numpy_dtype
        return np.broadcast_to(np.zeros((), dtype), sizes)

    def _field(self, path: Path) -> Field | None:
        return None if self._root is None else at(self._root, path)

    def chunk(self, columns: Sequence[NDArray[Any]], within: Mapping[str, Any], first: int = 0) -> Chunk:
        """An item's steps, the first of which is step `first`."""
        values = dict(zip(self._paths(columns), columns, strict=True))
        leading = self._leading
        if leading is None:
            for path, column in values.items():
                field = self._field(path)
                if not column.ndim or (field is not None and column.ndim == len(field.shape)):
                    values[path] = column[None]  # sampled from `history[-1]`, which drops the time axis
            leading = ("time",) if len({len(column) for column in values.values()}) == 1 else (None,)
        rank = len(leading)
        shape = max((x.shape[:rank] for x in values.values() if x.ndim >= rank), default=(1,) * rank)
        axes = tuple("step" if name in ("time", None) else str(name) for name in leading)
        origin = (first, *[0] * rank)[:rank]
        return Chunk(nesting.assemble(values, self._root), leading, shape, origin, axes, within)

    def _paths(self, columns: Sequence[NDArray[Any]]) -> list[Path]:
        """Items keep no names, only the order in which their structure was flattened."""
        orders = [[path for path, _ in self._leaves]]
        if self._signature is None and self._root is not None:
            self._skipped["field names"] = "the table has no signature, so columns were matched by position"
            orders = [spec_columns(self._root, ordered) for ordered in (False, True)]
        elif self._signature is None:
            return [(position,) for position in range(len(columns))]
        paths = max(orders, key=lambda order: sum(map(self._suits, order, columns)))
        if paths == [()] and len(columns) > 1:
            return [(position,) for position in range(len(columns))]
        extra = [(f"column {position}",) for position in range(len(paths), len(columns))]
        return [*paths[: len(columns)], *extra]

    def _suits(self, path: Path, column: NDArray[Any]) -> int:
        field, array = self._field(path), describe(column)
        if field is None or array is None:
            return 0
        own = column.shape[max(column.ndim - len(field.shape), 0) :]
        return (array.dtype in dtypes.members(field.dtype or ())) + fits(field.shape, own)
