"""The range of each dimension of a field, by its own name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing import Audit, summary
from specguard.auditing.profiles import element_name
from specguard.auditing.ranges import Ranges
from specguard.cli.html_report.charts import share
from specguard.cli.html_report.markup import Room, ends, headings, left_out, tag
from specguard.report import Path
from specguard.report.text import dotted, escape, plural
from specguard.spec import Field

#: A field with more dimensions starts folded.
_MOST_OPEN = 32


def tables(audit: Audit, room: Room) -> Iterator[str]:
    vectors = [
        (path, field, profile.ranges)
        for path, field in (summary.leaves(audit.spec) if audit.spec else ())
        if (profile := audit.profiles.get(path)) and profile.ranges and path not in audit.albums
        if profile.ranges.low.size > 1
    ]
    if vectors:
        shown, rest = room.fill("dimensions", vectors, lambda vector: _table(audit, *vector))
        yield tag("h3", "Dimensions")
        yield tag("p", "Each bar runs from the least value to the greatest, with a mark at the mean.", "soft")
        yield from (f'<div class="dimensions">{shown}</div>', left_out(rest, "field"))


def _table(audit: Audit, path: Path, field: Field, ranges: Ranges) -> str:
    known = ranges.finite > 0
    scale = (float(ranges.low[known].min()), float(ranges.high[known].max())) if known.any() else (0.0, 0.0)
    under = ranges.low < _bound(field.min, -np.inf, ranges, field)
    over = ranges.high > _bound(field.max, np.inf, ranges, field)
    rows = []
    for at in range(len(known)):
        name = tag("td", escape(element_name(audit.names.get(path, ()), ranges.shape, at)))
        low, high = ends(ranges.low[at], ranges.high[at]) if known[at] else ("", "")
        cells = tag("td", low, "bad" * bool(under[at])) + tag("td", high, "bad" * bool(over[at]))
        bar = _bar(ranges, at, scale) if known[at] else ""
        remark = tag("span", "constant", "soft") if ranges.low[at] == ranges.high[at] else ""
        if missing := ranges.rows - ranges.finite[at]:
            remark = tag("span", f"{missing:,} NaN or infinite", "bad" if field.finite else "soft")
        rows.append(f"<tr>{name}{cells}<td>{bar}{remark}</td></tr>")
    title = f"{tag('b', dotted(path))} {tag('span', plural(len(rows), 'dimension'), 'soft')}"
    return (
        f"<details{' open' * (len(rows) <= _MOST_OPEN)}><summary>{title}</summary>"
        f"<table>{headings(('Name', 'Least', 'Greatest', ''))}{''.join(rows)}</table></details>"
    )


def _bound(bound: Any, default: float, ranges: Ranges, field: Field) -> NDArray[Any]:
    """For each element, and rounded as the checker rounds it."""
    own = np.array(default if bound is None else bound, np.float64)
    if own.shape != ranges.shape[len(ranges.shape) - own.ndim :]:
        own = np.array(default)
    if field.dtype in (("float16",), ("float32",)):
        with np.errstate(all="ignore"):
            own = own.astype(field.dtype[0])
    return np.broadcast_to(own, ranges.shape).ravel()


def _bar(ranges: Ranges, at: int, scale: tuple[float, float]) -> str:
    low, high = ranges.low[at], ranges.high[at]
    mean = np.clip(np.nan_to_num(ranges.mean[at]), low, high)
    start, stop, middle = (1 + 98 * share(value, *scale) for value in (low, high, mean))
    return (
        f'<svg class="range"><rect class="bar" x="{start:.1f}%" width="{stop - start:.1f}%" height="10"/>'
        f'<rect x="{middle:.1f}%" width="2" height="10"/></svg>'
    )
