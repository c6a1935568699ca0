"""What a scan found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.profiles import Profile
from specguard.auditing.spots import Closeup, Spot, few
from specguard.auditing.thumbnails import MOST_CAMERAS, Album
from specguard.report import Path, Violation
from specguard.report.results import Coverage
from specguard.sources.base import Place
from specguard.sources.episodes import EpisodeId, Level
from specguard.spec import Spec

#: Rows that a fault lists by name.
FIRST_FEW = 5
#: The rows of a source are divided into this many stretches, to show where its faults lie.
STRETCHES = 240
#: The codes of the faults that single values have, and not a field's whole form.
OF_VALUES = ("non_finite", "bounds")
LEVELS: tuple[Level, ...] = ("violations", "warnings", "notes")


@dataclass
class Tally:
    """One fault of one field, over all rows."""

    #: As the first row with the fault shows it.
    violation: Violation
    rows: int = 0
    first: list[Place] = field(default_factory=list)
    #: Whether each stretch of the source, in reading order, has the fault.
    stretches: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(STRETCHES, bool))
    #: The episodes that have it, in order.
    episodes: dict[EpisodeId, None] = field(default_factory=dict)
    #: The source's own name for the element that `violation` points to.
    dimension: str | None = None
    #: Whether it is a mistake of the code that made the data, which leaving out some episodes would not mend.
    is_systematic: bool = False
    #: For the page: a few of its places, and the field's values around each.
    spots: list[Spot] = field(default_factory=list)
    closeups: list[Closeup] = field(default_factory=list)

    def merge(self, later: Tally) -> None:
        self.rows += later.rows
        self.first += later.first[: FIRST_FEW - len(self.first)]
        self.stretches |= later.stretches
        self.episodes |= later.episodes
        self.spots = few(self.spots + later.spots)

    def to_dict(self) -> dict[str, Any]:
        places = {"dimension": self.dimension, "episodes": list(self.episodes)}
        known = {key: value for key, value in places.items() if value}
        return {**self.violation.to_dict(), "rows": self.rows, "first": self.first, **known}


@dataclass
class EpisodeList:
    """The episodes that were read, in order."""

    ids: list[EpisodeId] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    #: Empty where there is no reward.
    returns: list[float] = field(default_factory=list)

    def merge(self, later: EpisodeList) -> None:
        self.ids += later.ids
        self.lengths += later.lengths
        self.returns += later.returns


@dataclass
class Audit:
    """The outcome for one source, or for a share of it."""

    source: str
    kind: str | None = None
    rows: int = 0
    violations: list[Tally] = field(default_factory=list)
    warnings: list[Tally] = field(default_factory=list)
    notes: list[Tally] = field(default_factory=list)
    #: Those that `ignore` has silenced.
    ignored: list[Tally] = field(default_factory=list)
    coverage: Coverage | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    #: Why the source could not be read, or not to its end.
    error: str | None = None
    profiles: dict[Path, Profile] = field(default_factory=dict)
    #: What it was held against, and what messages call that.
    spec: Spec | None = None
    against: str = "the spec"
    episodes: EpisodeList = field(default_factory=EpisodeList)
    #: The rows that the rules have reviewed many at a time.
    reviewed: int = 0
    #: For each camera whose frames are not all read, how many were decoded.
    frames: dict[Path, int] = field(default_factory=dict)
    #: For the page: a few frames of each camera, and the source's own names for the elements of a field.
    albums: dict[Path, Album] = field(default_factory=dict)
    names: Mapping[Path, Sequence[str]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.error is None and not self.violations

    @property
    def bad_episodes(self) -> list[EpisodeId]:
        """Those with a fault or a warning of their own."""
        tallies = (tally for tally in (*self.violations, *self.warnings) if not tally.is_systematic)
        bad = {episode: None for tally in tallies for episode in tally.episodes}
        if all(type(episode) is int for episode in bad):
            return sorted(bad)
        return list({**{episode: None for episode in self.episodes.ids if episode in bad}, **bad})

    def add(self, level: Level, tally: Tally) -> Tally:
        """Merge it into the tally of its cause, or make it that. Returns the one that is kept."""
        tallies, cause = getattr(self, level), _cause(tally.violation)
        if (own := next((own for own in tallies if _cause(own.violation) == cause), None)) is None:
            tallies.append(tally)
            return tally
        own.merge(tally)
        return own

    def merge(self, later: Audit) -> None:
        """Take in the outcome of the next share."""
        self.rows, self.reviewed = self.rows + later.rows, self.reviewed + later.reviewed
        for level in LEVELS:
            for tally in getattr(later, level):
                self.add(level, tally)
        self.coverage = _widest(self.coverage, later.coverage)
        self.skipped |= later.skipped
        self.error = self.error or later.error
        self.episodes.merge(later.episodes)
        for path, profile in later.profiles.items():
            if self.profiles.setdefault(path, profile) is not profile:
                self.profiles[path].merge(profile)
        for path, album in later.albums.items():
            if path in self.albums or len(self.albums) < MOST_CAMERAS:
                self.albums.setdefault(path, Album()).merge(album)
        self.names = self.names or later.names
        for path, count in later.frames.items():
            self.frames[path] = self.frames.get(path, 0) + count


def _cause(violation: Violation) -> tuple[Any, ...]:
    """A rule may find several things in one field."""
    return violation.code, violation.path, violation.rule, violation.rule and violation.problem


def _widest(a: Coverage | None, b: Coverage | None) -> Coverage | None:
    return b if a is None or (b is not None and len(b.rules) > len(a.rules)) else a
