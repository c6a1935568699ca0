"""A field's values around a finding, as inline SVG."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.spots import Closeup
from specguard.cli.html_report.charts import runs, share
from specguard.cli.html_report.markup import ends, number, tag
from specguard.report.text import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 310, 58, 306, 4, 100
_PADDING = 8


def lines(closeup: Closeup) -> str:
    """A line for each element, a band over the steps with the finding, and a dashed line at a crossed bound."""
    values = np.concatenate([*(x for _, x in closeup.lines), closeup.bounds])
    finite, steps = values[np.isfinite(values)], closeup.steps
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    width = (_RIGHT - _LEFT) / (steps[-1] - steps[0] + 1)
    x = _LEFT + (steps - steps[0] + 0.5) * width

    def y(value: Any) -> Any:
        return _BOTTOM - _PADDING - share(value, low, high) * (_BOTTOM - _TOP - 2 * _PADDING)

    box = f'y="{_TOP}" height="{_BOTTOM - _TOP}"'
    parts = [f'<rect class="frame" x="{_LEFT}" width="{_RIGHT - _LEFT}" {box}/>']
    marked, starts = (np.isin(steps, list(some)) for some in (closeup.marked, closeup.episode_starts))
    for start, stop in runs(marked):
        wide = max((stop - start) * width, 2)
        parts.append(f'<rect class="band" x="{x[start] - width / 2:.1f}" width="{wide:.1f}" {box}/>')
    parts += [f'<path class="seam" d="M{at - width / 2:.1f} {_TOP}V{_BOTTOM}"/>' for at in x[starts]]
    parts += [f'<path class="bound" d="M{_LEFT} {y(bound):.1f}H{_RIGHT}"/>' for bound in closeup.bounds]
    for count, (_, own) in enumerate(closeup.lines):
        parts.append(f'<path class="line c{count}" d="{"".join(_path(x, y(own), starts))}"/>')
    labels = dict(zip((low, high), ends(low, high), strict=True)) if finite.size else {}
    for bound in closeup.bounds:
        labels |= {bound: number(bound)} if all(abs(y(bound) - y(own)) > 11 for own in labels) else {}
    for value, text in labels.items():
        fit = f' textLength="{_LEFT - 5}" lengthAdjust="spacingAndGlyphs"' if len(text) > 8 else ""
        parts.append(f'<text x="{_LEFT - 4}" y="{y(value) + 4:.1f}" text-anchor="end"{fit}>{text}</text>')
    for at, anchor, text in ((_LEFT, "start", f"{closeup.axis} {steps[0]}"), (_RIGHT, "end", str(steps[-1]))):
        parts.append(
            f'<g transform="translate({at} {_BOTTOM + 13})" text-anchor="{anchor}">{tag("text", text)}</g>'
        )
    title = tag("title", "The values around the finding, whose steps are shaded")
    return f'<svg class="plot" viewBox="0 0 {_WIDTH} {_BOTTOM + 17}" role="img">{title}{"".join(parts)}</svg>'


def _path(x: NDArray[Any], y: NDArray[Any], starts: NDArray[np.bool_]) -> Iterator[str]:
    """It breaks at NaN, at infinity and between episodes. A point by itself is a dot."""
    is_drawing = False
    for across, up, is_start in zip(x.tolist(), y.tolist(), starts.tolist(), strict=True):
        if is_finite := bool(np.isfinite(up)):
            yield f"L{across:.1f} {up:.1f}" if is_drawing and not is_start else f"M{across:.1f} {up:.1f}h0"
        is_drawing = is_finite


def legend(closeup: Closeup) -> str:
    names = [tag("span", escape(name), f"c{count}") for count, (name, _) in enumerate(closeup.lines) if name]
    return f'<p class="legend">{" ".join(names)}</p>' if names else ""
