"""A dataset's stored statistics, by which training normalises it, must be finite and be those of its data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers
from specguard.auditing.rules.base import About, Finding, SourceRule
from specguard.report import Path

_MOST_ELEMENTS = 4096
#: Values are summed in pieces of this many columns and rows, which stay in the cache.
_WIDTH, _TERMS = 1024, 96
#: In standard deviations of the data.
_TOLERANCE = 0.1
_FIX = "Fix: leave out any bad episodes, and compute the statistics again."


class Statistics(SourceRule):
    name = "statistics"

    def __init__(self, about: About) -> None:
        super().__init__(about)
        #: For each field, [5, element]: the count, the sum, the sum of squares, the least and the greatest.
        self._sums: dict[Path, NDArray[Any]] = {}
        #: Sums are taken about the stored mean, so that rounding does not swamp a small spread.
        self._centres = {
            path: _centre(stored["mean"])
            for path, stored in about.statistics.items()
            if "mean" in stored and np.size(stored["mean"]) <= _MOST_ELEMENTS and path[:1] not in about.added
        }

    def why_idle(self) -> str | None:
        return None if self.about.statistics else "the source stores none"

    def take_whole(self, record: Any) -> None:
        for path, centre in self._centres.items():
            x = containers.get(record, path)
            if isinstance(x, np.ndarray) and x.dtype.kind in "iuf" and x.size == len(x) * centre.size > 0:
                self._add(path, _sums(x.reshape(len(x), -1), centre))

    def _add(self, path: Path, new: NDArray[Any]) -> None:
        if (old := self._sums.get(path)) is not None:
            new = np.stack([*(old[:3] + new[:3]), np.minimum(old[3], new[3]), np.maximum(old[4], new[4])])
        self._sums[path] = new

    def merge(self, later: Any) -> None:
        for path, sums in later._sums.items():
            self._add(path, sums)

    def findings(self) -> Iterator[Finding]:
        for path, stored in self.about.statistics.items():
            if finding := self._not_finite(path, stored) or self._disagreeing(path, stored):
                yield finding

    def _not_finite(self, path: Path, stored: Mapping[str, NDArray[Any]]) -> Finding | None:
        bad = {name: x for name, value in stored.items() if not np.isfinite(x := np.ravel(value)).all()}
        if not bad:
            return None
        x = next(iter(bad.values()))
        element = int(np.argmin(np.isfinite(x)))
        hint = f"Training normalises by these, which spreads the {x[element]} to every step.\n{_FIX}"
        actual = f"{x[element]} as the stored {', '.join(bad)}"
        violation = self.violation(
            path, "stored statistics that are not finite", "finite numbers", actual, hint
        )
        return Finding(dataclasses.replace(violation, code="non_finite"), (), "violations", element)

    def _disagreeing(self, path: Path, stored: Mapping[str, NDArray[Any]]) -> Finding | None:
        if path not in self._sums:
            return None
        (count, total, squares, low, high), centre = self._sums[path], self._centres[path]
        if count[0] != self.about.rows:  # some were not read, or have a fault of their own
            return None
        std = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        seen = {"mean": centre + total / count, "std": std, "min": centre + low, "max": centre + high}
        # A writer's sums in float32 blur the spread of what hardly varies.
        room = _TOLERANCE * std + 2e-3 * np.abs(centre) + 1e-6
        for name, own in seen.items():
            given = np.ravel(stored.get(name, ()))
            if given.shape == own.shape and (off := np.abs(given - own) > room).any():
                at = int(np.argmax(off))
                hint = f"They may be from before episodes were added or changed. Training normalises by them.\n{_FIX}"
                texts = f"a {name} of {own[at]:.4g}, as in the data", f"{given[at]:.4g} stored"
                return Finding(
                    self.violation(path, "stored statistics that are not the data's", *texts, hint),
                    element=at,
                )
        return None


def _centre(mean: NDArray[Any]) -> NDArray[Any]:
    """Near the mean, and exact in float32."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.ravel(mean).astype(np.float32), posinf=0, neginf=0).astype(np.float64)


def _sums(x: NDArray[Any], centre: NDArray[Any]) -> NDArray[Any]:
    """[5, element], about the centre. NumPy is slow along a short axis, so several rows are laid side by side."""
    side = min(max(_WIDTH // len(centre), 1), len(x))
    whole = len(x) - len(x) % side
    rows, parts = x[:whole].reshape(-1, side * len(centre)), []
    # Sums of a few dozen values are exact enough in float32, unless they overflow.
    centres = np.tile(centre.astype(np.float32) if x.dtype == np.float32 else centre, side)
    for start in range(0, len(rows), _TERMS):
        d = rows[start : start + _TERMS] - centres
        parts.append((d.sum(0), np.einsum("re,re->e", d, d), d.min(0), d.max(0)))
    total, squares, low, high = np.array(parts, float).swapaxes(0, 1)
    if x.dtype == np.float32 and np.isinf(squares).any():
        return _sums(x.astype(float), centre)
    rest = x[whole:] - centre
    sums = [np.full(len(centre), len(x))]
    for own, more, how in (
        (total, rest, np.add),
        (squares, rest**2, np.add),
        (low, rest, np.minimum),
        (high, rest, np.maximum),
    ):
        sums.append(how.reduce(np.concatenate([how.reduce(own).reshape(side, -1), more])))
    return np.stack(sums)
