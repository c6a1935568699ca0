"""What Stable-Baselines3's `save_replay_buffer` writes: a pickle with arrays of [size, n_envs, ...]."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path
from specguard.sources import conventions
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.columns import Column
from specguard.sources.pickles import Stub, unwrapped
from specguard.sources.rings import Run, ring
from specguard.sources.tables import Table
from specguard.spec import Spec
from specguard.spec.editing import at

_ATTRIBUTES = {"observations", "actions", "rewards", "dones", "pos", "full", "n_envs", "action_space"}


def matches(value: Any) -> bool:
    return isinstance(value, Stub) and value.attributes.keys() >= _ATTRIBUTES


def read(buffer: Stub, request: Request) -> Source:
    saved = {name: unwrapped(value) for name, value in buffer.attributes.items()}
    spec, skipped = request.spec, dict[str, str]()
    rewards, dones = saved["rewards"], saved["dones"]
    if not isinstance(rewards, np.ndarray) or rewards.ndim != 2:
        raise SourceError("the buffer's rewards are not an array of [size, n_envs]")
    capacity, cursor = len(rewards), int(saved["pos"])
    runs = ring(capacity if saved["full"] else cursor, cursor)
    columns = dict(_fields(("obs",), saved["observations"], saved["observation_space"], spec))
    if saved.get("optimize_memory_usage"):
        # Each row's next observation is the following row's observation, even across an episode's end.
        columns["next_obs",] = _following(columns["obs",])
        spec = conventions.without_role(spec, "next_observation")
        if saved["full"]:  # the oldest row has lost its observation to the newest
            runs = [Run(cursor + 1, capacity), Run(0, cursor, True)]
    else:
        columns.update(_fields(("next_obs",), saved["next_observations"], saved["observation_space"], spec))
    columns.update(_fields(("action",), saved["actions"], saved["action_space"], spec))
    columns["reward",] = Column.of(rewards)
    columns["done",] = Column.of(dones != 0 if np.isin(dones, (0, 1)).all() else dones)

    spec = conventions.maybe_scaled(spec, ("action",))
    spec = conventions.stored_as(spec, ("reward",), "float32")
    spec = conventions.stored_as(spec, ("done",), columns["done",].dtype.name)
    if _dtype_code(saved["action_space"]) == "f8":
        spec = conventions.stored_as(spec, ("action",), "float32")
    spec = conventions.not_saved(spec, ("infos",), skipped, "not saved by Stable-Baselines3")
    table = Table(columns, spec, request.leading or ("time", "env"), runs, skipped=skipped)
    return table.source("Stable-Baselines3 buffer")


def _dtype_code(space: Stub) -> Any:
    dtype = space.attributes.get("dtype")
    return dtype.args[0] if isinstance(dtype, Stub) else None


def _fields(path: Path, stored: Any, space: Stub, spec: Spec | None) -> Iterator[tuple[Path, Column]]:
    """The arrays in the shape that `add` took them in: SB3 flattens actions, and gives scalars an axis."""
    if isinstance(stored, dict):
        spaces = unwrapped(space.attributes["spaces"])
        for key, inner in stored.items():
            yield from _fields((*path, str(key)), unwrapped(inner), spaces[key], spec)
        return
    column = Column.of(stored)
    own = tuple(int(unwrapped(size)) for size in space.attributes.get("_shape", column.shape[2:]))
    declared = None if spec is None else at(spec._sized, path)
    if not own and declared is not None and declared.shape == (1,):
        own = (1,)
    yield path, column.reshaped(2, own) if math.prod(own) == math.prod(column.shape[2:]) else column


def _following(column: Column) -> Column:
    def read(key: tuple[slice, ...]) -> NDArray[Any]:
        rows = np.arange(*key[0].indices(column.shape[0])) + 1
        return column.read((slice(None),)).take(rows, axis=0, mode="wrap")

    return Column(column.shape, column.dtype, read)
