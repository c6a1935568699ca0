"""Copied steps, condensed to a few numbers each."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking.evidence.cuts import Cut, Entry
from specguard.checking.steps import END_FLAGS
from specguard.report import Path
from specguard.spec.roles import Roles

#: The elements of an observation that are kept, to see how far it moves.
_KEPT = 16
#: About as many count towards the distance between an observation and its successor.
_MEASURED = 2048
#: An array of more elements is handled as an image is: as a whole.
_WIDE = 512
#: A column's kind, and the path of its array or () for none. Each column is [time, stream, ...]. The kinds:
#: "present"; "hash"; "value", for a single number; "size", where that varies; "blank", for an image of one colour;
#: "observation" and "next_observation", some of their elements; "distance", between the two in all elements;
#: and for each step, "linked" (there was no gap before it), "record" (its record's number) and "time" (in that).
Key = tuple[str, Path]


class Piece(NamedTuple):
    columns: dict[Key, NDArray[Any]]
    #: For each small array, the least and the greatest value of each element.
    ranges: dict[Path, tuple[NDArray[Any], NDArray[Any]]]


def condense(cut: Cut, given: Sequence[Entry | None], roles: Roles, last_record: int) -> Piece:
    """`given` is the entries, oldest first, with None for a gap. `last_record` is the number of the newest."""
    entries = [entry for entry in given if entry is not None]
    lengths = np.ones(len(entries), np.intp) if cut.time is None else np.array(list(map(cut.length, entries)))
    size, starts = (int(lengths.sum()), cut.streams), np.cumsum(lengths) - lengths
    linked = np.full(size[0], cut.ordered)
    gaps = [at for at, entry in enumerate(given) if entry is None] if len(entries) < len(given) else []
    linked[starts[[at - count for count, at in enumerate(gaps) if at - count < len(entries)]]] = False
    per_step = {
        "linked": linked,
        "record": np.repeat(np.arange(last_record - len(entries), last_record) + 1, lengths),
        "time": np.arange(size[0]) - np.repeat(starts, lengths),
    }
    piece = Piece({(kind, ()): np.broadcast_to(x[:, None], size) for kind, x in per_step.items()}, {})
    arrays, flags = {}, [roles.get(role) for role in END_FLAGS]
    for (path, shape), values in zip(cut.arrays, zip(*entries, strict=True), strict=True):
        x, present = _stack(cut, values, lengths, shape or ())
        x = x.reshape(*size, math.prod(shape or ()))
        piece.columns["present", path] = np.broadcast_to(present[:, None], size)
        if shape is None or not x.shape[2]:
            piece.columns["size", path] = x[..., 0] if shape is None else np.zeros(size, int)
            continue
        if x.shape[2] == 1 or path in flags:  # with a flag for each agent, the episode ends when all are set
            piece.columns["value", path] = x[..., 0] if x.shape[2] == 1 else np.asarray(x.all(axis=2))
        arrays[path] = x = _comparable(x)
        piece.columns["hash", path] = _hash(x)
        if sum(side >= 8 for side in shape) >= 2:
            piece.columns["blank", path] = x.min(axis=2) == x.max(axis=2)
        elif x.shape[2] <= _WIDE and present.any():
            rows = (x if present.all() else x[present]).reshape(-1, x.shape[2]).T
            rows = (
                np.ascontiguousarray(rows) if len(rows) < _KEPT else rows
            )  # NumPy is slow along a short axis
            piece.ranges[path] = rows.min(axis=1), rows.max(axis=1)
    _add_observations(piece, arrays, roles)
    return piece


def below(paths: Any, place: Path | None) -> dict[Path, Path]:
    """Those of `paths` that lie in the field at `place`, by their path within it."""
    return {path[len(place) :]: path for path in paths if place and path[: len(place)] == place}


def observation_paths(paths: Any, roles: Roles) -> dict[str, list[Path]]:
    """The arrays of the observation and, in the same order, those of its successor if it has the same."""
    given, promised = (below(paths, roles.get(role)) for role in ("observation", "next_observation"))
    if shared := [key for key in given if key in promised]:
        return {"observation": [given[k] for k in shared], "next_observation": [promised[k] for k in shared]}
    return {"observation": list(given.values())} if given else {}


def _stack(
    cut: Cut, values: Sequence[Any], lengths: NDArray[Any], shape: tuple[int, ...]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """One array's values over time, with zeros where it was absent, and the times at which it was not."""
    if cut.time is None:
        present = np.array([value is not None for value in values])
        if not present.all():
            zeros = np.zeros((*cut.kept, *shape), bool)
            values = [zeros if value is None else value for value in values]
        return np.array(values), present
    fitting = [value is not None and len(value) == n for value, n in zip(values, lengths, strict=True)]
    parts = zip(values, lengths, fitting, strict=True)
    filled = [value if fits else np.zeros((n, *cut.kept, *shape), bool) for value, n, fits in parts]
    return filled[0] if len(filled) == 1 else np.concatenate(filled), np.repeat(fitting, lengths)


def _comparable(x: NDArray[Any]) -> NDArray[Any]:
    """Numbers that are equal whichever dtype they came in. Only images keep theirs."""
    if x.shape[2] > _WIDE and x.itemsize == 1:
        return x.view(np.uint8) if x.dtype == bool else x
    return x.astype(np.float32, copy=False)


def _hash(x: NDArray[Any]) -> NDArray[np.uint64]:
    x = np.ascontiguousarray(x)
    words = x.view(np.uint32) if x.shape[2] * x.itemsize % 4 == 0 else x
    return np.einsum("tsw,w->ts", words, weights(words.shape[2]), dtype=np.uint64, casting="unsafe")


@functools.lru_cache(maxsize=32)
def weights(count: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def _add_observations(piece: Piece, arrays: dict[Path, NDArray[Any]], roles: Roles) -> None:
    sides = {
        role: [arrays[path] for path in paths] for role, paths in observation_paths(arrays, roles).items()
    }
    for role, parts in sides.items():
        small = [x for x in parts if x.shape[2] <= _WIDE]
        if small:
            x = np.concatenate(small, axis=2) if small[1:] else small[0]
            chosen = np.linspace(0, x.shape[2] - 1, min(x.shape[2], _KEPT)).astype(int)
            piece.columns[role, ()] = np.nan_to_num(x[..., chosen], posinf=0, neginf=0)
    pairs = (
        [(a, b) for a, b in zip(*sides.values(), strict=True) if a.shape == b.shape] if len(sides) > 1 else []
    )
    if pairs:
        some = (np.s_[..., :: a.shape[2] // _MEASURED | 1] for a, _ in pairs)
        moves = (np.subtract(a[at], b[at], dtype=np.float32) for (a, b), at in zip(pairs, some, strict=True))
        distances = [np.einsum("tse->ts", np.abs(move, out=move)) for move in moves]
        piece.columns["distance", ()] = np.nan_to_num(np.sum(distances, axis=0), posinf=0)
