"""What a rule for sources is. It gathers evidence share by share, and judges once all shares are merged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.rows import Rows
from specguard.checking.rules.base import NO_ROLE
from specguard.report import Path, Violation
from specguard.sources.episodes import EpisodeId, Frames, Level
from specguard.spec.roles import Roles

NO_EPISODES = "nothing says where the episodes end"
#: The name of each episode that `Rows.episode` points to; None if the rows are not known to be in episodes.
Ids = Sequence[EpisodeId] | None


class About(NamedTuple):
    """What the spec and the source say of the data."""

    roles: Roles
    #: The shape of each array in one step, and the keys that the format adds by itself.
    shapes: Mapping[Path, tuple[Any, ...]]
    added: frozenset[Path]
    #: Whether the format itself stores episodes.
    in_episodes: bool
    #: As many as the source claims.
    rows: int
    fps: float | None
    statistics: Mapping[Path, Mapping[str, NDArray[Any]]]


class Stretch(NamedTuple):
    """Some steps in a row. Where the episode or the row's number is not known, it is None."""

    episode: EpisodeId | None
    step: int
    row: int | None
    length: int = 1

    @classmethod
    def at(cls, rows: Rows, ids: Ids, row: int, length: int = 1) -> Stretch:
        episode, step, number = (x.item(row) for x in rows.places)
        return cls(None if ids is None else ids[episode], step, number, int(length))


class Finding(NamedTuple):
    violation: Violation
    where: Sequence[Stretch] = ()
    level: Level = "warnings"
    #: The position among the field's flattened elements, where it concerns one.
    element: int | None = None


class SourceRule:
    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, about: About) -> None:
        self.about = about
        #: What has been found so far, by a rule that needs no view of the whole.
        self.found: list[Finding] = []
        #: What it has raised, after which it is shown nothing more.
        self.failure: str | None = None

    def why_idle(self) -> str | None:
        return None if self.about.roles.keys() >= set(self.needs) else NO_ROLE

    def take(self, rows: Rows, ids: Ids) -> None:
        """Some whole episodes."""

    def take_whole(self, record: Any) -> None:
        """A chunk, with every element of its arrays."""

    def take_frames(self, frames: Frames, is_blank: bool) -> None:
        """The frames that were decoded of one episode, and whether they are all of one colour."""

    def merge(self, later: Any) -> None:
        """Take in what the same rule has gathered from the next share."""
        self.found += later.found

    def findings(self) -> Iterator[Finding]:
        return iter(self.found)

    def violation(self, path: Path, problem: str, expected: str, actual: str, hint: str) -> Violation:
        return Violation("trajectory", path, expected, actual, hint, None, problem, self.name)


def stretches(rows: Rows, ids: Ids, marked: NDArray[np.bool_]) -> list[Stretch]:
    """The marked rows, as runs that each lie in one episode."""
    goes_on = marked & rows.follows & np.concatenate([[False], marked[:-1]])
    starts = np.flatnonzero(marked & ~goes_on)
    lengths = np.flatnonzero(marked & ~np.concatenate([goes_on[1:], [False]])) - starts + 1
    return [
        Stretch.at(rows, ids, start, length)
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
    ]


def is_rich(x: NDArray[Any]) -> bool:
    """Whether an array holds real values, which unlike a few states do not come again by chance."""
    some = x[:: len(x) // 64 + 1]
    return x.dtype.kind == "f" and bool((some != np.round(some)).any())
