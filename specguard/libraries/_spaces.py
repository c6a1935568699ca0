"""What the libraries that work with Gymnasium's spaces share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.conversion import as_spec
from specguard.libraries._classes import is_a
from specguard.report import Path, Violation
from specguard.spec import Field
from specguard.spec.editing import at, changed, map_fields, unbounded
from specguard.spec.widening import also, is_float

#: How far an observation may lie outside its Box, as a share of the Box's width, and still only warn.
_STRAY = 0.5
FLAG = Field(("bool", "int", "float"), min=0, max=1)


def is_wrapped_in(env: Any, name: str, link: str) -> bool:
    """Whether `env` or one inside it is of the class `name`. Each wrapper holds the next as `link`."""
    while env is not None and not is_a(env, name):
        env = getattr(env, "__dict__", {}).get(link)
    return env is not None


def of_space(space: Any, lenient: bool) -> Field:
    """The field of a space. A lenient one also takes the other dtypes that the space counts as its own."""
    field = as_spec(space)._sized
    return _lenient(field, space) if lenient else field


def _lenient(field: Field, space: Any) -> Field:
    if field.fields is not None:
        return changed(
            field, fields={key: _lenient(inner, space[key]) for key, inner in field.fields.items()}
        )
    if field.items is not None:
        return changed(field, items=[_lenient(inner, space[key]) for key, inner in enumerate(field.items)])
    if is_a(space, "Discrete") or is_a(space, "MultiDiscrete"):
        return also(field, "int")
    if is_a(space, "MultiBinary"):
        return also(field, "int", "bool")
    return also(field, "float32") if field.dtype == ("float64",) else field


def without_goal_bounds(observation: Field) -> Field:
    """Hindsight replay puts a goal that was achieved in place of the desired one."""
    return map_fields(observation, lambda path, f: unbounded(f) if path == ("desired_goal",) else f)


def strays(root: Field, *names: str) -> Callable[[Violation, Any], bool]:
    """Tells a float observation that lies a little outside its Box from one that lies far outside.

    The Box of a physics simulation is often its author's estimate, and the program is right all the same.
    """

    def doubts(fault: Violation, record: Any) -> bool:
        path: Path = fault.path
        field, array = at(root, path), describe(containers.get(record, path))
        if fault.code != "bounds" or path[0] not in names or field is None or array is None:
            return False
        if not is_float(field) or field.min is None or field.max is None:
            return False
        low, high, values = np.array(field.min, float), np.array(field.max, float), array.numpy()
        with np.errstate(all="ignore"):
            margin = _STRAY * (high - low)
            margin = np.where(np.isfinite(margin), margin, 0)
            near = (values >= low - margin) & (values <= high + margin)
        return bool((near | (values == 0)).all())  # stacked frames are padded with zeros

    return doubts
