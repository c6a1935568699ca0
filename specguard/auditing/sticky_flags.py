"""In plain rows, end flags in a run are either episodes of one step, or one flag that was left set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking.steps import Mask

#: The rows of earlier chunks that are kept, to know what a step looks like.
_KEPT = 256
#: An observation stays near if it moves at most this many times as far as it does in nine steps out of ten.
_NEAR = 3


class StickyFlags:
    def __init__(self) -> None:
        self._recent: dict[str, NDArray[Any]] = {}

    def goes_on(self, ended: Mask, signs: Mapping[str, NDArray[Any]], follows: bool) -> Mask:
        """The flagged rows that carry on the episode of a flagged row just before.

        `signs` has any of the roles `step_index`, `timestamp` and `observation`, each as [row, element].
        """
        columns, recent = {"ended": ended, **signs}, self._recent
        if not follows or _forms(recent) != _forms(columns):
            recent = {name: x[:0] for name, x in columns.items()}
        self._recent = {
            name: np.concatenate([recent[name], x[-_KEPT:]])[-_KEPT:] for name, x in columns.items()
        }
        flags = np.concatenate([recent["ended"], ended])
        result, again = np.zeros(len(flags), bool), flags[:-1] & flags[1:]
        inside, starts = ~flags[:-1], flags[:-1] & ~flags[1:]
        if again.any() and inside.any():
            joined = {name: np.concatenate([recent[name], x]).astype(float) for name, x in signs.items()}
            with np.errstate(all="ignore"):
                # A sign counts if it holds within episodes, and not where one is known to start.
                for sign in _signs(joined, inside):
                    if sign[inside].mean() > 0.8 and sign[starts].sum() <= 0.2 * starts.sum():
                        result[1:] = again & sign
                        break
        return result[-len(ended) :]


def _signs(columns: Mapping[str, NDArray[Any]], inside: Mask) -> Iterator[Mask]:
    """For each row but the first, whether it seems to carry on from the one before."""
    for role in ("step_index", "timestamp"):
        if role in columns:
            yield np.diff(columns[role][:, 0]) > 0
    if (x := columns.get("observation")) is not None and (x != np.round(x)).any():
        moves = np.nan_to_num(np.abs(np.diff(x, axis=0)) / (np.fmax.reduce(x) - np.fmin.reduce(x))).sum(1)
        yield moves <= _NEAR * np.quantile(moves[inside], 0.9)


def _forms(columns: Mapping[str, NDArray[Any]]) -> dict[str, tuple[int, ...]]:
    return {name: x.shape[1:] for name, x in columns.items()}
