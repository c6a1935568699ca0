"""How a reader describes a format that stores episodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking.layout import View
from specguard.report import Path, Violation
from specguard.spec import Spec

if TYPE_CHECKING:
    from specguard.sources.base import Request
    from specguard.sources.columns import Column

#: What people would call an episode to leave it out: its number, or else the name of its file or group.
EpisodeId = int | str
Level = Literal["violations", "warnings", "notes"]


class Found(NamedTuple):
    """A finding that only the reader can make, such as a length that disagrees with the metadata."""

    violation: Violation
    level: Level = "violations"
    #: None if it concerns the dataset as a whole.
    episode: EpisodeId | None = None
    #: Empty if it concerns the episode as a whole. In a table with no episodes, these are its rows.
    steps: Sequence[int] = ()


class Frames(NamedTuple):
    """Some decoded frames of one camera in one episode, where the frames are not among the columns."""

    path: Path
    episode: EpisodeId
    steps: Sequence[int]
    #: [step, height, width, channel], uint8.
    pixels: NDArray[Any]


@dataclass
class Block:
    """Whole episodes, one after another. Its columns are read before the next block is asked for."""

    #: The first axis of each counts the steps of all the episodes.
    columns: Mapping[Path, Column]
    episodes: Sequence[EpisodeId]
    lengths: Sequence[int]
    #: The fields that have one more value, after the last step: one row for each episode.
    last: Mapping[Path, Column] = field(default_factory=dict)
    findings: Sequence[Found] = ()
    frames: Sequence[Frames] = ()


@dataclass
class Dataset:
    #: The format, as people call it.
    kind: str
    #: The rows of each part, or an estimate. A part is what can be read by itself: a file, or an episode.
    sizes: Sequence[int]
    #: The blocks of one part. Parts are read in any order and in any process, so it keeps no state between them.
    read: Callable[[int], Iterator[Block]]
    #: The format's own schema, with the bounds of any declared space.
    schema: Spec | None = None
    #: Gives a spec's fields as the format stores correct data.
    view: View | None = None
    #: Keys that the format adds by itself, which a spec need not declare.
    ignore: frozenset[Path] = frozenset()
    #: Whether the columns' names spell out their paths, as "observation.state" does.
    flat: bool = False
    #: The name of each element of a field, in the order of its flattened values.
    names: Mapping[Path, Sequence[str]] = field(default_factory=dict)
    fps: float | None = None
    #: For each field, the stored "min", "max", "mean", "std" and so on, over the whole dataset.
    statistics: Mapping[Path, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    #: Whether short blocks are joined. Messages then show the sizes of the joined block, and not of an episode.
    joins: bool = True
    #: What opening it has shown.
    findings: Sequence[Found] = ()
    #: What is left unchecked, and why. It may grow while the parts are read.
    skipped: dict[str, str] = field(default_factory=dict)
    #: Gives what opening it for another request would, without reading its metadata again.
    reopen: Callable[[Request], Dataset] | None = None
    #: Some episodes from all over it, where reading a few whole parts would cost much more.
    sample: Callable[[], Iterator[Block]] | None = None


class EpisodeRows(NamedTuple):
    """Which episode and step each row of a block is."""

    ids: Sequence[EpisodeId]
    #: For each episode: its first row in the block, the step that this row is, and its length.
    starts: NDArray[np.intp]
    first_steps: NDArray[np.intp]
    lengths: NDArray[np.intp]

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """The position in `ids` and the step, of one row or an array of them."""
        at = np.searchsorted(self.starts, rows, "right") - 1
        return at, rows - self.starts[at] + self.first_steps[at]

    def locate_run(self, start: int, stop: int) -> tuple[Any, Any]:
        """The same of the rows from `start` to `stop`, without a search for each."""
        counts = np.diff(self.starts.clip(start, stop), append=stop)
        at = np.repeat(np.arange(len(counts)), counts)
        return at, np.arange(start, stop) - np.repeat(self.starts - self.first_steps, counts)
