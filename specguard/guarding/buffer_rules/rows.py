"""Reading a record as rows of numbers, so that a sample can be compared with what went in."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers, describe
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.field import walk
from specguard.spec.roles import by_name, completed


def roles_of(spec: Spec) -> dict[str, Path]:
    """The written roles, and the usual ones. With no observation among them, the largest array stands for it."""
    root = spec._sized
    roles = completed(root, spec.roles)
    sizes = {
        path: math.prod(size if isinstance(size, int) else 2 for size in field.shape)
        for path, field in walk(root)
        if field.kind == "array" and not any(path[: len(own)] == own for own in roles.values())
    }
    if "observation" not in roles and sizes:
        roles["observation"] = max(sizes, key=sizes.__getitem__)
    return roles


def under_inserted_names(sample: Any, roles: dict[str, Path]) -> Any:
    """A sample that says `observations` where the inserts said `obs`, with the inserts' names.

    It may lie one level down, beside indices and weights. Any other sample is returned as it is.
    """
    path = roles.get("observation", ())
    if len(path) != 1 or describe(given := containers.get(sample, path)) is not None:
        return sample
    inner = containers.keyed(given)
    # A group of fields under the observation's name is the observation, unless it has a whole step.
    fields = containers.keyed(sample) if given is None else inner
    found = _roles_by_name(tuple(fields or ()))
    if (
        not fields
        or "observation" not in found
        or not (given is None or {"action", "reward"} <= found.keys())
    ):
        return sample
    names = {key: roles[role][0] for role, key in found.items() if len(roles.get(role, ())) == 1}
    return {names.get(key, key): value for key, value in fields.items()}


@functools.lru_cache(maxsize=64)
def _roles_by_name(keys: tuple[str, ...]) -> dict[str, str | int]:
    root = Field(fields={key: Field("float") for key in keys})
    return {role: path[0] for role, path in by_name(root).items()} if keys else {}


def arrays(value: Any) -> list[NDArray[Any]]:
    """The readable arrays of numbers in a field, in an order that does not depend on its container."""
    if type(value) is np.ndarray:
        return [value] if value.dtype.kind in "fiub" else []
    found = []
    for _, leaf in sorted(containers.leaves(value), key=lambda pair: str(pair[0])):
        if (array := describe(leaf)) is not None and not array.hidden:
            found.append(np.asarray(array.numpy()))
    return [array for array in found if array.dtype.kind in "fiub"]


def table(value: Any, rank: int) -> NDArray[Any] | None:
    """A field as one array: its first `rank` axes, and then all of a step's numbers along one more."""
    parts = [part for part in arrays(value) if part.size]
    if not parts or any(part.ndim < rank or part.shape[:rank] != parts[0].shape[:rank] for part in parts):
        return None
    parts = [part.reshape(*part.shape[:rank], -1) for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def by_time(steps: NDArray[Any], leading: tuple[Any, ...]) -> NDArray[Any]:
    """A `table` as [time, stream, numbers]."""
    steps = np.moveaxis(steps, leading.index("time"), 0) if "time" in leading else steps[None]
    return steps.reshape(len(steps), -1, steps.shape[-1])


def is_empty(value: Any) -> bool:
    """Whether a field is a batch of no steps."""
    parts = arrays(value)
    return bool(parts) and not any(part.size for part in parts)


def fills_every_row(value: Any, axis: int) -> bool:
    """A quick test that no row is all zero. It copies nothing from a device. False means only "not sure"."""
    if type(value).__name__ == "Tensor" and value.is_cpu:
        with contextlib.suppress(RuntimeError, TypeError):  # a graph, or a dtype that NumPy lacks
            value = value.numpy()
    if type(value) is np.ndarray:
        usable = not axis and value.ndim and value.size and value.dtype.kind in "fiub"
        if not usable:
            return False
        steps = value.reshape(len(value), -1)
        return 0 not in (steps[:, -1] != 0).tobytes() or bool(steps.any(1).all())
    tensors = (leaf for _, leaf in containers.leaves(value) if hasattr(leaf, "is_cpu"))
    for array in filter(None, map(describe, tensors)):
        if not array.hidden and len(array.shape or ()) > axis and 0 not in (array.shape or ()):
            x = array.value.movedim(axis, 0) if axis else array.value
            if x.reshape(len(x), -1).any(1).all():
                return True
    return False
