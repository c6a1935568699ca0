"""A source's rows, as the rules for sources see them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking.steps import Mask
from specguard.report import Path


class Rows:
    """Steps in order. Each array is [row] or [row, element]."""

    def __init__(
        self, values: dict[Path, NDArray[Any]], repeats: dict[Path, Mask], places: Sequence[NDArray[np.intp]]
    ) -> None:
        self.values = values
        #: For each array that is too wide to keep whole, whether all of it is as in the row before.
        self.repeats = repeats
        #: For each row: the episode's position in the share's list, the step, and the row's number in the source.
        self.places = places
        self.episode, self.step, self.number = places

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: slice) -> Rows:
        if rows.indices(len(self)) == (0, len(self), 1):
            return self
        values, repeats = (
            {path: x[rows] for path, x in part.items()} for part in (self.values, self.repeats)
        )
        return Rows(values, repeats, [x[rows] for x in self.places])

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        values = {path: np.concatenate([part.values[path] for part in parts]) for path in parts[0].values}
        repeats = {path: np.concatenate([part.repeats[path] for part in parts]) for path in parts[0].repeats}
        return cls(
            values, repeats, list(map(np.concatenate, zip(*(part.places for part in parts), strict=True)))
        )

    @property
    def form(self) -> dict[Path, tuple[Any, ...]]:
        return {path: (x.shape[1], x.dtype, path in self.repeats) for path, x in self.values.items()}

    @cached_property
    def follows(self) -> Mask:
        """Whether each row is in the episode of the row before."""
        return np.concatenate([[False], self.episode[1:] == self.episode[:-1]])

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.follows)

    @cached_property
    def is_last(self) -> Mask:
        return np.concatenate([~self.follows[1:], [True]])

    def below(self, place: Path | None) -> dict[Path, NDArray[Any]]:
        return {path: x for path, x in self.values.items() if place and path[: len(place)] == place}

    def scalar(self, place: Path | None) -> Any:
        """The field's values, if it has one for each row."""
        x = self.values.get(place) if place else None
        return x[:, 0] if x is not None and x.shape[1] == 1 else None


def are_zero(arrays: list[NDArray[Any]]) -> Mask:
    """The rows that are zero in all the arrays."""
    widest = max(arrays, key=lambda x: x.shape[1])
    at = np.flatnonzero(widest[:, 0] == 0)
    for x in arrays if len(at) else ():
        at = at[~x[at].any(axis=1)]
    zero = np.zeros(len(widest), bool)
    zero[at] = True
    return zero


def run_lengths(marked: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of marked rows starts, and how long it is."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return edges[::2], edges[1::2] - edges[::2]
