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
    """Check a dataset or a saved buffer against `spec`, or else against its own schema or the form of its data.

    The other arguments are the options of `specguard audit`. Raises `ValueError` if the source cannot be read.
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
