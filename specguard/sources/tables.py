"""Columns that share their rows: most formats come down to this."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from specguard.checking import Layout, Leading, Order
from specguard.report import Path
from specguard.report.text import dotted, plural
from specguard.sources import conventions, flashbax_state, nesting, rings, unread
from specguard.sources.base import Chunk, Request, Scope, Source, SourceError
from specguard.sources.columns import Column, Key
from specguard.sources.rings import Run
from specguard.spec import Field, Spec
from specguard.spec.editing import at

CHUNK_BYTES = 4 << 20
#: A chunk may grow this large to take in whole blocks of a file.
_LARGEST_CHUNK = 96 << 20
CHUNK_ROWS = 1 << 16


@dataclass
class Table:
    columns: Mapping[Path, Column]
    spec: Spec | None
    leading: Leading = ("time",)
    #: None: every row is filled.
    runs: Sequence[Run] | None = None
    ignore: frozenset[Path] = frozenset()
    skipped: dict[str, str] = field(default_factory=dict)
    within: Mapping[str, int | str] = field(default_factory=dict)
    first_axis: str = "row"
    #: Whether the format has no groups, so that names spell out their paths.
    flat: bool = False

    def __post_init__(self) -> None:
        self._root = None if self.spec is None else self.spec._sized
        paths = nesting.spec_paths(self.columns, self._root, self.flat)
        named = {paths[name]: column for name, column in self.columns.items()}
        if (
            len(self.leading) != 1
            or len({c.shape[:1] for p, c in named.items() if self._is_per_row(p, c)}) > 1
        ):
            named = {path: column.stacked() for path, column in named.items()}  # no row-by-row reading
        wanted = {path: column for path, column in named.items() if self._wanted(path)}
        self.shape = self._commonest(wanted or named)
        self._shown: dict[Path, Column] = {}
        #: The arrays that are left out because their rows do not line up with the others.
        self._uneven: dict[Path, Column] = {}
        for path, column in named.items():
            declared = self._root is not None and path in wanted
            if not declared and (column.shape[: len(self.shape)] != self.shape):
                self.skipped[dotted(path)] = "not one value per row"
                wanted.pop(path, None)
                self._uneven[path] = column
            elif path in wanted:
                self._shown[path] = column
            elif self._root is not None:  # the checker is shown it, to report it unless it is allowed
                self._note_if_allowed(self._root, path)
                self._shown[path] = column
        self._read = wanted
        if self.runs is None:
            lengths = [c.shape[0] for c in wanted.values() if c.shape and 0 not in c.shape]
            self._runs = [Run(0, max([*lengths, self.shape[0]]))] if self.shape else []
        else:
            self._runs = list(self.runs)
            if any(not 0 <= run.start <= run.stop <= self.shape[0] for run in self._runs):
                raise SourceError(f"it claims filled rows outside the {self.shape[0]:,} that it holds")
        filled = sum(run.stop - run.start for run in self._runs)
        self.rows = filled * math.prod(self.shape[1:]) if self.shape else int(bool(named))
        if self.shape and filled < self.shape[0]:
            self.skipped[plural(math.prod(self.shape) - self.rows, "row")] = "not filled"

    def source(self, kind: str, assumed: bool = False, order: Order = Order.STORED) -> Source:
        """The table as a whole source. Raises if that would pass with most of its values unread."""
        if not self._read and unread.requires_no_field(self.spec):
            raise unread.none_in_the_spec(self.columns)
        self._require_most()
        spec = None if self.spec is None else conventions.arrays_only(self.spec)
        lists = any(self._holds_cells(path, column) for path, column in self._read.items())
        layout = Layout(
            order=order if "time" in self.leading else Order.NONE, ignore=self.ignore, lists=lists
        )
        return Source(kind, spec, self.rows, self.chunks(), layout, self.skipped, None, assumed)

    def _require_most(self) -> None:
        left_out = {
            dotted(path): unread.size(column)
            for path, column in self._uneven.items()
            if column.shape and not unread.is_allowed(self.spec, path) and not self._is_ignored(path)
        }
        if left_out and self._read and self.rows:  # with nothing to read, the missing fields say more
            unread.require_most(
                sum(map(unread.size, self._shown.values())),
                left_out,
                f"not {plural(self.shape[0], 'row')} long, as the other arrays are",
                f"save arrays of one length, or one file for each episode; {unread.ALLOW_EXTRA}",
            )

    def _wanted(self, path: Path) -> bool:
        if self._root is None:
            return not self._is_ignored(path)
        return at(self._root, path) is not None

    def _is_per_row(self, path: Path, column: Column) -> bool:
        return bool(column.shape) and self._wanted(path)

    def _is_ignored(self, path: Path) -> bool:
        return any(path[:length] in self.ignore for length in range(len(path) + 1))

    def _note_if_allowed(self, root: Field, path: Path) -> None:
        """List an array that the spec does not declare as skipped, if it is no fault."""
        known = max(length for length in range(len(path)) if at(root, path[:length]) is not None)
        parent, stray = at(root, path[:known]), path[: known + 1]
        if parent and parent.kind == "group" and (parent.extra == "allow" or stray in self.ignore):
            self.skipped[dotted(stray)] = "not in the spec"

    def _commonest(self, columns: Mapping[Path, Column]) -> tuple[int, ...]:
        rank = len(self.leading)
        shapes = Counter(column.shape[:rank] for column in columns.values() if len(column.shape) >= rank)
        # With no column of that rank there is still something to judge: the missing axes.
        return shapes.most_common(1)[0][0] if shapes else (int(bool(columns)),) * rank

    def chunks(self) -> Iterator[Chunk]:
        cells = {path for path, column in self._read.items() if self._holds_cells(path, column)}
        outline = nesting.assemble({path: c.outline() for path, c in self._shown.items()}, self._root)
        if not self.leading:
            whole = {
                path: c.rows(()) if path in self._read else c.outline() for path, c in self._shown.items()
            }
            yield Chunk(nesting.assemble(whole, self._root), within=self.within)
            return
        for run in self._runs:
            if run.start == run.stop:
                continue
            if not cells and self._shown:
                yield self._chunk(outline, (slice(run.start, run.stop),), Scope.OUTLINE)
            for key, follows in self._keys(run):
                values = {path: column.rows(key) for path, column in self._read.items()}
                if cells:
                    arrays = {path: x for path, x in values.items() if path not in cells}
                    record = nesting.assemble(arrays, self._root)
                    yield from self._single_steps(values, self._chunk(record, key, Scope.ALL, follows))
                else:
                    yield self._chunk(nesting.assemble(values, self._root), key, Scope.VALUES, follows)

    def _chunk(self, record: Any, key: Key, scope: Scope, follows: bool = False) -> Chunk:
        shape = (*(part.stop - part.start for part in key), *self.shape[len(key) :])
        origin = (*(part.start for part in key), *[0] * (len(self.shape) - len(key)))
        names = (name if isinstance(name, str) else f"axis{n + 1}" for n, name in enumerate(self.leading[1:]))
        axes = (self.first_axis, *names)
        # An exact size is asked of the whole array, and not of a part.
        free = tuple(name if isinstance(name, str) else None for name in self.leading)
        leading = self.leading if scope is Scope.OUTLINE else free
        return Chunk(record, leading, shape, origin, axes, self.within, scope, follows)

    def _keys(self, run: Run) -> Iterator[tuple[Key, bool]]:
        size = sum(column.row_bytes for column in self._read.values())
        inner = math.prod(self.shape[1:])
        if not inner:
            return
        along_time = self.leading[0] == "time"
        if size > CHUNK_BYTES and len(self.shape) > 1 and not along_time:  # long episodes, one to a row
            step = max(CHUNK_BYTES * self.shape[1] // size, 1)
            for row in range(run.start, run.stop):
                for start in range(0, self.shape[1], step):
                    key = (slice(row, row + 1), slice(start, min(start + step, self.shape[1])))
                    yield key, start > 0 and self.leading[1] == "time"
            return
        step = max(min(CHUNK_BYTES // size, CHUNK_ROWS // inner) if size else run.stop, 1)
        widest = max(self._read.values(), key=lambda column: math.prod(column.shape[1:]), default=None)
        if widest is not None and 0 < widest.grain * size <= _LARGEST_CHUNK:
            step = max(step // widest.grain, 1) * widest.grain
        elif size:
            step = max(step, _LARGEST_CHUNK // size)
        if run.stop - run.start <= 1.5 * step and step * size <= CHUNK_BYTES:  # spares a short second chunk
            step = run.stop - run.start
        for start in range(run.start, run.stop, step):
            yield (
                (slice(start, min(start + step, run.stop)),),
                along_time and (run.follows or start > run.start),
            )

    def _holds_cells(self, path: Path, column: Column) -> bool:
        """Whether it is an object array that stands for values which no plain array could hold."""
        if column.dtype != object or len(self.leading) != 1 or column.shape != self.shape:
            return False
        if any(other.shape[:1] != self.shape for other in self._shown.values()):
            return False
        declared = None if self._root is None else at(self._root, path)
        return column.cells or declared is None or _varies(declared)

    def _single_steps(self, values: Mapping[Path, Any], rows: Chunk) -> Iterator[Chunk]:
        strays = {path: column.outline() for path, column in self._shown.items() if path not in values}
        for (row,) in np.ndindex(rows.shape):
            step = nesting.assemble({path: x[row] for path, x in {**strays, **values}.items()}, self._root)
            together = None if row else rows
            yield Chunk(step, within=rows.place((row,)), follows=rows.follows or row > 0, together=together)


def _varies(declared: Field) -> bool:
    return declared.kind != "array" or declared.optional or not all(type(n) is int for n in declared.shape)


def for_tensordict(request: Request, batch: Sequence[int]) -> Request:
    """A TensorDict's batch size says how many leading axes it has. In a rollout, time is the last."""
    if request.leading is not None or len(batch) < 2:
        return request
    return dataclasses.replace(
        request, leading=("batch", *(f"batch{n}" for n in range(2, len(batch))), "time")
    )


def plain(kind: str, columns: Mapping[Path, Column], request: Request, **keys: Any) -> Source:
    """Arrays from a format that says nothing about their axes."""
    leading = ("time",) if request.leading is None else request.leading
    if not columns:
        raise SourceError("it holds no arrays")
    if state := flashbax_state.find(columns, request):
        return of_flashbax(kind, state, request, keys.get("skipped", {}))
    runs = rings.hand_written(columns, leading[0] == "time") if leading else None
    return Table(columns, request.spec, leading, runs, **keys).source(kind, assumed=request.leading is None)


def of_flashbax(kind: str, state: flashbax_state.State, request: Request, skipped: dict[str, str]) -> Source:
    if state.home:
        skipped[f"what lies outside {dotted(state.home)}"] = "not part of the flashbax state"
    table = Table(state.columns, request.spec, ("time", "env"), state.runs, skipped=skipped)
    return table.source(f"{kind}, flashbax state")
