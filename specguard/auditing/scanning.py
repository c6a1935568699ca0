"""One source from start to end. A dataset is scanned in shares, whose results are then merged."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from specguard.auditing import specs
from specguard.auditing.closeups import add_closeups
from specguard.auditing.jobs import Jobs
from specguard.auditing.results import LEVELS, Audit
from specguard.auditing.scanner import Scanner
from specguard.auditing.survey import Survey
from specguard.checking import Levels
from specguard.sources import Request, Source, SourceError, datasets, open_source
from specguard.sources.recognition import explaining
from specguard.spec.model import label

#: Shares depend on the data alone, so that any number of jobs gives the same result.
_MOST_SHARES, _SHARE_ROWS = 32, 50_000
Progress = Callable[[int, int], None]
#: The sources whose shares are out with workers, by a key of the scan. A forked worker finds its source here.
_OPEN: dict[str, Source] = {}


class Share(NamedTuple):
    #: The parts of a dataset, or None for the whole of any other source.
    parts: range | None
    rows_before: int


class Outcome(NamedTuple):
    audit: Audit
    survey: Survey


def scan(
    location: str,
    request: Request,
    progress: Progress = lambda done, total: None,
    profile: bool = False,
    levels: Levels | None = None,
    jobs: Jobs | None = None,
) -> Audit:
    """Check one source against `request.spec` or, with none, against its own. An unreadable one gives an error."""
    audit, has_spec = Audit(location, spec=request.spec), request.spec is not None
    audit.against = label(request.spec) if request.spec else audit.against
    try:
        with specs.opened(location, request) as (source, spec, name):
            audit.spec, audit.against, request = spec, name, dataclasses.replace(request, spec=spec)
            audit.kind, own = source.kind, shares(source)
            if not has_spec and source.dataset is not None and specs.schema_of(source) is None:
                audit.skipped |= specs.left_open(spec)
            if jobs is None or jobs.are_one or (len(own) == 1 and not jobs.dask):
                outcomes = (scan_share(source, share, has_spec, profile, progress) for share in own)
            else:
                tasks = [(jobs.place(location), request, share, has_spec, profile) for share in own]
                outcomes = _scan_in_workers(jobs, source, tasks, progress)
            with contextlib.closing(outcomes):
                _gather(audit, source, outcomes)
    except SourceError as error:
        audit.error = str(error)
    _apply_levels(audit, levels or Levels())
    if profile:
        add_closeups(audit, location, request)
    return audit


def scan_each(
    locations: Sequence[str], request: Request, profile: bool, levels: Levels, jobs: Jobs
) -> Iterator[Audit]:
    """Share out whole sources among the workers."""
    tasks, done = [(jobs.place(location), request, profile, levels) for location in locations], 0
    try:
        for audit in jobs.map(_scan_whole, tasks):
            yield dataclasses.replace(audit, source=locations[done])
            done += 1
    except SourceError as error:
        yield from (Audit(location, error=str(error)) for location in locations[done:])


def _scan_whole(location: str, request: Request, profile: bool, levels: Levels) -> Audit:
    return scan(location, request, profile=profile, levels=levels)


def _scan_in_workers(
    jobs: Jobs, source: Source, tasks: list[tuple[Any, ...]], progress: Progress
) -> Generator[Outcome, None, None]:
    key, rows = uuid.uuid4().hex, 0
    if not jobs.dask:
        _OPEN[key] = source
    try:
        for outcome in jobs.map(_scan_share_of, [(key, *task) for task in tasks]):
            progress(rows := rows + outcome.audit.rows, source.rows)
            yield outcome
    finally:
        _OPEN.pop(key, None)


def _scan_share_of(
    key: str, location: str, request: Request, share: Share, has_spec: bool, profile: bool
) -> Outcome:
    with contextlib.nullcontext(_OPEN[key]) if key in _OPEN else open_source(location, request) as source:
        return scan_share(source, share, has_spec, profile, lambda done, total: None)


def shares(source: Source) -> list[Share]:
    if source.dataset is None or not source.dataset.sizes:
        return [Share(None, 0)]
    before = np.cumsum([0, *source.dataset.sizes], dtype=object)
    size = max(source.rows // _MOST_SHARES, _SHARE_ROWS)
    groups = itertools.groupby(range(len(before) - 1), lambda part: before[part] // size)
    return [Share(range(own[0], own[-1] + 1), before[own[0]]) for _, parts in groups for own in [list(parts)]]


def scan_share(source: Source, share: Share, has_spec: bool, profile: bool, progress: Progress) -> Outcome:
    """`has_spec` says that the user gave the spec. Where reading fails, the outcome holds what came before."""
    audit, chunks = Audit(""), source.chunks
    if share.parts is not None and source.dataset is not None:
        chunks = explaining(datasets.chunks(source.dataset, source.spec, share.parts))
    scanner = Scanner(source, audit, share.rows_before, has_spec, profile)
    try:
        for chunk in chunks:
            scanner.take(chunk)
            progress(share.rows_before + audit.rows, source.rows)
    except SourceError as error:
        audit.error = str(error)
    scanner.finish()
    audit.skipped = source.skipped | audit.skipped
    return Outcome(audit, scanner.survey)


def _gather(audit: Audit, source: Source, outcomes: Iterator[Outcome]) -> None:
    whole = Scanner(source, audit, 0, True, False)
    for found in source.dataset.findings if source.dataset else ():
        whole.count_found(found)
    for outcome in outcomes:
        audit.merge(outcome.audit)
        whole.survey.merge(outcome.survey)
        if audit.error is not None:
            return
    whole.conclude()
    if not audit.rows and source.declared is None and not (source.dataset and audit.violations):
        raise SourceError("it holds no rows, so nothing was checked")
    if source.empty and not audit.violations:
        raise SourceError("the table's signature matches, but it is empty, so no data was checked")


def _apply_levels(audit: Audit, levels: Levels) -> None:
    for tallies in (getattr(audit, level) for level in LEVELS):
        audit.ignored += [tally for tally in tallies if levels.ignores(tally.violation)]
        tallies[:] = [tally for tally in tallies if not levels.ignores(tally.violation)]
    if levels.strict:
        audit.violations, audit.warnings = audit.violations + audit.warnings, []
