"""`specguard check` and `specguard audit`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from specguard.auditing import Audit, scan, summary
from specguard.auditing.jobs import Jobs
from specguard.auditing.scanning import scan_each
from specguard.checking import Levels
from specguard.cli import common, html_report
from specguard.cli.options import Command, format_option, level_options, source_options
from specguard.report.text import escape
from specguard.sources import Request
from specguard.spec import Spec


def _scan_options(command: Command) -> Command:
    report = click.option(
        "--report", metavar="FILE", help="Also write the result as one self-contained HTML page."
    )
    jobs = click.option(
        "--jobs", type=click.IntRange(1, 1024), default=1, metavar="N", help="Scan in N processes."
    )
    dask = click.option(
        "--dask", metavar="ADDRESS", help="Scan on the Dask cluster whose scheduler is at ADDRESS."
    )
    return source_options(level_options(format_option(report(jobs(dask(command))))))


@click.command(short_help="Check a spec, then saved or live data against it.")
@click.argument("spec_file", metavar="SPEC")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@_scan_options
def check(spec_file: str, sources: tuple[str, ...], **options: Any) -> None:
    """Check SPEC, then each SOURCE against it: a file, a folder or reverb://HOST:PORT/TABLE.

    With no SOURCE, the spec's own `sources` are read. If it has none, its fields are printed.
    """
    spec = common.load_spec(spec_file, options["style"])
    _scan_all(
        spec, [spec_file], sources or [_beside(spec_file, source) for source in spec.sources], **options
    )


@click.command(short_help="Check a dataset or a saved buffer, with no spec.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@_scan_options
def audit(sources: tuple[str, ...], **options: Any) -> None:
    """Check each SOURCE against its own schema, or else the form of its data, and list its bad episodes.

    A SOURCE is a file, a folder, a quoted pattern such as "demos/*.npz", or reverb://HOST:PORT/TABLE.
    """
    _scan_all(None, [], sources, **options)


def _scan_all(
    spec: Spec | None,
    other_inputs: list[str],
    locations: Sequence[str],
    style: str,
    report: str | None,
    strict: bool,
    ignore: tuple[str, ...],
    jobs: int,
    dask: str | None,
    **options: Any,
) -> None:
    if report is not None:
        common.refuse_inputs(report, [*other_inputs, *locations], style)
        if not os.path.isdir(os.path.dirname(report) or "."):
            common.fail(f"cannot write {escape(report)}: its folder does not exist", style)
        if not html_report.may_replace(report):
            common.fail(f"{escape(report)} exists and is no HTML page; choose another name", style)
    audits: list[Audit] = []
    request, workers = Request(spec, **options), Jobs(jobs, dask, options["timeout"])
    for audit in _results(locations, request, report is not None, Levels(strict, ignore), workers):
        if style == "text" and (audit.error is None or audit.violations):
            common.say("\n" * any(a.violations for a in audits[-1:]) + summary.of_audit(audit))
        if audit.error is not None:
            common.say(f"error: {escape(audit.source)}: {audit.error}", error=True)
        audits.append(audit)
    if report is not None:
        common.write(report, html_report.render(spec, audits), True, style)
    if style == "json":
        common.say_json(summary.document(audits))
    elif spec is not None and not audits:
        common.say(summary.of_spec(spec))
    if any(audit.error is not None for audit in audits):
        sys.exit(common.UNUSABLE)
    sys.exit(0 if all(audit.ok for audit in audits) else common.VIOLATIONS)


def _results(
    locations: Sequence[str], request: Request, profile: bool, levels: Levels, jobs: Jobs
) -> Iterator[Audit]:
    """Many files are shared out whole. Otherwise each source's episodes are."""
    if not jobs.are_one and len(locations) >= max(jobs.processes, 2) and all(map(os.path.isfile, locations)):
        yield from scan_each(locations, request, profile, levels, jobs)
        return
    for location in locations:
        with common.progress(location) as advance:
            result = scan(location, request, advance, profile, levels, jobs)
        yield result


def _beside(spec_file: str, source: str) -> str:
    return source if "://" in source else os.path.join(os.path.dirname(spec_file), os.path.expanduser(source))
