"""Counting each finding once for each field, and placing it by row, episode and element."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing import spots
from specguard.auditing.results import FIRST_FEW, STRETCHES, Audit, Tally
from specguard.auditing.rules.base import Finding, Stretch
from specguard.auditing.splitter import Splitter
from specguard.checking import rules
from specguard.report import Path, Violation
from specguard.sources.base import Chunk, Place, Scope, Source
from specguard.sources.episodes import Found, Level

_NEED_ORDER = {rule.name for rule in rules.TRAJECTORY if rule.across_steps}
_OTHER_AXES = (
    "If the file's arrays have other leading axes than one of rows, name them: --leading batch,time."
)
_NO_ORDER = "If the file's rows are not in order of time, pass --leading batch."


class Tallier:
    def __init__(
        self,
        source: Source,
        audit: Audit,
        shapes: Mapping[Path, tuple[Any, ...]],
        splitter: Splitter,
        has_spec: bool,
    ) -> None:
        """With no spec, a place in a file of plain rows also names the episode that the `splitter` has found."""
        self._source, self._audit, self._shapes = source, audit, shapes
        self._splitter, self._has_spec = splitter, has_spec

    def count(
        self,
        violation: Violation,
        chunk: Chunk,
        before: int,
        rows: NDArray[np.intp] | None,
        level: Level = "violations",
    ) -> Tally:
        """Add `rows`, each a position along the leading axes, or with None all rows of the chunk.

        `before` is the number of the chunk's first row in the source.
        """
        own = (violation.index or ())[len(chunk.leading) :]
        tally = Tally(self._reworded(violation, chunk), dimension=self._dimension(violation.path, own))
        if chunk.scope is Scope.SIGNATURE or (rows is not None and not len(rows)):
            return self._audit.add(level, tally)
        if rows is None:
            count = math.prod(chunk.shape)
            few: Iterable[Any] = (np.unravel_index(n, chunk.shape) for n in range(count))
            starts, stops = np.array([0]), np.array([count])
        else:
            strides = [math.prod(chunk.shape[axis + 1 :]) for axis in range(rows.shape[1])]
            starts = np.sort(rows @ np.array(strides, np.intp))
            count, stops, few = len(rows), starts + 1, map(tuple, rows)
        tally.rows = count
        tally.first = [self._place(chunk, before, position) for position in itertools.islice(few, FIRST_FEW)]
        tally.episodes = dict.fromkeys(self._episodes(chunk, before, starts, stops))
        tally.spots = spots.in_chunk(chunk, before, starts) if rows is not None else []
        self._mark(tally, before + starts, before + stops)
        return self._audit.add(level, tally)

    def count_found(self, found: Found) -> None:
        where = [
            Stretch(found.episode, int(n), int(n) if found.episode is None else None) for n in found.steps
        ]
        whole = [] if where or found.episode is None else [Stretch(found.episode, 0, None, 0)]
        self.count_finding(Finding(found.violation, where or whole, found.level))

    def count_finding(self, finding: Finding) -> None:
        violation, where = finding.violation, finding.where
        names = self._source.dataset.names.get(violation.path, ()) if self._source.dataset else ()
        element, dimension = finding.element, None
        if (
            element is not None
            and math.prod(size or 0 for size in self._shapes.get(violation.path, (0,))) != 1
        ):
            dimension = names[element] if element < len(names) else f"element {element}"
        tally = Tally(violation, sum(stretch.length for stretch in where), dimension=dimension)
        tally.first = list(map(self._place_of, where[:FIRST_FEW]))
        tally.episodes = dict.fromkeys(stretch.episode for stretch in where if stretch.episode is not None)
        tally.spots = spots.of_stretches(where, element, self._source.dataset is not None)
        if spans := [
            (stretch.row, stretch.row + stretch.length) for stretch in where if stretch.row is not None
        ]:
            self._mark(tally, *np.array(sorted(spans)).T)
        self._audit.add(finding.level, tally)

    def _place_of(self, stretch: Stretch) -> Place:
        place: Place = {} if self._source.dataset or stretch.row is None else {"row": stretch.row}
        if stretch.episode is not None:
            place |= (
                {"episode": stretch.episode, "step": stretch.step}
                if stretch.length
                else {"episode": stretch.episode}
            )
        return place

    def _place(self, chunk: Chunk, before: int, position: tuple[int, ...]) -> Place:
        place, splitter = chunk.place(position), self._splitter
        if not self._has_spec and self._is_split(chunk):
            at = self._episode_at(np.array([before + position[0]]))[0]
            place |= {
                "episode": splitter.ids[at],
                "step": before + int(position[0]) - splitter.first_rows[at],
            }
        return place

    def _is_split(self, chunk: Chunk) -> bool:
        return chunk.episodes is None and self._splitter.knows_episodes and len(chunk.shape) == 1

    def _episode_at(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        first_rows = self._splitter.first_rows
        low, high = (max(bisect.bisect(first_rows, int(row)) - 1, 0) for row in (rows.min(), rows.max()))
        return np.asarray(np.maximum(low + np.searchsorted(first_rows[low : high + 1], rows, "right") - 1, 0))

    def _episodes(
        self, chunk: Chunk, before: int, starts: NDArray[np.intp], stops: NDArray[np.intp]
    ) -> Sequence[Any]:
        """Those that hold the rows from each start to its stop. There is one such range, or each is a single row."""
        rows = np.arange(starts[0], stops[0]) if len(starts) == 1 and len(chunk.shape) == 1 else starts
        if not len(rows):
            return ()
        if chunk.episodes is not None and chunk.shape:
            return [
                chunk.episodes.ids[at] for at in np.unique(chunk.episodes.locate(rows + chunk.origin[0])[0])
            ]
        if self._is_split(chunk):
            return [self._splitter.ids[at] for at in np.unique(self._episode_at(before + rows))]
        return [chunk.within["episode"]] if "episode" in chunk.within else ()

    def _mark(self, tally: Tally, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> None:
        total = max(self._source.rows, 1)
        low = np.clip(starts * STRETCHES // total, 0, STRETCHES - 1)
        high = np.maximum(-(stops * STRETCHES // -total), low + 1)
        low, firsts = np.unique(low, return_index=True)
        for start, stop in zip(low, np.maximum.reduceat(high, firsts), strict=True):
            tally.stretches[start:stop] = True

    def _dimension(self, path: Path, index: tuple[int, ...]) -> str | None:
        names = self._source.dataset.names.get(path, ()) if self._source.dataset else ()
        return names[index[0]] if len(index) == 1 and index[0] < len(names) else None

    def _reworded(self, violation: Violation, chunk: Chunk) -> Violation:
        """The violation, with nothing in it that depends on where chunks begin and end."""
        hint = violation.hint
        if self._source.assumed and violation.code == "batch_axis":
            hint += "\n" + _OTHER_AXES
        elif self._source.assumed and violation.rule in _NEED_ORDER:
            hint += "\n" + _NO_ORDER
        return dataclasses.replace(
            violation,
            actual=violation._first_value or violation.actual,
            hint=hint,
            index=None if violation.index is None else chunk.index(violation.index),
        )
