"""From the arrays of one episode to a block: which have a row for each step, and which have one more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources import nesting, unread
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, EpisodeId
from specguard.sources.tables import CHUNK_BYTES
from specguard.spec import Spec
from specguard.spec.editing import at

Columns = Mapping[Path, Column]
#: How many episodes show how a dataset stores its arrays. One odd episode is outvoted.
SAMPLE = 3
#: An episode up to this size is read into memory at once.
_LOADED_BYTES = 64 << 20
_PART_EPISODES, _PART_BYTES = 128, 32 << 20
_ACTIONS = ("action", "actions", "act", "acts")
#: What Dreamer and DrQ store with the observation that follows it.
_OF_THE_STEP_BEFORE = {(name,) for name in ("action", "reward", "discount", "is_terminal", "is_last")}


@dataclass(frozen=True)
class Storage:
    """How a dataset's episodes store their arrays."""

    #: The arrays with one more row than there are steps.
    longer: frozenset[Path] = frozenset()
    #: Those that do not run along the steps, such as a seed.
    others: frozenset[Path] = frozenset()
    #: Whether row 0 holds the first observation beside a filler action and reward.
    starts_with_filler: bool = False

    def block(self, episode: EpisodeId, columns: Columns) -> Block:
        steps = {path: column for path, column in columns.items() if path not in self.others}
        longer = self.longer
        if self.starts_with_filler and has_filler_row(steps):
            longer = frozenset(steps.keys() - _OF_THE_STEP_BEFORE)
            for path in steps.keys() - longer:
                steps[path] = steps[path].between(1, _rows(steps[path]))
        last = {}
        for path, column in steps.items() if longer else ():
            if path in longer and (rows := _rows(column)):
                steps[path], last[path] = column.between(0, rows - 1), column.between(rows - 1, rows)
        counts = [column.shape[0] for column in steps.values() if column.shape]
        return Block(steps, [episode], [max(dict.fromkeys(counts), key=counts.count, default=0)], last)


class Survey:
    """Learns a dataset's `Storage` from its first episodes."""

    def __init__(self) -> None:
        #: The steps of each episode so far.
        self.lengths: list[int] = []
        self._surplus: dict[Path, list[int | None]] = {}
        self._sizes: dict[Path, set[tuple[int, ...]]] = {}
        self._bytes = Counter[Path]()
        self._fillers = 0

    def add(self, columns: Columns) -> None:
        self.lengths.append(steps := step_count(columns))
        self._fillers += has_filler_row(columns)
        for path, column in columns.items():
            self._surplus.setdefault(path, []).append(column.shape[0] - steps if column.shape else None)
            self._sizes.setdefault(path, set()).add(column.shape[:1])
            self._bytes[path] += column.nbytes if column.shape else 0

    @property
    def usual_bytes(self) -> int:
        return self._bytes.total() // len(self.lengths)

    def storage(self, spec: Spec | None, flat: bool, skipped: dict[str, str]) -> Storage:
        longer = {path for path, seen in self._surplus.items() if seen.count(1) * 2 > len(seen)}
        others = {path for path, seen in self._surplus.items() if 0 not in seen and path not in longer}
        # An array of one size in every episode, such as a goal, may be as long as one of them by chance.
        others |= {
            path
            for path, seen in self._surplus.items()
            if len(self._sizes[path]) == 1
            and len(set(seen)) > 1
            and seen.count(0) == 1
            and path not in longer
        }
        paths = nesting.spec_paths(self._surplus, None if spec is None else spec._sized, flat)
        if spec is not None:
            others = {path for path in others if at(spec._sized, paths[path]) is None}
        self._require_most(others, {path for path in others if unread.is_allowed(spec, paths[path])})
        skipped.update(dict.fromkeys(sorted(map(dotted, others)), "not one value per row"))
        return Storage(frozenset(longer), frozenset(others), self._fillers * 2 > len(self.lengths))

    def _require_most(self, others: set[Path], allowed: set[Path]) -> None:
        """An array that keeps its size while the episodes' lengths vary, such as a goal picture, holds no steps."""
        vary = len(set(self.lengths)) > 1
        of_steps = (path for path in others - allowed if len(self._sizes[path]) > 1 or not vary)
        unread.require_most(
            sum(size for path, size in self._bytes.items() if path not in others),
            {dotted(path): self._bytes[path] for path in sorted(of_steps, key=dotted)},
            "not as long as the episodes",
            f"save one row for each step; {unread.ALLOW_EXTRA}",
        )


def step_count(columns: Columns) -> int:
    """The number of actions, or else the commonest length, or one less where an array has that."""
    counts = Counter(column.shape[0] for column in columns.values() if column.shape)
    actions = [
        c.shape[0] for path, c in columns.items() if c.shape and str(path[0]).split("/")[0] in _ACTIONS
    ]
    commonest = max(counts, key=lambda rows: (counts[rows], rows), default=0)
    if actions and commonest - actions[0] in (0, 1):
        return actions[0]
    return commonest - 1 if commonest > 2 and commonest - 1 in counts else commonest


def has_filler_row(columns: Columns) -> bool:
    fillers: dict[Path, int] = {("action",): 0, ("reward",): 0, ("discount",): 1}
    if not all(path in columns and columns[path].dtype.kind == "f" for path in fillers):
        return False
    lengths = {_rows(columns[path]) for path in fillers}
    if len(lengths) > 1 or lengths.pop() < 2:
        return False
    return all(np.all(columns[path].read((slice(0, 1),)) == value) for path, value in fillers.items())


def read_through(columns: Columns) -> Columns:
    """Read every value now, so that damage shows while it can be put down to this episode."""
    if all(column.held is not None for column in columns.values()):
        return columns
    if sum(c.nbytes for c in columns.values()) <= _LOADED_BYTES:
        return {path: _loaded(column) for path, column in columns.items()}
    for column in columns.values():
        step = CHUNK_BYTES // max(column.row_bytes, 1)
        step = max(step // column.grain, 1) * column.grain
        for start in range(0, _rows(column), step):
            column.read((slice(start, start + step),))
    return columns


def parts(sizes: Sequence[int], scale: int = 1, most_bytes: int = _PART_BYTES) -> list[range]:
    """Divide episodes with these sizes in bytes into runs. `scale` multiplies the most episodes in a run."""
    runs, start, held = [], 0, 0
    for position, size in enumerate(sizes):
        held += size
        if held >= most_bytes or position + 1 in (start + scale * _PART_EPISODES, len(sizes)):
            runs.append(range(start, position + 1))
            start, held = position + 1, 0
    return runs


def _loaded(column: Column) -> Column:
    if column.cells:
        return column
    return Column.of(column.read((slice(0, column.shape[0]),) if column.shape else ()), column.dtype)


def _rows(column: Column) -> int:
    return column.shape[0] if column.shape else 0
