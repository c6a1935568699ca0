"""What subclasses of the buffers add: sb3-contrib's padding and states, and methods of the user's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.arrays import containers, describe

_LIBRARIES = ("stable_baselines3", "sb3_contrib")


def overrides(buffer: Any, *names: str) -> bool:
    """Whether a class from outside the libraries defines one of these methods."""
    return any(
        base.__module__.partition(".")[0] not in _LIBRARIES and not vars(base).keys().isdisjoint(names)
        for base in type(buffer).__mro__
        if "__specguard__" not in vars(base)
    )


def without_padding(record: dict[str, Any], batch: Any) -> dict[str, Any]:
    """`record` with a real step in each row that a recurrent batch pads with zeros and masks."""
    mask = describe(getattr(batch, "mask", None))
    if mask is None or len(mask.shape or ()) != 1 or (real := mask.numpy() > 0).all():
        return record
    if any(getattr(column, "shape", ())[:1] != real.shape for _, column in containers.leaves(record)):
        return record
    rows = np.where(real, np.arange(len(real)), real.argmax())
    return containers.map_leaves(record, lambda _, column: column[rows])
