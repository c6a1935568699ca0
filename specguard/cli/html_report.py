"""`--report`: one HTML page with no script and no outside request."""

from __future__ import annotations

import html
import os
import pathlib
from collections.abc import Iterator

from specguard.auditing import Audit, Tally, summary
from specguard.cli import charts
from specguard.report import Path
from specguard.report.text import dotted, escape, plural
from specguard.spec import Field, Spec
from specguard.spec.editing import is_empty
from specguard.spec.model import label

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def may_replace(path: str) -> bool:
    """Whether `path` is free for a report. `--report data.npz`, with the name forgotten, loses nothing."""
    return path.lower().endswith((".html", ".htm")) or not (os.path.isfile(path) and os.path.getsize(path))


def render(spec: Spec | None, audits: list[Audit]) -> str:
    against = label(spec) if spec else audits[0].against
    faults = sum(len(audit.violations) for audit in audits)
    if faults:
        title, tone = f"{plural(faults, 'fault')} against {against}", "bad"
    elif warnings := sum(len(audit.warnings) for audit in audits):
        title, tone = f"{plural(warnings, 'warning')} against {against}", "warn"
    elif audits and all(audit.ok for audit in audits):
        what = "data" if any(audit.rows for audit in audits) else "signature"
        title, tone = f"The {what} matches {against}", "good"
    else:
        title, tone = f"{'Not all' if audits else 'No'} data was checked against {against}", "warn"
    sections = [part for audit in audits for part in _section(audit)] or _table(Audit("", spec=spec))
    style = pathlib.Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{_tag('title', f'specguard: {title}')}\n<style>\n{style}</style>\n</head>\n<body>",
            _tag("h1", title, tone),
            *sections,
            "</body>\n</html>\n",
        ]
    )


def _tag(name: str, text: str, kind: str = "") -> str:
    """The only way in which text reaches the page."""
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"


def _section(audit: Audit) -> Iterator[str]:
    yield _tag("h2", f"{escape(audit.source)} {summary.verdict(audit)}")
    if audit.kind is not None:
        yield _tag("p", summary.extent(audit), "soft")
    if audit.error is not None:
        yield _tag("p", f"Error: {audit.error}", "bad")
    yield from (_tag("p", remark, "soft") for remark in summary.remarks(audit))
    yield from _causes(audit.violations, audit, "bad", "")
    yield from _causes(audit.warnings, audit, "warn", "Warning: ")
    if audit.profiles or audit.violations:
        yield from _table(audit)


def _causes(faults: list[Tally], audit: Audit, tone: str, prefix: str) -> Iterator[str]:
    for heading, group in summary.causes(faults):
        yield f'<div class="cause {tone}">{_tag("h3", prefix + heading)}'
        for fault in group:
            name, expected = dotted(fault.violation.path), fault.violation.expected
            yield (
                f"<p>{_tag('b', name)}: expected {_tag('code', expected)}, got "
                f"{_tag('code', summary.got(fault))} {_tag('span', summary.where(fault, audit), 'soft')}</p>"
            )
            yield charts.strip(fault.stretches) if fault.rows else ""
        yield f"{_tag('p', group[0].violation.hint, 'hint')}</div>"


def _table(audit: Audit) -> Iterator[str]:
    headings = "".join(_tag("th", name) for name in ("Field", "Expected", "Actual", "Result", "Values"))
    yield f'<div class="scroll"><table><tr>{headings}</tr>'
    rows: list[tuple[Path, Field | None]] = [*summary.leaves(audit.spec)] if audit.spec else []
    rows += [(f.violation.path, None) for f in audit.violations if f.violation.code == "unexpected_field"]
    for path, field in rows:
        yield "<tr>" + "".join(f"<td>{cell}</td>" for cell in _cells(path, field, audit)) + "</tr>"
    yield "</table></div>"


def _cells(path: Path, field: Field | None, audit: Audit) -> Iterator[str]:
    profile = audit.profiles.get(path)
    found = [f.violation for f in audit.violations if path[: len(f.violation.path)] == f.violation.path]
    yield _tag("b", dotted(path))
    yield _tag("code", str(field or "nothing")) + _tag("p", summary.limits(field) if field else "", "soft")
    if profile is None:
        yield _tag("code", found[0].actual if found else "nothing")
    else:
        seen = (
            [f"{charts.number(profile.low)} to {charts.number(profile.high)}"] if profile.sample.size else []
        )
        seen += [f"{profile.non_finite:,} NaN or infinite"] if profile.non_finite else []
        yield _tag("code", " or ".join(profile.forms)) + _tag("p", ", ".join(seen), "soft")
    passed = profile or (audit.rows and field and is_empty(field))
    if found:
        yield _tag("span", ", ".join(dict.fromkeys(violation.code for violation in found)), "bad")
    elif milder := [
        word
        for word, tallies in (("warning", audit.warnings), ("ignored", audit.ignored))
        if any(path[: len(tally.violation.path)] == tally.violation.path for tally in tallies)
    ]:
        yield _tag("span", milder[0], "warn")
    else:
        yield _tag("span", "ok", "good") if passed else _tag("span", "no data", "soft")
    yield charts.histogram(profile, field) if profile and field else ""
