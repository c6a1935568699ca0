"""With no spec, a step is judged by what `add` makes of it. It casts, and ignores some axes of size 1."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers, describe, dtypes
from specguard.report import Path, Violation
from specguard.spec import Field
from specguard.spec.editing import at
from specguard.spec.field import walk

OBSERVATIONS = ("obs", "next_obs")
_COPIED = (*OBSERVATIONS, "action", "reward", "done", "episode_start")
_PLAIN = (bool, int, float, list, tuple)


class Storing:
    """`root` describes one env's step. `narrowed` are the parts of an observation that are meant to be rounded."""

    def __init__(self, root: Field, envs: int, narrowed: set[Path]) -> None:
        self._narrowed = narrowed
        self._slots = [
            (path, (envs, *field.shape), dtypes.members(field.dtype))
            for path, field in walk(root)
            if field.dtype and path[0] in _COPIED
        ]

    def convert(self, record: dict[str, Any]) -> dict[str, Any]:
        """`record` with each value that the buffer stores without harm in the shape and dtype of its storage."""
        changes = {}
        for path, shape, allowed in self._slots:
            value = containers.get(record, path)
            if (new := self._converted(path, value, shape, allowed)) is not value:
                changes[path] = new
        for path in [path for path in changes if path[0] == "obs"]:
            twin = ("next_obs", *path[1:])
            if containers.get(record, twin) is containers.get(record, path):
                changes[twin] = changes[path]  # or the copies would hide that they were one array
        return containers.replace(record, changes) if changes else record

    def _converted(self, path: Path, value: Any, shape: tuple[Any, ...], allowed: Any) -> Any:
        plain, is_action = type(value) in _PLAIN, path[0] == "action"
        if plain and is_action:  # `add` calls its `reshape`
            return value
        array = _numbers(value)
        if array is None or (array.shape == shape and array.dtype.name in allowed and not plain):
            return value
        if _sizes(array.shape, is_action) != _sizes(shape, is_action):
            return value
        array = array.reshape(shape)
        if array.dtype.name in allowed:
            return array
        with np.errstate(all="ignore"):
            cast = array.astype(allowed[0])
        may_round = plain or path[0] not in OBSERVATIONS or path[1:] in self._narrowed
        harmless = (may_round and cast.dtype.kind == "f") or np.array_equal(cast, array)
        return cast if harmless else array


def is_only_rounded(root: Field, fault: Violation, record: Any) -> bool:
    """Whether the fault is that of an observation whose numbers a narrower float holds, less some digits."""
    if fault.code != "dtype" or fault.path[0] not in OBSERVATIONS:
        return False
    field, array = at(root, fault.path), _numbers(containers.get(record, fault.path))
    stored = dtypes.members(field.dtype)[0] if field and field.dtype else None
    if array is None or array.dtype.kind != "f" or stored not in dtypes.FLOAT_MAX:
        return False
    return bool((np.abs(array) <= dtypes.FLOAT_MAX[stored]).all())


def _numbers(value: Any) -> NDArray[Any] | None:
    if type(value) in _PLAIN:
        try:
            value = np.array(value)
        except (ValueError, TypeError, RuntimeError):  # ragged, or tensors: the check says so
            return None
    array = describe(value)
    if array is None or array.hidden or array.holds_graph or array.device != "cpu":
        return None
    numbers = np.asarray(array.numpy())
    return numbers if numbers.dtype.kind in "fiub" else None


def _sizes(shape: tuple[int, ...], reshaped: bool) -> tuple[int, ...]:
    """A shape without the axes of size 1 that do not matter: all in a reshape, the first ones in an assignment."""
    if reshaped:
        return tuple(size for size in shape if size != 1)
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))
