"""How the rows of a run log read."""

from __future__ import annotations

from collections.abc import Iterator

from specguard.guarding import Stats
from specguard.report import CODES
from specguard.report.results import CALLS
from specguard.report.text import plural
from specguard.running.log_file import AT, BEGUN, PASSED, REJECTED, Row

_MOST_ROWS, _MOST_REMARKS, _MOST_NEAR_MISSES = 30, 24, 8
_ENDINGS = {
    ("insert", BEGUN): "had not returned",
    ("insert", PASSED): "was checked and written",
    ("sample", BEGUN): "was being checked",
    ("sample", PASSED): "was checked and handed on",
    ("insert", REJECTED): "was rejected",
    ("sample", REJECTED): "was rejected",
}


def buffers(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.count("near miss")]


def near_misses(rows: list[Row]) -> Iterator[str]:
    """The classes that look like buffers, and of which no object is listed."""
    listed = {row.name for row in buffers(rows)}
    missed = [row for row in rows if row.name not in listed and not (listed and row.count("unused"))]
    reasons = {row.name: row.refusal for row in sorted(missed, key=lambda row: not row.count("unused"))}
    if reasons:
        yield "  Not guarded, but much like a buffer:"
    yield from (f"    {name}: {reasons[name]}" for name in sorted(reasons)[:_MOST_NEAR_MISSES])
    if len(reasons) > _MOST_NEAR_MISSES:
        yield f"    ... and {len(reasons) - _MOST_NEAR_MISSES:,} more"


def heading(rows: list[Row]) -> str:
    guarded = sum(row.buffers for row in rows if not row.refusal)
    if guarded:
        return f"guarded {plural(guarded, 'buffer')}"
    return "guarded no buffer" if rows else "saw no buffer"


def has_faults(row: Row) -> bool:
    return row.count("rejected insert", "rejected sample", "warned") > 0


def table(rows: list[Row], last_calls: bool = False, where: str = "") -> Iterator[str]:
    if len(rows) > _MOST_ROWS:
        rows = sorted(rows, key=lambda row: not (has_faults(row) or row.refusal))
    for row in rows[:_MOST_ROWS]:
        notes = [row.place, f"{row.buffers:,} of them" if row.buffers > 1 else "", where]
        label = row.name + (f" ({', '.join(filter(None, notes))})" if any(notes) else "")
        yield f"  {label}: " + (f"not guarded: {row.refusal}" if row.refusal else str(_stats(row)))
        lines = row.remarks.splitlines()
        yield from (f"    {line}" for line in lines[:_MOST_REMARKS])
        if lines[_MOST_REMARKS:]:
            yield f"    ... and {len(lines) - _MOST_REMARKS:,} more"
        if last_calls:
            yield from _last_calls(row)
    if rows[_MOST_ROWS:]:
        yield f"  ... and {len(rows) - _MOST_ROWS:,} more"


def verdict(rows: list[Row]) -> str:
    """What the counts say of the data's part in a crash."""
    if any(map(has_faults, rows)):
        return "Some calls had faults, so the data may be the cause."
    if not any(row.count(*CALLS) for row in rows):
        return "No call was completed, so the data is not ruled out."
    if any(row.refusal or row.count("unchecked", "ignored") for row in rows):
        return "No fault was found, but not everything could be checked."
    if any(BEGUN in (row.count("insert state"), row.count("sample state")) for row in rows):
        return "No fault was found in the calls that returned. One had not: look there first."
    return "No fault was found in any call, so look for the cause outside this data."


def _stats(row: Row) -> Stats:
    return Stats(
        inserts=row.count("insert"),
        samples=row.count("sample"),
        rejected=row.count("rejected insert", "rejected sample"),
        warned=row.count("warned"),
        adapted=row.count("adapted"),
        unchecked=row.count("unchecked"),
        ignored=row.count("ignored"),
        by_code={code: row.count(code) for code in CODES if row.count(code)},
    )


def _last_calls(row: Row) -> Iterator[str]:
    for direction in sorted(("insert", "sample"), key=lambda name: AT[f"{name} state"] != row.count("last")):
        text, state = getattr(row, direction), row.count(f"{direction} state")
        if not text or not state:
            continue
        method, *fields = text.split("\n")
        number = row.count(direction, f"rejected {direction}") + (state == BEGUN)
        which = "last call" if AT[f"{direction} state"] == row.count("last") else f"last {direction}"
        yield f"    {which}: {direction} {number:,} ({method}) {_ENDINGS[direction, state]}"
        pairs = [line.partition("\t") for line in fields]
        width = max((len(name) for name, _, _ in pairs), default=0)
        yield from (f"      {name.ljust(width)}   {form}".rstrip() for name, _, form in pairs)
