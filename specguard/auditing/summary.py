"""How the result of a scan is worded. The terminal, the page and the JSON share the pieces."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import click

from specguard.auditing.results import Audit, Tally
from specguard.report import Path
from specguard.report.results import how_to_ignore
from specguard.report.text import brackets, dotted, escape, listing, plural
from specguard.spec import Field, Spec
from specguard.spec.field import children, walk
from specguard.spec.model import label

_LONGEST_BOUND = 40


def leaves(spec: Spec) -> list[tuple[Path, Field]]:
    return [(path, field) for path, field in walk(spec._sized) if not children(field)]


def limits(field: Field) -> str:
    """What a field asks beyond its dtype and shape."""

    def bound(value: object) -> str:
        text = str(value).replace("(", "[").replace(",)", ")").replace(")", "]")
        return text if len(text) <= _LONGEST_BOUND else text[:_LONGEST_BOUND] + "..."

    parts = []
    if field.min is not None and field.max is not None:
        parts.append(f"{bound(field.min)} to {bound(field.max)}")
    elif field.min is not None or field.max is not None:
        parts.append(f"at least {bound(field.min)}" if field.max is None else f"at most {bound(field.max)}")
    parts += [f"one of {listing(field.values)}"] if field.values else []
    parts += [] if field.finite is True else ["may be infinite" if field.finite else "may be NaN or infinite"]
    parts += [f"on {field.device}"] if field.device else []
    return ", ".join(parts + (["optional"] if field.optional else []))


def of_spec(spec: Spec) -> str:
    roles = {path: role for role, path in spec.roles.items()}
    rows = [
        (dotted(path), str(field), limits(field), f"({roles[path]})" if path in roles else "")
        for path, field in leaves(spec)
    ]
    return "\n".join(
        [
            f"{label(spec)} is a valid spec with {plural(len(rows), 'field')}.\n",
            *(f"  {line}" for line in _aligned(rows)),
            "\nNo data was checked. Name a source after the spec, or list it under `sources:`.",
        ]
    )


def verdict(audit: Audit) -> str:
    if audit.violations:
        return f"does not match {audit.against}"
    if audit.error is not None:
        return "could not be checked"
    if audit.warnings:
        return f"may not match {audit.against}"
    return f"matches {audit.against}" + (", apart from what is ignored" if audit.ignored else "")


def extent(audit: Audit) -> str:
    if not audit.rows and audit.error is None and not any(fault.episodes for fault in audit.violations):
        return f"signature checked, no rows read ({audit.kind})"
    return f"{plural(audit.rows, 'row')} checked ({audit.kind})"


def where(fault: Tally, audit: Audit) -> str:
    if not (fault.rows or fault.first):
        return (
            "in the source as a whole" if audit.rows or fault.violation.rule else "in the table's signature"
        )
    if fault.rows >= audit.rows > 1 or fault.rows > audit.rows:
        return f"in all {fault.rows:,} rows"
    places = [" ".join(f"{axis} {escape(at)}" for axis, at in place.items()) for place in fault.first]
    few = ", ".join(filter(None, places)) + (
        " ..." if max(fault.rows, len(fault.episodes)) > len(places) else ""
    )
    if not fault.rows:
        return f"in {plural(len(fault.episodes), 'episode')}: {few}"
    return f"in {fault.rows:,} of {plural(audit.rows, 'row')}" + (f": {few}" if few else "")


def got(fault: Tally) -> str:
    index = fault.violation.index
    name = f" ({escape(fault.dimension)})" if fault.dimension else ""
    return fault.violation.actual + (f" at index {brackets(index)}" if index else "") + name


def field_of(fault: Tally) -> str:
    """A rule's finding with no field is about whole steps or episodes."""
    return (
        "(all fields)" if fault.violation.rule and not fault.violation.path else dotted(fault.violation.path)
    )


def causes(faults: list[Tally]) -> Iterator[tuple[str, list[Tally]]]:
    """Faults that share a cause, under one heading."""
    groups: dict[tuple[str, str, str], list[Tally]] = {}
    for fault in faults:
        groups.setdefault((fault.violation.code, fault.violation.problem, fault.violation.hint), []).append(
            fault
        )
    for (code, problem, _), group in groups.items():
        subject = f"{len(group):,} fields have" if len(group) > 1 else "1 field has"
        if not group[0].violation.path:
            subject = "The source has" if group[0].violation.rule else "The record has"
        yield f"{subject} {problem} [{code}]", group


def skips(audit: Audit) -> Iterator[str]:
    for reason in dict.fromkeys(audit.skipped.values()):
        yield f"{listing(what for what, why in audit.skipped.items() if why == reason)} ({reason})"


def remarks(audit: Audit) -> Iterator[str]:
    """All that a verdict says beside its faults and warnings."""
    if audit.warnings:
        yield how_to_ignore((tally.violation for tally in audit.warnings), "--ignore")
    for note in (tally.violation for tally in audit.notes):
        yield f"Note: {dotted(note.path)} has {note.problem}: {note.actual}"
    for tally in audit.ignored:
        finding = tally.violation
        yield f"Ignored: {finding.rule or finding.code} of {dotted(finding.path)}, {where(tally, audit)}"
    lines = list(audit.coverage.lines()) if audit.coverage else []
    yield from (*lines[:1], *(f"Not checked: {skip}" for skip in skips(audit)), *lines[1:])
    for path, count in audit.frames.items():
        yield f"Decoded: {count:,} of the frames of {dotted(path)}"


def bad_episodes(audit: Audit) -> list[str]:
    bad = audit.bad_episodes
    return [f"Bad episodes ({len(bad):,}): {json.dumps(bad)}"] if bad else []


def of_audit(audit: Audit) -> str:
    colour = "red" if not audit.ok else "yellow" if audit.warnings else "green"
    outcome = click.style(verdict(audit), fg=colour, bold=True)
    blocks = [*_blocks(audit.violations, audit, ""), *_blocks(audit.warnings, audit, "Warning: ")]
    notes = "\n".join([*remarks(audit), *bad_episodes(audit)])
    body = textwrap.indent("\n\n".join(filter(None, [*blocks, notes])), "  ")
    title = f"{escape(audit.source)} {outcome}: {extent(audit)}"
    return ("\n\n" if blocks else "\n").join(filter(None, [title, body]))


def _blocks(faults: list[Tally], audit: Audit, prefix: str) -> Iterator[str]:
    for heading, group in causes(faults):
        rows = [(field_of(f), f"expected {f.violation.expected}", f"got {got(f)}") for f in group]
        places = [where(fault, audit) for fault in group]
        lines = [click.style(prefix + heading, bold=True)]
        for number, line in enumerate(_aligned(rows)):
            lines.append(f"  {line}")
            if places[number + 1 :][:1] != [places[number]]:  # neighbours with the same rows say so once
                lines.append(f"    {places[number]}")
        yield "\n".join([*lines, group[0].violation.hint]).rstrip()


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def document(audits: Sequence[Audit]) -> dict[str, Any]:
    """The JSON."""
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
                "episodes": len(audit.episodes.ids) or None,
                "frames": {dotted(path): count for path, count in audit.frames.items()},
                "bad_episodes": audit.bad_episodes,
            }
            for audit in audits
        ],
    }
