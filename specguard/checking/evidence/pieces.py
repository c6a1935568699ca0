"""Copied steps, condensed to a few numbers each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specguard.checking.evidence.arithmetic import Arithmetic, suiting
from specguard.checking.evidence.cuts import Cut, Entry, Run
from specguard.checking.steps import ALL, END_FLAGS
from specguard.report import Path
from specguard.spec.roles import Roles

#: The elements of an observation that are kept, to see how far it moves.
_KEPT = 16
#: About as many count towards the distance between an observation and its successor.
_MEASURED = 2048
#: An array of more elements is handled as an image is: as a whole.
WIDE = 512
#: A column's kind, and the path of its array or () for none. Each column is [time, stream, ...]. The kinds:
#: "present"; "hash"; "value", for a single number; "whole", for an array that a registered rule reads;
#: "some", for a group of flags of which any is set; "size", where that varies; "blank", for an image of one colour;
#: "observation" and "next_observation", some of their elements; "distance", between the two in all elements;
#: and for each step, "linked" (there was no gap before it), "record" (its record's number) and "time" (in that).
Key = tuple[str, Path]


class Piece(NamedTuple):
    columns: dict[Key, NDArray[Any]]
    #: For each small array, the least and the greatest value of each element.
    ranges: dict[Path, tuple[NDArray[Any], NDArray[Any]]]


def condense(cut: Cut, given: Sequence[Entry | Run | None], roles: Roles, last_record: int) -> Piece:
    """`given` is the entries, oldest first, with None for a gap. `last_record` is the number of the newest."""
    own = [entry for entry in given if entry is not None]
    lengths = np.array([entry.records if isinstance(entry, Run) else cut.length(entry) for entry in own])
    size, starts = (int(lengths.sum()), cut.streams), np.cumsum(lengths) - lengths
    linked = np.full(size[0], cut.ordered)
    gaps = [at for at, entry in enumerate(given) if entry is None] if len(own) < len(given) else []
    linked[starts[[at - count for count, at in enumerate(gaps) if at - count < len(own)]]] = False
    of_records = np.concatenate(
        [np.ones(n, int) if isinstance(x, Run) else [n] for x, n in zip(own, lengths, strict=True)]
    )
    records = np.repeat(np.arange(last_record - len(of_records), last_record), of_records)
    times = np.arange(size[0]) - np.repeat(np.cumsum(of_records) - of_records, of_records)
    entries = [x.values if isinstance(x, Run) else _with_time(x) if cut.time is None else x for x in own]
    per_step = {"linked": linked, "record": records + 1, "time": times}
    piece = Piece({(kind, ()): np.broadcast_to(x[:, None], size) for kind, x in per_step.items()}, {})
    arrays, flags = {}, [roles.get(role) for role in END_FLAGS]
    whole = [roles[role] for role in cut.whole if role in roles]
    by_array = list(zip(*entries, strict=True))
    ops = suiting(by_array)
    for (path, shape), values in zip(cut.arrays, by_array, strict=True):
        x, present = _stack(cut, values, lengths, shape or (), ops)
        x = x.reshape(*size, math.prod(shape or ()))
        piece.columns["present", path] = np.broadcast_to(present[:, None], size)
        if shape is None or not x.shape[2]:
            piece.columns["size", path] = x[..., 0] if shape is None else np.zeros(size, int)
            continue
        if whole and x.shape[2] <= WIDE and any(path[: len(place)] == place for place in whole):
            piece.columns["whole", path] = x.reshape(*size, *shape)
        # With a flag for each agent, the episode ends when all are set.
        if x.shape[2] == 1 or path in flags or path[:-1] in flags:
            piece.columns["value", path] = x[..., 0] if x.shape[2] == 1 else (x != 0).all(2)
        # Numbers must be equal whichever dtype they came in. Only images keep theirs.
        arrays[path] = x = x if x.shape[2] > WIDE and x.dtype.itemsize == 1 else ops.as_float32(x)
        piece.columns["hash", path] = ops.hash(x)
        if sum(side >= 8 for side in shape) >= 2:
            piece.columns["blank", path] = ops.xp.amin(x, 2) == ops.xp.amax(x, 2)
        elif x.shape[2] <= WIDE and present.any():
            piece.ranges[path] = ops.ranges((x if present.all() else x[present]).reshape(-1, x.shape[2]))
    _add_observations(piece, arrays, roles, ops)
    results = iter(
        ops.on_host([*piece.columns.values(), *(end for ends in piece.ranges.values() for end in ends)])
    )
    piece = Piece(
        {
            key: next(results).astype(np.uint64, copy=False) if key[0] == "hash" else next(results)
            for key in piece.columns
        },
        {path: (next(results), next(results)) for path in piece.ranges},
    )
    for place in filter(None, flags):
        if place not in arrays and (agents := below(arrays, place).values()):  # a group of flags
            there = np.array([piece.columns["present", path] for path in agents])
            ends = np.array([piece.columns["value", path] != 0 for path in agents])
            for_all = piece.columns.get(("value", (*place, *ALL)), 0) != 0
            piece.columns["value", place] = (ends | ~there).all(axis=0) & there.any(axis=0) | for_all
            piece.columns["some", place] = (ends & there).any(axis=0)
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


def _with_time(entry: Entry) -> Entry:
    return tuple(None if x is None else x[None] for x in entry)


def _stack(
    cut: Cut, values: Sequence[Any], lengths: NDArray[Any], shape: tuple[int, ...], ops: Arithmetic
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """One array's values over time, with zeros where it was absent, and the times at which it was not."""
    fitting = [value is not None and len(value) == n for value, n in zip(values, lengths, strict=True)]
    parts = zip(values, lengths, fitting, strict=True)
    filled = [value if fits else np.zeros((n, *cut.kept, *shape), bool) for value, n, fits in parts]
    return ops.join(filled), np.repeat(fitting, lengths)


def _add_observations(piece: Piece, arrays: dict[Path, Any], roles: Roles, ops: Arithmetic) -> None:
    sides = {
        role: [arrays[path] for path in paths] for role, paths in observation_paths(arrays, roles).items()
    }
    for role, parts in sides.items():
        small = [x for x in parts if x.shape[2] <= WIDE]
        if small:
            x = ops.xp.concatenate(small, axis=2) if small[1:] else small[0]
            if x.shape[2] > _KEPT:
                x = ops.pick(x, np.linspace(0, x.shape[2] - 1, _KEPT).astype(int))
            piece.columns[role, ()] = ops.finite(x)
    pairs = (
        [(a, b) for a, b in zip(*sides.values(), strict=True) if a.shape == b.shape] if len(sides) > 1 else []
    )
    if pairs:
        some = (np.s_[..., :: a.shape[2] // _MEASURED | 1] for a, _ in pairs)
        distances = [ops.distance(a[at], b[at]) for (a, b), at in zip(pairs, some, strict=True)]
        piece.columns["distance", ()] = ops.finite(sum(distances[1:], distances[0]))
