"""Each fault and warning: what it is, where it lies, and the field around it."""

from __future__ import annotations

from collections.abc import Iterator

from specguard.auditing import Audit, Tally, summary
from specguard.auditing.spots import Closeup
from specguard.cli.html_report import cameras, charts, plots
from specguard.cli.html_report.markup import Room, left_out, place, tag
from specguard.report.text import dotted


def causes(audit: Audit, room: Room) -> Iterator[str]:
    if audit.violations or audit.warnings:
        yield tag("h3", "Findings")
    missing = 0
    for tallies, tone, prefix in ((audit.violations, "bad", ""), (audit.warnings, "warn", "Warning: ")):
        for heading, group in summary.causes(tallies):
            start = f'<div class="cause {tone}">{tag("h4", prefix + heading)}'
            end = f"{tag('p', group[0].violation.hint, 'hint')}</div>"
            if not room.takes("findings", start + end):
                missing += len(group)
                continue
            yield start
            for tally in group:
                if room.takes("findings", line := _line(tally, audit)):
                    yield from (line, *_closeups(tally, room))
                else:
                    missing += 1
            yield end
    yield left_out(missing, "finding")


def _line(tally: Tally, audit: Audit) -> str:
    name, expected = summary.field_of(tally), tally.violation.expected
    # Where the episodes are known, their map shows the same.
    has_strip = tally.stretches.any() and not (audit.episodes.ids and tally.episodes)
    return (
        f"<p>{tag('b', name)}: expected {tag('code', expected)}, got "
        f"{tag('code', summary.got(tally))} {tag('span', summary.where(tally, audit), 'soft')}</p>"
    ) + (charts.strip(tally.stretches) if has_strip else "")


def _closeups(tally: Tally, room: Room) -> Iterator[str]:
    figures = [_figure(closeup, tally) for closeup in tally.closeups if not closeup.frames]
    if shown := [figure for figure in figures if room.takes("plots", figure)]:
        yield f'<div class="plots">{"".join(shown)}</div>'
    for closeup in tally.closeups:
        if closeup.frames:
            marked = [frame.place[closeup.axis] in closeup.marked for frame in closeup.frames]
            yield cameras.row(closeup.frames, room, room.left["frames"] // 8, marked)


def _figure(closeup: Closeup, tally: Tally) -> str:
    name = "" if closeup.path == tally.violation.path else f"{dotted(closeup.path)} at "
    caption = tag("figcaption", name + place(closeup.place))
    return f"<figure>{caption}{plots.lines(closeup)}{plots.legend(closeup)}</figure>"
