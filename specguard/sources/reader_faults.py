"""What readers say of a file or an episode that is missing, unreadable or not as long as its metadata says."""

from __future__ import annotations

import errno
from collections.abc import Sequence

from specguard.report import Violation
from specguard.report.text import error_line, listing, quote
from specguard.sources import episode_names
from specguard.sources.base import SourceError
from specguard.sources.episodes import Block, EpisodeId, Found

#: Of the episodes that a dataset lacks, this many are named.
MOST_LISTED = 1000
#: Errors that end the whole scan. One that may concern a single file, such as a lack of permission, does not.
_OF_THE_MACHINE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)


def missing(name: str, promised_by: str, episode: EpisodeId | None = None) -> Found:
    violation = Violation(
        "missing_field",
        (),
        f"{quote(name, 200)}, which {promised_by} promises",
        "nothing",
        "Copy or download the dataset again, or correct its metadata.",
        problem="data that the metadata promises and that is not there",
    )
    return Found(violation, episode=episode)


def unreadable(name: str, cause: str, episode: EpisodeId | None = None) -> Found:
    violation = Violation(
        "structure",
        (),
        f"to read {quote(name, 200)}",
        cause,
        "Copy or download it again, or leave the episode out.",
        problem="data that cannot be read",
    )
    return Found(violation, episode=episode)


def miscounted(expected: str, actual: str, episode: EpisodeId | None = None) -> Found:
    violation = Violation(
        "trajectory",
        (),
        expected,
        actual,
        "Write the metadata again after adding, removing or trimming episodes.",
        problem="a count that disagrees with the metadata",
        rule="timestamps",
    )
    return Found(violation, "warnings", episode)


def without_steps(episode: EpisodeId) -> Found:
    violation = Violation(
        "structure",
        (),
        "at least one step",
        "an episode with no steps",
        "The recording may have stopped before its first step.",
        problem="an empty episode",
    )
    return Found(violation, "notes", episode)


def of_numbering(ids: Sequence[EpisodeId]) -> list[Found]:
    """Only a note, since people delete the episodes that went wrong."""
    if not (absent := episode_names.gaps(ids)):
        return []
    violation = Violation(
        "structure",
        (),
        "an episode for each number",
        f"no episode {listing(map(str, absent))}",
        "Unless they were removed on purpose, copy or download the dataset again.",
        problem="gaps in the numbers of its episodes",
    )
    return [Found(violation, "notes")]


def cause_of(error: Exception) -> str:
    """Why one episode could not be read. An error that is no fault of the episode is raised again."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, MemoryError) or (isinstance(link, OSError) and link.errno in _OF_THE_MACHINE):
            raise link
        link = link.__context__
    return str(error) if isinstance(error, SourceError) else error_line(error)


def without_rows(findings: Sequence[Found]) -> Block:
    return Block({}, [], [], findings=findings)
