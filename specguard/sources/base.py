"""What every reader takes and gives."""

from __future__ import annotations

import contextlib
import enum
import importlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from specguard.checking import Layout, Leading
from specguard.guarding.library import SavedAs, libraries, library
from specguard.report import Violation
from specguard.sources.episodes import Dataset, EpisodeRows, Found, Frames
from specguard.spec import Spec

#: Where a row lies, in the format's own terms, such as {"episode": 3, "step": 17}.
Place = dict[str, int | str]


class SourceError(Exception):
    """A source cannot be read. The argument is one line that names the cause."""


@dataclass
class Request:
    #: None when the data is read to infer a spec.
    spec: Spec | None = None
    #: The leading axes, where the user says what the format cannot.
    leading: Leading | None = None
    table: str | None = None
    sample: int = 0
    consume: bool = False
    timeout: float = 10.0
    #: How many frames of each camera's video to decode for each episode. With 0, none.
    frames: int = 4
    #: Holds the files that a reader leaves open for its chunks.
    resources: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class Scope(enum.Enum):
    """Which parts of a chunk are real, and so which checks apply to it."""

    ALL = enum.auto()
    #: Stand-ins with the stored shapes and dtypes, so that messages show the file's sizes and not a chunk's.
    OUTLINE = enum.auto()
    #: Rows that an outline has already described.
    VALUES = enum.auto()
    #: Some fields of a row that is not counted, such as the observation after an episode's last step.
    TAIL = enum.auto()
    #: Stand-ins for what a table declares. They describe no row.
    SIGNATURE = enum.auto()
    #: No record: only the reader's own findings, and the frames that it has decoded.
    REMARKS = enum.auto()


@dataclass
class Chunk:
    """Some rows, as one record."""

    record: Any
    leading: Leading = ()
    #: The size of each leading axis.
    shape: tuple[int, ...] = ()
    #: The position of the first row along each leading axis, and what the format calls these axes.
    origin: tuple[int, ...] = ()
    axes: tuple[str, ...] = ()
    within: Mapping[str, int | str] = field(default_factory=dict)
    scope: Scope = Scope.ALL
    #: Whether its steps come straight after those of the previous chunk.
    follows: bool = False
    #: For a record that a guard put aside: how the guard read it, and what it found.
    layout: Layout | None = None
    recorded: tuple[Violation, ...] = ()
    #: Where the format knows them, the episodes that the first axis runs through.
    episodes: EpisodeRows | None = None
    findings: Sequence[Found] = ()
    frames: Sequence[Frames] = ()
    #: A field whose size varies makes the steps come one to a chunk. The first such chunk then has here the
    #: other fields of all those steps.
    together: Chunk | None = None

    @property
    def rows(self) -> int:
        """How many rows it adds to those read."""
        return math.prod(self.shape) if self.scope in (Scope.ALL, Scope.VALUES) else 0

    def index(self, position: tuple[int, ...]) -> tuple[int, ...]:
        """From a position in the chunk to one in the stored array, or in its episode."""
        if self.episodes is not None and position:
            return (int(self.episodes.locate(position[0] + self.origin[0])[1]), *position[1:])
        shifted = tuple(int(at) + start for at, start in zip(position, self.origin, strict=False))
        return (*shifted, *position[len(shifted) :])

    def place(self, position: tuple[int, ...]) -> Place:
        if self.episodes is not None and position:
            at, step = self.episodes.locate(position[0] + self.origin[0])
            return {"episode": self.episodes.ids[at], "step": int(step)}
        return {**self.within, **dict(zip(self.axes, self.index(position), strict=False))}


@dataclass
class Source:
    #: The format, as people call it.
    kind: str
    #: The request's spec, allowing for what the format does to correct data.
    spec: Spec | None
    rows: int
    chunks: Iterable[Chunk]
    #: What holds for all chunks: the order of the steps, and the keys that the library adds by itself.
    layout: Layout = field(default_factory=Layout)
    #: What is left unchecked, and why. It may grow while the chunks are read.
    skipped: dict[str, str] = field(default_factory=dict)
    #: For a source that is only a signature: the spec that it declares.
    declared: Spec | None = None
    #: Whether the leading axes are an assumption that `--leading` would correct.
    assumed: bool = False
    #: For a source that is only a signature: whether its table holds nothing.
    empty: bool = False
    #: For a format that stores episodes: all else that it says of itself.
    dataset: Dataset | None = None

    def layout_of(self, chunk: Chunk) -> Layout:
        partial = chunk.scope is Scope.TAIL
        own = self.layout._replace(
            leading=chunk.leading, follows=chunk.follows, partial=partial, autograd=False
        )
        return chunk.layout or own


def read_by_library(form: SavedAs, found: Any, request: Request) -> Source | None:
    """The source, if `found` is a saved form of one of the libraries."""
    readers = filter(None, (library(name).readers.get(form) for name in libraries()))
    return next(filter(None, (read(found, request) for read in readers)), None)


def require(module: str, extra: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing = (error.name or module).partition(".")[0]
        also = " tensorflow" if missing == "tensorflow" else ""
        raise SourceError(
            f'reading {what} needs {missing}; in specguard\'s folder, run: pip install ".[{extra}]"{also}'
        ) from None
