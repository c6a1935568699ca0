"""A field's histogram, and where in a source a fault lies, as inline SVG."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.profiles import Profile
from specguard.cli.html_report.markup import number
from specguard.spec import Field

_WIDTH, _HEIGHT, _MARGIN, _BINS = 300, 44, 6, 40


def share(values: Any, low: float, high: float) -> Any:
    """From 0 at `low` to 1 at `high`. They are halved first, since the span of float64 values can overflow."""
    with np.errstate(all="ignore"):
        return (values / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else values * 0 + 0.5


def runs(marked: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The start and the stop of each run."""
    return np.flatnonzero(np.diff(np.concatenate([[0], marked, [0]]))).reshape(-1, 2)


def histogram(profile: Profile, field: Field) -> str:
    """Bars for the values, a dashed line at each bound, and a mark under each value that is out of bounds."""
    sample = profile.sample
    if not sample.size:
        return ""
    bounds = {
        name: float(pick(np.array(bound, np.float64)))
        for name, bound, pick in (("min", field.min, np.min), ("max", field.max, np.max))
        if bound is not None and np.isfinite(pick(np.array(bound, np.float64)))
    }
    low, high = min([profile.low, *bounds.values()]), max([profile.high, *bounds.values()])

    def x(value: float) -> float:
        return round(_MARGIN + float(share(value, low, high)) * (_WIDTH - 2 * _MARGIN), 1)

    counts, _ = np.histogram(share(sample, low, high), _BINS, (0, 1))
    step = (_WIDTH - 2 * _MARGIN) / _BINS
    parts = [
        f'<rect class="bar" x="{_MARGIN + n * step:.1f}" y="{_HEIGHT + 12 - height:.1f}" '
        f'width="{step - 1:.1f}" height="{height:.1f}"/>'
        for n, height in enumerate(np.maximum(counts / counts.max() * _HEIGHT, 1.5))
        if counts[n]
    ]
    for name, bound in bounds.items():
        anchor = "start" if x(bound) < 50 or (name == "max" and x(bound) < _WIDTH - 50) else "end"
        parts.append(f'<path class="bound" d="M{x(bound)} 11V{_HEIGHT + 12}"/>')
        parts.append(f'<text x="{x(bound)}" y="9" text-anchor="{anchor}">{name} {number(bound)}</text>')
    ticks = sorted({x(value) for value in profile.outliers if np.isfinite(value)})
    parts += [f'<path class="outlier" d="M{at} {_HEIGHT + 4}v12"/>' for at in ticks]
    parts.append(f'<path class="axis" d="M{_MARGIN} {_HEIGHT + 12}H{_WIDTH - _MARGIN}"/>')
    for value, at, anchor in ((low, _MARGIN, "start"), (high, _WIDTH - _MARGIN, "end")):
        parts.append(f'<text x="{at}" y="{_HEIGHT + 27}" text-anchor="{anchor}">{number(value)}</text>')
    title = f"Histogram of {sample.size:,} of {profile.count:,} values"
    size = f'width="{_WIDTH}" height="{_HEIGHT + 30}"'
    return f'<svg class="histogram" {size} role="img"><title>{title}</title>{"".join(parts)}</svg>'


def strip(stretches: NDArray[np.bool_]) -> str:
    marks = "".join(
        f'<rect x="{start}" width="{stop - start}" height="1"/>' for start, stop in runs(stretches)
    )
    return (
        f'<svg class="strip" viewBox="0 0 {len(stretches)} 1" preserveAspectRatio="none" role="img">'
        f"<title>Where the fault lies, from the first row read to the last</title>{marks}</svg>"
    )
