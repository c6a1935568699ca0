"""How `specguard check` words its results. The terminal and the page share the pieces."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

import click

from specguard.report import Path
from specguard.report.results import how_to_ignore
from specguard.report.text import brackets, dotted, escape, listing, plural
from specguard.sources import Audit, Tally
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
    parts += [] if field.finite else ["may be NaN or infinite"]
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


def verdict(audit: Audit, spec: Spec) -> str:
    if audit.violations:
        return f"does not match {label(spec)}"
    if audit.error is not None:
        return "could not be checked"
    if audit.warnings:
        return f"may not match {label(spec)}"
    return f"matches {label(spec)}" + (", apart from what is ignored" if audit.ignored else "")


def extent(audit: Audit) -> str:
    if not audit.rows and audit.error is None:
        return f"signature checked, no rows read ({audit.kind})"
    return f"{plural(audit.rows, 'row')} checked ({audit.kind})"


def where(fault: Tally, audit: Audit) -> str:
    if not fault.rows:
        return "in the table's signature"
    if fault.rows == audit.rows > 1:
        return f"in all {audit.rows:,} rows"
    places = [" ".join(f"{axis} {escape(at)}" for axis, at in place.items()) for place in fault.first]
    few = ", ".join(filter(None, places)) + (" ..." if fault.rows > len(places) else "")
    return f"in {fault.rows:,} of {plural(audit.rows, 'row')}" + (f": {few}" if few else "")


def got(fault: Tally) -> str:
    index = fault.violation.index
    return fault.violation.actual + (f" at index {brackets(index)}" if index else "")


def causes(faults: list[Tally]) -> Iterator[tuple[str, list[Tally]]]:
    """Faults that share a cause, under one heading."""
    groups: dict[tuple[str, str, str], list[Tally]] = {}
    for fault in faults:
        groups.setdefault((fault.violation.code, fault.violation.problem, fault.violation.hint), []).append(
            fault
        )
    for (code, problem, _), group in groups.items():
        subject = f"{len(group):,} fields have" if len(group) > 1 else "1 field has"
        yield f"{subject if group[0].violation.path else 'The record has'} {problem} [{code}]", group


def skips(audit: Audit) -> Iterator[str]:
    for reason in dict.fromkeys(audit.skipped.values()):
        yield f"{listing(what for what, why in audit.skipped.items() if why == reason)} ({reason})"


def remarks(audit: Audit) -> Iterator[str]:
    """All that a verdict says beside its faults and warnings."""
    if audit.warnings:
        yield how_to_ignore((tally.violation for tally in audit.warnings), "--ignore")
    yield from (f"Note: {tally.violation}" for tally in audit.notes)
    for tally in audit.ignored:
        finding = tally.violation
        yield f"Ignored: {finding.rule or finding.code} of {dotted(finding.path)}, {where(tally, audit)}"
    lines = list(audit.coverage.lines()) if audit.coverage else []
    yield from (*lines[:1], *(f"Not checked: {skip}" for skip in skips(audit)), *lines[1:])


def of_audit(audit: Audit, spec: Spec) -> str:
    colour = "red" if not audit.ok else "yellow" if audit.warnings else "green"
    outcome = click.style(verdict(audit, spec), fg=colour, bold=True)
    blocks = [*_blocks(audit.violations, audit, ""), *_blocks(audit.warnings, audit, "Warning: ")]
    notes = "\n".join(remarks(audit))
    body = textwrap.indent("\n\n".join(filter(None, [*blocks, notes])), "  ")
    title = f"{escape(audit.source)} {outcome}: {extent(audit)}"
    return ("\n\n" if blocks else "\n").join(filter(None, [title, body]))


def _blocks(faults: list[Tally], audit: Audit, prefix: str) -> Iterator[str]:
    for heading, group in causes(faults):
        rows = [
            (dotted(f.violation.path), f"expected {f.violation.expected}", f"got {got(f)}") for f in group
        ]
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
