"""The table of results, and the names of what went wrong."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterator, Sequence

from gallery.measuring import Result

_ROW = "{:<16}{:>10}{:>15}{:>12}{:>18}"


def disturbed(results: Sequence[Result]) -> list[Result]:
    """Those whose twin was disturbed, though it can be told from the fault."""
    return [result for result in results if result.disturbances and not result.program.lookalike]


def summary(results: Sequence[Result]) -> Iterator[str]:
    yield _ROW.format("rule", "found", "median steps", "most steps", "twins disturbed")
    for rule in dict.fromkeys(result.program.rule for result in results):
        yield _row(rule, [result for result in results if result.program.rule == rule])
    yield _row("all", results)
    sections = {
        "Missed": [_miss(result) for result in results if result.found_after is None],
        "Disturbed twins": [f"{result.program.name}: {_gist(result)}" for result in disturbed(results)],
        "Twins that cannot be told from the fault": [
            f"{result.program.name} ({'disturbed' if result.disturbances else 'quiet'}): {result.program.lookalike}"
            for result in results
            if result.program.lookalike
        ],
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", f"{heading}:", *(f"  {line}" for line in lines))


def details(result: Result) -> Iterator[str]:
    """All that was said of one program."""
    found = result.found_after is not None
    yield (
        f"{result.program.name}: found after {result.found_after:,} steps"
        if found
        else f"{_miss(result)}: missed"
    )
    if found:
        yield textwrap.indent(result.message, "    ")
    for text in result.disturbances:
        yield "  Its twin was told:\n" + textwrap.indent(text, "    ")


def _row(label: str, results: Sequence[Result]) -> str:
    steps = [result.found_after for result in results if result.found_after is not None]
    spread = (f"{statistics.median(steps):,.0f}", f"{max(steps):,}") if steps else ("-", "-")
    twins = sum(not result.program.lookalike for result in results)
    return _ROW.format(
        label, f"{len(steps)} of {len(results)}", *spread, f"{len(disturbed(results))} of {twins}"
    )


def _miss(result: Result) -> str:
    return result.program.name + (f" (reported only as {', '.join(result.others)})" if result.others else "")


def _gist(result: Result) -> str:
    lines = [line.strip() for line in result.disturbances[0].splitlines() if line.strip()]
    return "; ".join(lines[:2])
