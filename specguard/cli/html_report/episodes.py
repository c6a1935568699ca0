"""The episodes at a glance: their lengths and returns, a map of their findings, and the list of bad ones."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing import Audit, Tally
from specguard.cli.html_report.charts import share
from specguard.cli.html_report.markup import Room, headings, left_out, number, span, tag
from specguard.report.text import dotted, escape, listing, plural
from specguard.sources.episodes import EpisodeId

#: With more episodes than columns, neighbours share a column.
_MOST_COLUMNS, _MOST_TRACKS, _HEIGHT = 250, 30, 50


def overview(audit: Audit, room: Room) -> Iterator[str]:
    bad = audit.bad_episodes
    if audit.episodes.ids:
        yield _totals(audit, len(bad))
        yield from _map(audit, room)
    if bad:
        yield tag("h4", f"Bad episodes ({len(bad):,})")
        if room.takes("bad episodes", listed := tag("pre", json.dumps(bad), "copy")):
            yield from (listed, tag("p", "A click selects the whole list.", "soft"))
        else:
            yield tag("p", "The list is too long for the page. --format json gives all of it.", "soft")
    if audit.episodes.ids:
        yield from _table(audit, room)


def _totals(audit: Audit, bad: int) -> str:
    episodes = audit.episodes
    halves = [value / 2 for value in episodes.returns if np.isfinite(value)]  # a sum of two could overflow
    totals = [
        ("Episodes", f"{len(episodes.ids):,}", ""),
        ("Bad episodes", f"{bad:,}", "" if not bad else "bad" if audit.violations else "warn"),
        ("Median length", number(float(np.median(episodes.lengths))), ""),
        *([("Median return", number(2 * float(np.median(halves))), "")] if halves else []),
    ]
    tiles = (f"<div>{tag('dt', name)}{tag('dd', value, tone)}</div>" for name, value, tone in totals)
    return f'<dl class="totals">{"".join(tiles)}</dl>'


def _findings(audit: Audit) -> list[tuple[Tally, str]]:
    """Those that lie in episodes, each with its tone."""
    levels = ((audit.violations, "bad"), (audit.warnings, "warn"))
    return [(tally, tone) for tallies, tone in levels for tally in tallies if tally.episodes]


def _name(tally: Tally) -> str:
    return tally.violation.rule or tally.violation.code


def _map(audit: Audit, room: Room) -> Iterator[str]:
    """Tracks one above another, in which the episodes run from left to right."""
    ids, findings = audit.episodes.ids, _findings(audit)
    edges = np.linspace(0, len(ids), min(len(ids), _MOST_COLUMNS) + 1).astype(int)
    tracks = [
        _values(name, np.array(values, np.float64), edges)
        for name, values in (("Length", audit.episodes.lengths), ("Return", audit.episodes.returns))
        if len(values) == len(ids)
    ]
    charts, _ = room.fill("map", tracks, str)
    marks, rest = room.fill("map", findings[:_MOST_TRACKS], lambda finding: _marks(*finding, ids, edges))
    if charts or marks:
        first, last = (tag("span", f"episode {escape(episode)[:80]}") for episode in (ids[0], ids[-1]))
        each = f"up to {np.diff(edges).max():,} to a column" if len(ids) > _MOST_COLUMNS else ""
        axis = f'<div></div><div class="ends soft">{first}{tag("span", each)}{last}</div>'
        yield f'<div class="map">{charts}{marks}{axis}</div>'
    yield left_out(rest + len(findings[_MOST_TRACKS:]), "row")


def _values(name: str, values: NDArray[Any], edges: NDArray[Any]) -> str:
    """A bar from zero for each episode. A column of several is paler from their least value to their greatest."""
    finite = np.where(np.isfinite(values), values, np.nan)
    lows, highs = np.fmin.reduceat(finite, edges[:-1]), np.fmax.reduceat(finite, edges[:-1])
    known = np.flatnonzero(~np.isnan(lows))
    least, most = (float(lows[known].min()), float(highs[known].max())) if len(known) else (0.0, 0.0)
    low, high, width = min(least, 0), max(most, 0), 0.8 if len(lows) <= 100 else 1

    def bars(starts: NDArray[Any], stops: NDArray[Any]) -> str:
        bottoms, tops = ((1 - share(x, low, high)) * (_HEIGHT - 1) for x in (starts, stops))
        return "".join(
            f"M{at + (1 - width) / 2:g} {tops[at]:.1f}h{width}V{bottoms[at] + 1:.1f}h-{width}z"
            for at in known
        )

    solid = bars(np.minimum(highs, 0), np.maximum(lows, 0))
    pale = f'<path class="bar pale" d="{bars(lows, highs)}"/>' if len(values) > len(lows) else ""
    remark = span(least, most) if len(known) else ""
    missing = int(np.isnan(finite).sum())
    remark = ", ".join(filter(None, [remark, f"{missing:,} not finite" * bool(missing)]))
    return (
        f"<div>{tag('b', name)} {tag('span', remark, 'soft')}</div>"
        f'<svg class="values" viewBox="0 0 {len(lows)} {_HEIGHT}" preserveAspectRatio="none" role="img">'
        f'{tag("title", f"{name} of each episode")}{pale}<path class="bar" d="{solid}"/></svg>'
    )


def _marks(tally: Tally, tone: str, ids: Sequence[EpisodeId], edges: NDArray[Any]) -> str:
    marks = []
    for column, (start, stop) in enumerate(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)):
        if own := [str(episode)[:40] for episode in ids[start:stop] if episode in tally.episodes]:
            x, width = (column + 0.1, 0.8) if len(ids) <= 100 else (column, 1)
            marks.append(f'<rect x="{x:g}" width="{width}" height="1">{tag("title", listing(own, 3))}</rect>')
    where = plural(len(tally.episodes), "episode")
    where = f"{dotted(tally.violation.path)}, {where}" if tally.violation.path else where
    return (
        f"<div>{tag('b', _name(tally), tone)} {tag('span', where, 'soft')}</div>"
        f'<svg class="marks {tone}" viewBox="0 0 {len(edges) - 1} 1" preserveAspectRatio="none" role="img">'
        f"{''.join(marks)}</svg>"
    )


def _table(audit: Audit, room: Room) -> Iterator[str]:
    episodes, found = audit.episodes, dict[EpisodeId, dict[str, str]]()
    for tally, tone in _findings(audit):
        for episode in tally.episodes:
            found.setdefault(episode, {}).setdefault(_name(tally), tone)
    bad, has_returns = set(audit.bad_episodes), len(episodes.returns) == len(episodes.ids)

    def row(at: int) -> str:
        numbers = [episodes.lengths[at], *([episodes.returns[at]] if has_returns else [])]
        names = (tag("span", name, tone) for name, tone in found.get(episodes.ids[at], {}).items())
        # Cells need no end tags, and ten thousand rows of them would double the table.
        cells = (
            tag("td", text).removesuffix("</td>")
            for text in (escape(episodes.ids[at]), *map(number, numbers))
        )
        return f"<tr>{''.join(cells)}<td>{', '.join(names)}"

    order = sorted(range(len(episodes.ids)), key=lambda at: episodes.ids[at] not in bad)
    shown, rest = room.fill("episodes", order, row)
    title = tag("summary", "Each episode" + ", the bad ones first" * bool(bad))
    names = headings(["Episode", "Length", *["Return"] * has_returns, "Findings"])
    yield f'<details>{title}<div class="episodes"><table>{names}{shown}</table></div>'
    yield f"{left_out(rest, 'episode')}</details>"
