"""`specguard.audit`."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import click

from specguard.auditing import summary
from specguard.auditing.jobs import Jobs
from specguard.auditing.scanning import scan
from specguard.checking import Levels, parse_leading
from specguard.conversion import as_spec
from specguard.report import Report
from specguard.report.text import escape
from specguard.sources import Request


@dataclass(frozen=True)
class AuditReport(Report):
    """A `Report` on a whole source. As text and as a dict, it is what `specguard audit` prints."""

    #: The rows that were checked.
    rows: int = 0
    #: The episodes with a fault or a warning of their own.
    bad_episodes: list[int | str] = field(default_factory=list)
    _text: str = field(default="", compare=False, repr=False)
    _document: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._document)

    def __str__(self) -> str:
        return self._text


def audit(
    source: str | os.PathLike[str],
    spec: Any = None,
    *,
    leading: Any = None,
    frames: int = 4,
    jobs: int = 1,
    dask: str | None = None,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
) -> AuditReport:
    """Check a whole dataset or saved buffer, as the command `specguard audit` does.

    Args:
        source: The path of a file or folder, in any format that the command reads.
        spec: A `Spec`, or anything that `as_spec` takes. By default the format's own schema, or else the keys,
            dtypes and shapes that most episodes have.
        leading: The axes in front of each field's own shape, as in `check`. By default they follow from the
            format.
        frames: How many frames of each video or encoded camera to decode in each episode.
        jobs: The number of processes to scan in.
        dask: The address of a running Dask cluster to scan on. Its workers need specguard, and must see the
            files at the same paths.
        strict: Whether warnings count as faults.
        ignore: Findings to silence, as in `check`.

    Returns:
        A `Report` that also has `rows`, the number of rows checked, and `bad_episodes`, the episodes with a
        fault or a warning of their own. Its text and its `to_dict()` are what the command prints.

    Raises:
        ValueError: The source cannot be read, or an option has a wrong value.
        SpecError: The spec cannot be read.

    Example:
        >>> import os
        >>> os.mkdir("demos")
        >>> episodes = np.random.default_rng(0).normal(size=(3, 50, 4))
        >>> episodes[2, 7, 1] = np.nan
        >>> for number, obs in enumerate(episodes):
        ...     np.savez(f"demos/episode_{number}.npz", obs=obs)
        >>> report = specguard.audit("demos")
        >>> report.ok, report.rows, report.bad_episodes
        (False, 150, [2])
    """
    for name, number, least in (("frames", frames, 0), ("jobs", jobs, 1)):
        if type(number) is not int or number < least:
            raise ValueError(f"{name} is a whole number from {least}, got {escape(repr(number))}")
    location, axes = os.fsdecode(source), None if leading is None else parse_leading(leading)
    request = Request(None if spec is None else as_spec(spec), axes, frames=frames)
    result = scan(location, request, levels=Levels.parse(strict, ignore), jobs=Jobs(jobs, dask))
    if result.error is not None:
        raise ValueError(f"{escape(location)}: {result.error}")
    faults, warnings, notes, ignored = (
        tuple(tally.violation for tally in tallies)
        for tallies in (result.violations, result.warnings, result.notes, result.ignored)
    )
    return AuditReport(
        faults,
        warnings,
        tuple(((what,), why) for what, why in result.skipped.items()),
        notes=notes,
        ignored=ignored,
        coverage=result.coverage,
        rows=result.rows,
        bad_episodes=result.bad_episodes,
        _text=click.unstyle(summary.of_audit(result)),
        _document=summary.document([result]),
    )
