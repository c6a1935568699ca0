"""The table of fields: what the spec asks of each, and what the data holds."""

from __future__ import annotations

from collections.abc import Iterator

from specguard.auditing import Audit, Tally, summary
from specguard.cli.html_report import charts
from specguard.cli.html_report.markup import Room, headings, left_out, number, tag
from specguard.report import Path
from specguard.report.text import dotted, plural
from specguard.spec import Field
from specguard.spec.editing import is_empty


def table(audit: Audit, room: Room) -> Iterator[str]:
    rows: list[tuple[Path, Field | None]] = [*summary.leaves(audit.spec)] if audit.spec else []
    rows += [(f.violation.path, None) for f in audit.violations if f.violation.code == "unexpected_field"]
    shown, rest = room.fill(
        "fields", rows, lambda row: f"<tr>{''.join(f'<td>{cell}</td>' for cell in _cells(*row, audit))}</tr>"
    )
    yield tag("h3", "Fields")
    yield f'<table class="fields">{headings(("Field", "Expected", "Actual", "Result", "Values"))}{shown}</table>'
    yield left_out(rest, "field")


def _cells(path: Path, field: Field | None, audit: Audit) -> Iterator[str]:
    profile, found = audit.profiles.get(path), [tally.violation for tally in _of(path, audit.violations)]
    yield tag("b", dotted(path))
    yield tag("code", str(field or "nothing")) + tag("p", summary.limits(field) if field else "", "soft")
    decoded = audit.frames.get(path, 0)
    if profile is None and decoded:
        yield tag("p", f"{plural(decoded, 'frame')} decoded", "soft")
    elif profile is None:
        yield tag("code", found[0].actual if found else "nothing")
    else:
        seen = [f"{number(profile.low)} to {number(profile.high)}"] if profile.sample.size else []
        seen += [f"{profile.non_finite:,} NaN or infinite"] if profile.non_finite else []
        yield tag("code", " or ".join(profile.forms)) + tag("p", ", ".join(seen), "soft")
    if found:
        yield tag("span", ", ".join(dict.fromkeys(violation.code for violation in found)), "bad")
    elif _of(path, audit.warnings) or _of(path, audit.ignored):
        yield tag("span", "warning" if _of(path, audit.warnings) else "ignored", "warn")
    elif profile or decoded or (audit.rows and field and is_empty(field)):
        yield tag("span", "ok", "good")
    else:
        yield tag("span", "no data", "soft")
    yield charts.histogram(profile, field) if profile and field else ""


def _of(path: Path, tallies: list[Tally]) -> list[Tally]:
    """Those of the field or a group above it. What a rule says of whole steps is not about one field."""
    above = (tally for tally in tallies if path[: len(tally.violation.path)] == tally.violation.path)
    return [tally for tally in above if tally.violation.path or not tally.violation.rule or not path]
