"""The zeros with which `split_trajectories` brings trajectories to one length. They need not be within bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.libraries._classes import is_a
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import at

#: Where the mask of the real steps may be, each beside the ids that show it to be TorchRL's own.
_MASKS = {("collector", "mask"): ("collector",), ("mask",): ("traj_ids",)}


def mask_of(record: Any) -> Any:
    """The mask of the real steps, if the record has one."""
    for path, beside in _MASKS.items():
        mask = containers.get(record, path)
        is_mask = str(getattr(mask, "dtype", "")).endswith("bool")
        if is_mask and containers.get(record, beside) is not None:
            return mask
    return None


def fill_in(record: Any, root: Field | None) -> tuple[Any, Callable[[Any], Any]]:
    """The record with allowed values in place of its padding, and the function that puts the zeros back."""
    mask: Any = None if root is None else mask_of(record)
    if root is None or not is_a(mask, "Tensor") or mask.is_meta or (mask.is_cpu and mask.all()):
        return record, lambda new: new
    changes, holes = dict[Path, Any](), {}
    for path, leaf in containers.leaves(record):
        value = stand_in(at(root, path))
        if value is not None and is_a(leaf, "Tensor") and fits(leaf.shape, mask.shape, value):
            holes[path] = is_padding(leaf, mask.to(leaf.device))
            changes[path] = leaf.where(~holes[path], leaf.new_tensor(value))

    def restore(new: Any) -> Any:
        leaves = {path: containers.get(new, path) for path in holes}
        zeroed = {
            path: leaf.masked_fill(holes[path].reshape(leaf.shape).to(leaf.device), 0)
            for path, leaf in leaves.items()
            if leaf.numel() == holes[path].numel()
        }
        return containers.replace(new, zeroed)

    return containers.replace(record, changes), restore


def stand_in(field: Field | None) -> Any:
    """Values that the field allows, if it does not allow zeros."""
    if field is None or field.kind != "array" or "string" in (field.dtype or ()):
        return None
    if field.values is not None:
        return None if 0 in field.values else np.array(field.values[0])
    value = np.array(0)
    for bound, pick in ((field.min, np.maximum), (field.max, np.minimum)):
        value = value if bound is None else pick(value, np.array(bound))
    return value if value.any() else None


def fits(shape: tuple[int, ...], steps: tuple[int, ...], value: Any) -> bool:
    """Whether an array of this shape has one entry for each step, which `value` could fill."""
    own = shape[len(steps) :]
    ends = zip(reversed(own), reversed(value.shape), strict=False)
    return shape[: len(steps)] == steps and len(own) >= value.ndim and all(b in (1, a) for a, b in ends)


def is_padding(array: Any, mask: Any) -> Any:
    """Which elements of a tensor or an array are padding. Anything but a zero is still judged."""
    return (array == 0) & ~mask.reshape((*mask.shape, *[1] * (array.ndim - mask.ndim)))
