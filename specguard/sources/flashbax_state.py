"""The state of a flashbax buffer or queue, in any file that can hold its arrays.

Its `experience` is a tree of arrays of [add_batch_size, time, ...], with one write position for all of them.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from specguard.report import Path
from specguard.report.text import dotted, listing
from specguard.sources import nesting, rings
from specguard.sources.base import Request, SourceError
from specguard.sources.columns import Column
from specguard.sources.rings import Run

_TREE = "experience"


class State(NamedTuple):
    #: The experience, as [time, env, ...].
    columns: dict[Path, Column]
    runs: list[Run]
    #: Where the state lies in the file.
    home: Path


def find(columns: Mapping[Path, Column], request: Request) -> State | None:
    """None if there is no such state, or if the user has described the arrays as they lie in the file."""
    if request.leading is not None or not any(str(path[-1]).endswith("is_full") for path in columns if path):
        return None
    by_path = {_split(path): column for path, column in columns.items()}
    states = {
        home: state
        for home in (path[:-1] for path in by_path if path[-1:] == ("is_full",))
        if _is_state(state := nesting.below(home, by_path))
    }
    declared = {} if request.spec is None else request.spec.fields
    if not states or any(_split((name,))[0] == (*home, _TREE)[0] for home in states for name in declared):
        return None
    if len(states) > 1:
        raise SourceError(
            f"it holds several flashbax states ({listing(map(dotted, states))}); save each by itself"
        )
    ((home, state),) = states.items()
    tree = {path or ("data",): column for path, column in nesting.below((_TREE,), state).items()}
    capacity = next(iter(tree.values())).shape[1]
    tree = nesting.named_in_order({path: _time_first(column) for path, column in tree.items()}, request.spec)
    return State(tree, _filled(state, capacity), home)


def _split(path: Path) -> Path:
    """A flat format spells the path `experience.obs` or `experience/obs`."""
    return tuple(part for key in path for part in (re.split("[./]", key) if isinstance(key, str) else [key]))


def _is_state(state: Mapping[Path, Column]) -> bool:
    axes = {column.shape[:2] for path, column in state.items() if path[:1] == (_TREE,)}
    has_position = rings.saved_number(state, ("current_index", "write_index")) is not None
    return has_position and not state["is_full",].shape and [len(shape) for shape in axes] == [2]


def _filled(state: Mapping[Path, Column], capacity: int) -> list[Run]:
    cursor = rings.saved_number(state, ("current_index", "write_index")) or 0
    oldest = rings.saved_number(state, ("read_index",)) or 0  # a queue holds only what is yet to be sampled
    if rings.saved_number(state, ("is_full",)):
        return rings.ring(capacity, cursor)
    return [Run(oldest, cursor)] if oldest <= cursor else [Run(oldest, capacity), Run(0, cursor, True)]


def _time_first(column: Column) -> Column:
    @functools.cache
    def whole() -> NDArray[Any]:
        return column.read(()).swapaxes(0, 1)

    envs, steps, *own = column.shape
    return Column((steps, envs, *own), column.dtype, lambda key: whole()[key])
