"""`specguard check`."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from specguard.checking import Levels
from specguard.cli import common, html_report, summary
from specguard.report.text import escape
from specguard.sources import Audit, Request, scan


@click.command(short_help="Check a spec, then saved or live data against it.")
@click.argument("spec_file", metavar="SPEC")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@common.source_options
@common.level_options
@common.format_option
@click.option("--report", metavar="FILE", help="Also write the result as one self-contained HTML page.")
def check(
    spec_file: str,
    sources: tuple[str, ...],
    style: str,
    report: str | None,
    strict: bool,
    ignore: tuple[str, ...],
    **options: Any,
) -> None:
    """Check SPEC, then each SOURCE against it: a file, a folder or reverb://HOST:PORT/TABLE.

    With no SOURCE, the spec's own `sources` are read. If it has none, its fields are printed.
    """
    spec = common.load_spec(spec_file, style)
    locations = list(sources) or [_beside(spec_file, source) for source in spec.sources]
    if report is not None:
        common.refuse_inputs(report, [spec_file, *locations], style)
        if not os.path.isdir(os.path.dirname(report) or "."):
            common.fail(f"cannot write {escape(report)}: its folder does not exist", style)
        if not html_report.may_replace(report):
            common.fail(f"{escape(report)} exists and is no HTML page; choose another name", style)
    audits: list[Audit] = []
    for location in locations:
        with common.progress(location) as advance:
            audit = scan(
                location, Request(spec, **options), advance, report is not None, Levels(strict, ignore)
            )
        if style == "text" and (audit.error is None or audit.violations):
            common.say("\n" * any(a.violations for a in audits[-1:]) + summary.of_audit(audit, spec))
        if audit.error is not None:
            common.say(f"error: {escape(location)}: {audit.error}", error=True)
        audits.append(audit)
    if report is not None:
        common.write(report, html_report.render(spec, audits), True, style)
    if style == "json":
        common.say_json(_document(audits))
    elif not audits:
        common.say(summary.of_spec(spec))
    if any(audit.error is not None for audit in audits):
        sys.exit(common.UNUSABLE)
    sys.exit(0 if all(audit.ok for audit in audits) else common.VIOLATIONS)


def _beside(spec_file: str, source: str) -> str:
    return source if "://" in source else os.path.join(os.path.dirname(spec_file), os.path.expanduser(source))


def _document(audits: list[Audit]) -> dict[str, Any]:
    return {
        "ok": all(audit.ok for audit in audits),
        "violations": [{"source": a.source, **fault.to_dict()} for a in audits for fault in a.violations],
        "warnings": [{"source": a.source, **fault.to_dict()} for a in audits for fault in a.warnings],
        "notes": [{"source": a.source, **note.to_dict()} for a in audits for note in a.notes],
        "errors": [{"source": a.source, "message": a.error} for a in audits if a.error is not None],
        "sources": [
            {
                "source": audit.source,
                "ok": audit.ok,
                "format": audit.kind,
                "rows": audit.rows,
                "skipped": [{"what": what, "reason": reason} for what, reason in audit.skipped.items()],
                "ignored": len(audit.ignored),
                "coverage": audit.coverage and audit.coverage.to_dict(),
            }
            for audit in audits
        ],
    }
