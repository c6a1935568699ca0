"""Reading the steps around each finding again, for the HTML report.

Most rules for sources know their findings only once the whole source has been read, and by then the rows are gone.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.byte_order import made_native
from specguard.auditing.profiles import element_name
from specguard.auditing.results import OF_VALUES, Audit, Tally
from specguard.auditing.spots import CONTEXT, MOST_SPOTS, Closeup, Spot
from specguard.auditing.thumbnails import FRAMES, Thumbnail, is_picture, thumbnail
from specguard.checking.limits import Limits, limits_of
from specguard.checking.structure import Leaf, Walk
from specguard.checking.values import judged_as, on_host
from specguard.sources import Chunk, Request, Source, SourceError, datasets, open_source
from specguard.sources.base import Place, Scope
from specguard.sources.recognition import explaining

_MOST_EXCERPTS, _MOST_LINES, _LONGEST_SPOT = 60, 6, 200
#: Of an array with more elements, only the least and the greatest at each step are kept.
_WIDEST = 512
#: Where the sizes of a dataset's parts are estimates, an episode is looked for in this many.
_MOST_PARTS = 5


def add_closeups(audit: Audit, location: str, request: Request) -> None:
    """Fill in `Tally.closeups`. A live table is not read twice. If reading fails, the rest go without."""
    tallies = [
        tally
        for tally in (*audit.violations, *audit.warnings)
        if tally.violation.rule or tally.violation.code in OF_VALUES or tally.violation.path in audit.frames
    ]
    pairs = [(tally, spot) for n in range(MOST_SPOTS) for tally in tallies for spot in tally.spots[n : n + 1]]
    windows = [_Window(tally, spot, audit) for tally, spot in pairs[:_MOST_EXCERPTS]]
    if not windows or "://" in location:
        return
    frames = request.frames if any(window.is_of_video for window in windows) else 0
    again = dataclasses.replace(request, spec=audit.spec, frames=frames)
    with contextlib.suppress(SourceError), open_source(location, again) as source:
        if source.dataset is None:
            _fill(windows, source, source.chunks)
        else:
            for part in _parts(windows, source, audit):
                _fill(windows, source, explaining(datasets.chunks(source.dataset, source.spec, [part])))
    for window in windows:
        if closeup := window.closeup():
            window.tally.closeups.append(closeup)


def _parts(windows: list[_Window], source: Source, audit: Audit) -> Iterator[int]:
    """For each window whose episode has not come yet, the parts that are likeliest to hold it."""
    assert source.dataset is not None
    ends, lengths = np.cumsum(source.dataset.sizes, dtype=float), np.array(audit.episodes.lengths)
    middles = dict(zip(audit.episodes.ids, np.cumsum(lengths) - lengths / 2, strict=True))
    scale, read = source.rows / max(audit.rows, 1) if audit.error is None else 1, set()
    for window in windows:
        if window.spot.episode in middles:
            guess = np.searchsorted(ends, middles[window.spot.episode] * scale)
            for part in np.argsort(np.abs(np.arange(len(ends)) - guess))[:_MOST_PARTS].tolist():
                if part not in read and not window.has_begun:
                    read.add(part)
                    yield part


def _fill(windows: list[_Window], source: Source, chunks: Iterable[Chunk]) -> None:
    assert source.spec is not None
    before = 0
    for chunk in chunks:
        leaves = None
        for window in windows:
            window.take_frames(chunk)
            if len(rows := window.rows_in(chunk, before)):
                record = made_native(chunk)[0].record
                leaves = leaves or Walk(source.spec._sized, record, source.layout_of(chunk)).leaves
                window.take(chunk, leaves, rows)
        before += chunk.rows
        if all(window.has_ended for window in windows):
            return


class _Window:
    """The steps around one spot, gathered from the chunks that hold them."""

    def __init__(self, tally: Tally, spot: Spot, audit: Audit) -> None:
        self.tally, self.spot, self._audit, self._path = tally, spot, audit, tally.violation.path
        self.is_of_video = self._path in audit.frames and self._path not in audit.profiles
        self.has_begun = self.has_ended = False
        #: The steps that are wanted, counted from the spot's first.
        self._offsets = np.arange(-CONTEXT, min(spot.length, _LONGEST_SPOT) + CONTEXT)
        self._axis = "step"
        self._shape: tuple[int, ...] = ()
        #: For each step that was found: its offset, its place, its values, and those of them that the spec refuses.
        self._steps: list[tuple[int, Place, NDArray[Any], NDArray[np.bool_]]] = []
        self._limits: Limits | None = None
        self._frames: list[tuple[int, Thumbnail]] = []

    def rows_in(self, chunk: Chunk, before: int) -> NDArray[np.intp]:
        """[2, step]: the offsets that the chunk holds, and their positions among its flattened rows; or nothing."""
        wanted, none = self.spot.start + self._offsets * self.spot.stride, np.zeros(0, np.intp)
        if chunk.scope not in (Scope.ALL, Scope.VALUES, Scope.TAIL) or "time" not in chunk.leading:
            return none
        if chunk.episodes is None:
            self.has_ended = before + chunk.rows > wanted[-1]
            rows = wanted - before
            inside = (rows >= 0) & (rows < chunk.rows)
        elif self.spot.episode is not None and self.spot.episode in chunk.episodes.ids:
            self.has_begun, at = True, list(chunk.episodes.ids).index(self.spot.episode)
            rows = wanted - chunk.episodes.first_steps[at] + chunk.episodes.starts[at]
            inside = (rows >= chunk.origin[0]) & (rows < chunk.origin[0] + chunk.shape[0])
            inside &= chunk.episodes.locate(rows)[0] == at
            rows = rows - chunk.origin[0]
        else:
            self.has_ended = self.has_begun
            return none
        return np.stack([self._offsets[inside], rows[inside]]) if inside.any() else none

    def take(self, chunk: Chunk, leaves: list[Leaf], rows: NDArray[np.intp]) -> None:
        leaf = self._leaf(leaves)
        if leaf is None or (dtype := judged_as(leaf)) is None:
            return
        x, rank = on_host(leaf, dtype), len(chunk.shape)
        if x.dtype.kind not in "biuf" or x.shape[:rank] != chunk.shape or not x.size:
            return
        if self._steps and x.shape[rank:] != self._shape:
            return
        self._path, self._shape, code = leaf.path, x.shape[rank:], self.tally.violation.code
        self._axis = "step" if chunk.episodes else chunk.axes[chunk.leading.index("time")]
        self._limits = limits = limits_of(leaf.field, dtype)
        as_frames = code not in OF_VALUES and is_picture(self._shape, x.dtype)
        for offset, row in rows.T.tolist():
            position = np.unravel_index(row, chunk.shape)
            own, place = np.asarray(x[position]), chunk.place(tuple(map(int, position)))
            if as_frames:
                if offset in self._frame_offsets():
                    self._frames.append((offset, Thumbnail(place, thumbnail(own))))
                continue
            bad: NDArray[np.bool_] = np.zeros(own.shape, bool)
            if limits.low is None or limits.uniform or own.shape[-limits.low.ndim :] == limits.low.shape:
                bad = limits.non_finite(own) if code == "non_finite" else limits.outside(own)
            if own.size > _WIDEST:
                own, bad = np.array([own.min(), own.max()]), np.repeat(bad.any(), 2)
            self._steps.append((offset, place, own.astype(np.float64).ravel(), bad.ravel()))

    def _leaf(self, leaves: list[Leaf]) -> Leaf | None:
        """For a finding about a group or a whole step, a vector of real values shows it best."""
        below = [leaf for leaf in leaves if leaf.path[: len(self._path)] == self._path]
        return min(below, key=_plainness, default=None)

    def _frame_offsets(self) -> set[int]:
        """Two frames before the spot, some in it, and one after it."""
        length = min(self.spot.length, _LONGEST_SPOT)
        return {-6, -2, *np.linspace(0, length - 1, FRAMES - 3).astype(int).tolist(), length + 1}

    def take_frames(self, chunk: Chunk) -> None:
        for frames in chunk.frames:
            if (frames.path, frames.episode) == (self._path, self.spot.episode):
                offsets = np.array(frames.steps) - self.spot.start
                for at in np.sort(np.argsort(np.abs(offsets))[: max(FRAMES - len(self._frames), 0)]):
                    place: Place = {"episode": frames.episode, "step": int(frames.steps[at])}
                    self._frames.append((int(offsets[at]), Thumbnail(place, thumbnail(frames.pixels[at]))))

    def closeup(self) -> Closeup | None:
        with np.errstate(all="ignore"):
            return self._of_frames() if self._frames else self._of_lines()

    def _of_frames(self) -> Closeup:
        place = min(self._frames, key=lambda pair: abs(pair[0]))[1].place
        frames = [(offset, own) for offset, own in self._frames if self._goes_with(own.place, place)]
        marked = (
            int(own.place[self._axis])
            for offset, own in frames
            if 0 <= offset < self.spot.length or own.place in self.tally.first
        )
        pictures = [own for _, own in frames]
        return Closeup(self._path, self._named(place), self._axis, marked=frozenset(marked), frames=pictures)

    def _of_lines(self) -> Closeup | None:
        place = next((place for offset, place, _, _ in self._steps if not offset), None)
        if place is None:
            return None
        # Where a ring buffer wraps round, the rows on the other side have numbers far away.
        kept = [
            (offset, x, bad)
            for offset, own, x, bad in self._steps
            if self._goes_with(own, place) and int(own[self._axis]) - offset == place[self._axis]
        ]
        offsets, values, bad = map(np.array, zip(*kept, strict=True))
        steps, starts = offsets + int(place[self._axis]), self._episode_starts(offsets)
        marked = (offsets >= 0) & (offsets < self.spot.length)
        elements = list(range(values.shape[1]))
        if self.tally.violation.code in OF_VALUES and bad.any():
            marked, elements = np.asarray(bad.any(axis=1)), np.flatnonzero(bad.any(axis=0)).tolist()
        elif self.spot.element in elements:
            elements = [self.spot.element]
        lines = [(self._name(element), values[:, element]) for element in elements[:_MOST_LINES]]
        if self.tally.violation.rule == "timestamps" and len(steps) > 1:
            # A small jump would hide in a rising line.
            gaps = np.where(starts, np.nan, np.diff(values[:, 0], prepend=np.nan))
            lines = [("change from the step before", gaps)]
        return Closeup(
            self._path,
            self._named(place),
            self._axis,
            steps,
            lines,
            frozenset(steps[marked].tolist()),
            frozenset(steps[1:][starts[1:]].tolist()),
            self._bounds(values, elements[:_MOST_LINES]),
        )

    def _goes_with(self, own: Place, place: Place) -> bool:
        """Whether they are steps of one env or sequence."""
        return own | {self._axis: 0} == place | {self._axis: 0}

    def _name(self, element: int) -> str:
        if np.prod(self._shape) > _WIDEST:
            return ("least", "greatest")[element]
        return element_name(self._audit.names.get(self._path, ()), self._shape, element)

    def _bounds(self, values: NDArray[Any], elements: list[int]) -> tuple[float, ...]:
        limits = self._limits
        if self.tally.violation.code != "bounds" or limits is None or limits.low is None:
            return ()
        if not (limits.uniform or (limits.low.shape == self._shape and limits.low.size == values.shape[1])):
            return ()
        low, high = (
            np.resize(np.asarray(bound, float), values.shape[1]) for bound in (limits.low, limits.high)
        )
        crossed = [low[at] for at in elements if (values[:, at] < low[at]).any()]
        crossed += [high[at] for at in elements if (values[:, at] > high[at]).any()]
        return tuple(sorted({float(bound) for bound in crossed if abs(bound) < 1e38}))

    def _first_rows(self) -> list[int]:
        """Of each episode, where the rows themselves say where episodes end."""
        lengths = self._audit.episodes.lengths
        is_split = self.spot.episode is None and sum(lengths) == self._audit.rows
        return [0, *itertools.accumulate(lengths[:-1])] if is_split else []

    def _episode_starts(self, offsets: NDArray[np.intp]) -> NDArray[np.bool_]:
        return np.isin(self.spot.start + offsets, self._first_rows())

    def _named(self, place: Place) -> Place:
        if "episode" in place or not (first_rows := self._first_rows()):
            return place
        at = int(np.searchsorted(first_rows, self.spot.start, "right")) - 1
        return place | {"episode": self._audit.episodes.ids[at], "step": self.spot.start - first_rows[at]}


def _plainness(leaf: Leaf) -> tuple[bool, bool]:
    return len(leaf.field.shape or ()) != 1, not leaf.array.dtype.startswith("float")
