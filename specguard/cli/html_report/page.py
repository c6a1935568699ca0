"""The page as a whole: its verdict, and a section for each source."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterator

from specguard.auditing import Audit, summary
from specguard.cli.html_report import cameras, dimensions, episodes, fields, findings
from specguard.cli.html_report.markup import Room, left_out, size, tag
from specguard.report.text import escape, plural
from specguard.spec import Spec
from specguard.spec.model import label

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
#: In bytes, for the sections. With its head, the page stays under 5 MB.
_LARGEST = 4_900_000
#: With more sources than this, those with findings come first, while there is room.
_FEW_SOURCES = 20
_LONGEST_TEXT = 1000


def may_replace(path: str) -> bool:
    """Whether `path` is free for a report. `--report data.npz`, with the name forgotten, loses nothing."""
    return path.lower().endswith((".html", ".htm")) or not (os.path.isfile(path) and os.path.getsize(path))


def render(spec: Spec | None, audits: list[Audit]) -> str:
    title, tone = _verdict(label(spec) if spec else audits[0].against, audits)
    sections = _sections(audits) if audits else fields.table(Audit("", spec=spec), Room())
    style = pathlib.Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{tag('title', f'specguard: {title}')}\n<style>\n{style}</style>\n</head>\n<body>",
            tag("h1", title, tone),
            *sections,
            "</body>\n</html>\n",
        ]
    )


def _verdict(against: str, audits: list[Audit]) -> tuple[str, str]:
    against = against[:_LONGEST_TEXT]
    faults, warnings = sum(len(own.violations) for own in audits), sum(len(own.warnings) for own in audits)
    if found := [plural(count, noun) for count, noun in ((faults, "fault"), (warnings, "warning")) if count]:
        return f"{' and '.join(found)} against {against}", "bad" if faults else "warn"
    if audits and all(audit.ok for audit in audits):
        what = "data" if any(audit.rows for audit in audits) else "signature"
        return f"The {what} matches {against}", "good"
    return f"{'Not all' if audits else 'No'} data was checked against {against}", "warn"


def _sections(audits: list[Audit]) -> Iterator[str]:
    if len(audits) > _FEW_SOURCES:
        audits = sorted(audits, key=lambda audit: (audit.ok, not audit.warnings))
    room, total = Room(), 0
    for count, audit in enumerate(audits):
        section = "\n".join(filter(None, _section(audit, room)))
        if (total := total + size(section)) > _LARGEST:
            yield left_out(len(audits) - count, "source")
            return
        yield section


def _section(audit: Audit, room: Room) -> Iterator[str]:
    yield tag("h2", f"{escape(audit.source)} {summary.verdict(audit)}"[:_LONGEST_TEXT])
    if audit.kind is not None:
        yield tag("p", summary.extent(audit), "soft")
    if audit.error is not None:
        yield tag("p", f"Error: {audit.error}"[:_LONGEST_TEXT], "bad")
    yield from episodes.overview(audit, room)
    yield from findings.causes(audit, room)
    shown, rest = room.fill("remarks", list(summary.remarks(audit)), lambda remark: tag("p", remark, "soft"))
    yield from (shown, left_out(rest, "remark"))
    yield from cameras.albums(audit, room)
    if audit.profiles or audit.violations:
        yield from fields.table(audit, room)
    yield from dimensions.tables(audit, room)
