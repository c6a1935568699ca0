"""A few of the places where a finding lies, and the values around each, for the HTML report."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.thumbnails import Thumbnail
from specguard.report import Path
from specguard.sources.base import Chunk, Place
from specguard.sources.episodes import EpisodeId

if TYPE_CHECKING:
    from specguard.auditing.rules.base import Stretch

#: The spots that are kept of one finding, and the steps that are shown on each side of one.
MOST_SPOTS, CONTEXT = 3, 30


class Spot(NamedTuple):
    """Some steps in a row that have a finding."""

    #: In a format that stores episodes, the episode and the step in it. In any other, None and the row's number.
    episode: EpisodeId | None
    start: int
    length: int = 1
    #: The position among the field's flattened elements, where it concerns one.
    element: int | None = None
    #: How far the next step's row is. It is more than 1 where the steps of several envs are interleaved.
    stride: int = 1

    def shows(self, other: Spot) -> bool:
        """Whether a plot around this one would have the other in it."""
        steps, rest = divmod(other.start - self.start, self.stride)
        is_near = not rest and -CONTEXT <= steps < self.length + CONTEXT
        return is_near and (self.episode, self.element) == (other.episode, other.element)


@dataclass
class Closeup:
    """One field around one spot: as lines, or for a camera as frames."""

    path: Path
    place: Place
    #: What counts the steps, such as "row", and its value at each.
    axis: str = "step"
    steps: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    #: The name of each line and its values.
    lines: list[tuple[str, NDArray[Any]]] = field(default_factory=list)
    #: The steps that have the finding, and those after the first at which an episode begins.
    marked: frozenset[int] = frozenset()
    episode_starts: frozenset[int] = frozenset()
    #: The bounds that the lines cross.
    bounds: tuple[float, ...] = ()
    frames: list[Thumbnail] = field(default_factory=list)


def few(spots: Iterable[Spot]) -> list[Spot]:
    """The first few that are not in each other's plots."""
    kept: list[Spot] = []
    for spot in spots:
        if not any(own.shows(spot) for own in kept):
            kept.append(spot)
        if len(kept) == MOST_SPOTS:
            break
    return kept


def of_stretches(where: Iterable[Stretch], element: int | None, in_episodes: bool) -> list[Spot]:
    """Stretches with no row are among an episode's few decoded frames, which are shown together."""
    runs = itertools.groupby(where, lambda own: (own.episode, own.row))
    where = (next(alike) for _, alike in runs)
    places = ((own, own.episode, own.step) if in_episodes else (own, None, own.row) for own in where)
    return few(
        Spot(episode, start, own.length, element)
        for own, episode, start in places
        if start is not None and own.length
    )


def in_chunk(chunk: Chunk, before: int, rows: NDArray[np.intp]) -> list[Spot]:
    """From sorted positions among the chunk's flattened rows. `before` is the number of its first row."""
    if "time" not in chunk.leading or len(chunk.leading) != len(chunk.shape):
        return []
    stride = math.prod(chunk.shape[chunk.leading.index("time") + 1 :])
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1) if stride == 1 else np.arange(len(rows))
    lengths = np.diff(firsts, append=len(rows))

    def spot(row: int, length: int) -> Spot:
        if chunk.episodes is None:
            return Spot(None, before + row, length, stride=stride)
        at, step = chunk.episodes.locate(row + chunk.origin[0])
        return Spot(chunk.episodes.ids[at], int(step), length)

    return few(map(spot, map(int, rows[firsts]), map(int, lengths)))
