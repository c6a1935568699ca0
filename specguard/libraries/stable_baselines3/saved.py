"""What a replay buffer has stored, live or in the pickle of `save_replay_buffer`: arrays of [size, n_envs, ...]."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking import Order
from specguard.libraries._classes import is_a
from specguard.libraries._spaces import FLAG
from specguard.libraries.stable_baselines3 import saved_spaces
from specguard.libraries.stable_baselines3.spaces import Spaces
from specguard.libraries.stable_baselines3.wrappers import is_normalised_image, with_rounding_room
from specguard.report import Path
from specguard.report.text import listing
from specguard.sources import conventions
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column
from specguard.sources.pickles import Stub, unwrapped
from specguard.sources.rings import Run, ring
from specguard.sources.tables import Table
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields
from specguard.spec.model import with_root
from specguard.spec.widening import retyped

_ATTRIBUTES = {"observations", "actions", "rewards", "dones", "pos", "full", "n_envs", "action_space"}


#: Each `learn` resets the envs, wherever they are in their episodes.
ORDER = Order.STORED_WITH_RESETS


def read(stub: Any, request: Request) -> Source | None:
    if not (isinstance(stub, Stub) and stub.attributes.keys() >= _ATTRIBUTES):
        return None
    buffer = types.SimpleNamespace(**{name: unwrapped(value) for name, value in stub.attributes.items()})
    vars(buffer).setdefault("optimize_memory_usage", False)  # a fork may lack the option
    needed = {"observation_space", *(() if buffer.optimize_memory_usage else ("next_observations",))}
    if missing := sorted(needed - vars(buffer).keys()):
        raise SourceError(
            f"it is like a Stable-Baselines3 buffer without {listing(missing)}, a layout that specguard does not "
            "know; save its arrays with np.savez"
        )
    if not isinstance(buffer.rewards, np.ndarray) or buffer.rewards.ndim != 2:
        raise SourceError("the buffer's rewards are not an array of [size, n_envs]")
    buffer.observation_space = saved_spaces.rebuilt(buffer.observation_space)
    buffer.action_space = saved_spaces.rebuilt(buffer.action_space)
    skipped = dict[str, str]()
    columns, runs, spec = stored_steps(buffer, request.spec, skipped)
    table = Table(columns, spec, request.leading or ("time", "env"), runs, skipped=skipped)
    return table.source("Stable-Baselines3 buffer", order=ORDER)


def stored_steps(
    buffer: Any, spec: Spec | None, skipped: dict[str, str]
) -> tuple[dict[Path, Column], list[Run], Spec | None]:
    """The arrays of a live or an unpickled buffer, its filled rows, and the spec as those arrays meet it."""
    capacity, cursor = len(buffer.rewards), int(buffer.pos)
    runs = ring(capacity if buffer.full else cursor, cursor)
    columns = dict(_fields(("obs",), buffer.observations, buffer.observation_space, spec))
    if buffer.optimize_memory_usage:
        # Each row's next observation is the following row's observation, even across an episode's end.
        columns["next_obs",] = _following(columns["obs",])
        spec = conventions.without_successors(spec)
        if buffer.full:  # the oldest row has lost its observation to the newest
            runs = [Run(cursor + 1, capacity), Run(0, cursor, True)]
    else:
        columns.update(_fields(("next_obs",), buffer.next_observations, buffer.observation_space, spec))
    columns.update(_fields(("action",), buffer.actions, buffer.action_space, spec))
    columns["reward",] = Column.of(buffer.rewards)
    columns["done",] = Column.of(buffer.dones != 0 if np.isin(buffer.dones, (0, 1)).all() else buffer.dones)
    return columns, runs, spec and _as_stored(spec, buffer, skipped)


def _as_stored(spec: Spec, buffer: Any, skipped: dict[str, str]) -> Spec:
    spaces = Spaces(buffer)

    def observation(field: Field) -> Field:
        images = [path for path, space in spaces.parts.items() if is_normalised_image(space)]
        cast = {path: np.dtype(spaces.parts[path].dtype).name for path in (*images, *spaces.discrete_parts)}
        field = spaces.observation(field)
        return map_fields(field, lambda path, inner: retyped(inner, cast[path]) if path in cast else inner)

    def last_observation(field: Field) -> Field:
        return with_rounding_room(observation(field))

    def action(field: Field) -> Field:
        field = spaces.scaled_action(field, surely=False)
        narrowed = buffer.action_space.dtype != buffer.actions.dtype
        return retyped(field, buffer.actions.dtype.name) if narrowed else field

    views: dict[str, Callable[[Field], Field]] = {
        "obs": last_observation if buffer.optimize_memory_usage else observation,
        "next_obs": last_observation,
        "action": action,
        "reward": lambda field: retyped(field, "float32"),
        "done": lambda _: FLAG,
    }
    if not spec.fields.keys() >= views.keys():  # in other names: let the engine say which
        views = {**dict.fromkeys(spec.fields, lambda field: field), **views}
    fields = {name: views[name](field) for name, field in (spec._sized.fields or {}).items() if name in views}
    skipped.update({name: "not saved by Stable-Baselines3" for name in spec.fields if name not in fields})
    return with_root(spec, changed(spec._sized, fields=fields)) if fields else spec


def _fields(path: Path, stored: Any, space: Any, spec: Spec | None) -> Iterator[tuple[Path, Column]]:
    """The arrays in the shape that `add` took them in: SB3 flattens actions, and gives scalars an axis."""
    if is_a(space, "Dict"):
        for key, inner in stored.items():
            yield from _fields((*path, str(key)), unwrapped(inner), space.spaces[key], spec)
        return
    column, own = Column.of(stored), space.shape
    declared = None if spec is None else at(spec._sized, path)
    if not own and declared is not None and declared.shape == (1,):
        own = (1,)
    yield path, column.reshaped(2, own) if math.prod(own) == math.prod(column.shape[2:]) else column


def _following(column: Column) -> Column:
    def read(key: tuple[slice, ...]) -> NDArray[Any]:
        rows = np.arange(*key[0].indices(column.shape[0])) + 1
        return column.read((slice(None),)).take(rows, axis=0, mode="wrap")

    return Column(column.shape, column.dtype, read)
