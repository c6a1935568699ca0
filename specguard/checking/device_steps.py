"""Steps that lie on an accelerator, reduced there to the few numbers of each that the rules need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from specguard.arrays import Array, dtypes
from specguard.arrays.devices import Later, Reductions, reductions
from specguard.checking.steps import DISTANCE, IMAGE, IS_RICH, Key, StepReader, Steps, Unreadable
from specguard.report import Path

_SIDES = ("observation", "next_observation")


def reduce(reader: StepReader, record: Any, roles: Mapping[str, Path]) -> Later[Steps | None] | None:
    """None if all of the roles are on the host.

    Flags and ids cross as they are. An observation becomes a fingerprint, and a reward says only whether it is zero.
    """
    arrays = reader.arrays(record, roles)
    on = next(filter(None, map(reductions, arrays.values())), None)
    if on is None:
        return None
    if hidden := next((array.hidden for array in arrays.values() if array.hidden), None):
        raise Unreadable(hidden)
    # Observations are compared on the device of the first. Those on any other come by way of the host.
    ours = [(key[0] not in _SIDES, array) for key, array in arrays.items() if reductions(array) is on]
    first = min(ours, key=lambda pair: pair[0])[1]
    like = first.value
    columns: dict[Key, Any] = {}
    for key, array in arrays.items():
        if reductions(array) is on and (array.device == first.device or key[0] not in _SIDES):
            x = reader.as_column(on.plain(array.value), on.xp)
        else:
            x = reader.as_column(np.array(array.numpy()), np)
            x = on.constant(x, like) if x is not None and key[0] in _SIDES else x
        if x is not None:
            columns[key] = x
    size = reader.size
    if 0 in size:
        return Later(on, (), lambda: None)
    parts = _observations(columns, arrays, on)
    for key, x in columns.items():
        if key[0] not in _SIDES:
            own = x if isinstance(x, np.ndarray) else on.copy(x)
            parts[key] = (x != 0).any(2)[..., None] if key[0] == "reward" else own
    as_given = {key: arrays[key].dtype for key in columns if key[0] not in (*_SIDES, "reward")}
    keys = list(parts)

    def finish(*fetched: Any) -> Steps:
        pairs = zip(keys, fetched, strict=True)
        return Steps({key: on.restored(x, as_given.get(key, "")) for key, x in pairs}, size)

    return Later(on, list(parts.values()), finish)


def _observations(columns: dict[Key, Any], arrays: dict[Key, Array], on: Reductions) -> dict[Key, Any]:
    parts: dict[Key, Any] = {}
    distances, rich = [], []
    for (role, path), x in columns.items():
        if role != "observation" or not x.shape[2]:
            continue
        later = columns.get(("next_observation", path))
        if later is None or later.shape != x.shape:
            continue
        if x.dtype != later.dtype:
            dtype = _narrower(*(arrays[side, path].dtype for side in _SIDES))
            x, later = on.cast(x, dtype), on.cast(later, dtype)
        both, is_float = on.xp.stack([x, later]), arrays[role, path].dtype in dtypes.FLOAT_MAX
        prints = on.fingerprints(both + 0 if is_float else both)  # adding zero makes -0.0 a 0.0
        parts["observation", path], parts["next_observation", path] = (
            prints[0, ..., None],
            prints[1, ..., None],
        )
        wide = both if arrays[role, path].dtype in dtypes.COMPLEX else on.cast(both, "float32")
        distances.append(abs(wide[1] - wide[0]).sum(2))
        if is_float:
            rich.append((x != x.round()).any(2))
        if x.shape[2] >= IMAGE and arrays[role, path].dtype not in dtypes.COMPLEX:
            least, most = (reduce(x, 2)[..., None] for reduce in (on.xp.amin, on.xp.amax))
            rich.append(((x != least) & (x != most)).any(2))
    if distances:
        parts[DISTANCE] = sum(distances[1:], distances[0])[..., None]
        parts[IS_RICH] = (
            on.xp.stack(rich, 2).any(2)[..., None] if rich else np.zeros(parts[DISTANCE].shape, bool)
        )
    return parts


def _narrower(*names: str) -> str:
    """The dtype in which two observations are compared: the narrower float, as on the host."""
    floats = [dtypes.on_host(name) for name in names if name in dtypes.FLOAT_MAX]
    return min(floats, key=lambda dtype: dtype.itemsize).name if floats else "float32"
