"""Deriving one field from another, to allow for a library's conventions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.report import Path, SpecError
from specguard.spec.field import Field, child_key, children, set_keys
from specguard.spec.spelling import under


def changed(field: Field, **keys: Any) -> Field:
    """`field` with some keys replaced."""
    return Field(**{**set_keys(field), **keys})


def at(field: Field, path: Path) -> Field | None:
    """The field at `path`, if there is one."""
    for key in path:
        child = children(field).get(key)
        if child is None:
            return None
        field = child
    return field


def map_fields(field: Field, function: Callable[[Path, Field], Field | None], path: Path = ()) -> Field:
    """Rebuild `field` from the inside out with `function(path, field)`. None takes a field out."""
    return _mapped(field, function, path) or Field(fields={})


def _mapped(field: Field, function: Callable[[Path, Field], Field | None], path: Path) -> Field | None:
    old, new = children(field), {}
    for key, child in old.items():
        with under(child_key(field), key):
            new[key] = _mapped(child, function, (*path, key))
    if any(new[key] is not old[key] for key in old):
        kept = {key: child for key, child in new.items() if child is not None}
        field = changed(field, **{child_key(field): list(kept.values()) if field.kind == "tuple" else kept})
    return function(path, field)


def map_arrays(field: Field, function: Callable[[Field], Field]) -> Field:
    """`field` with `function` applied to each array in it."""
    return map_fields(field, lambda _, inner: function(inner) if inner.kind == "array" else inner)


def unbounded(field: Field) -> Field:
    """`field` with no `min`, `max` or `values` anywhere in it."""
    return map_arrays(field, lambda array: changed(array, min=None, max=None, values=None))


def is_empty(field: Field) -> bool:
    """Whether the field declares no array at all."""
    return field.kind != "array" and all(map(is_empty, children(field).values()))


def without_leading(array: Field, count: int) -> Field:
    """`array` less its first `count` axes. Bounds that vary along them become the widest."""
    if len(array.shape) < count:
        raise SpecError(f"{array} has fewer than the {count} leading axes to take off")
    shape, bounds = array.shape[count:], {"min": array.min, "max": array.max}
    for key, bound in bounds.items():
        if isinstance(bound, tuple):
            listed = np.array(bound, object)
            over = tuple(range(max(listed.ndim - len(shape), 0)))
            bounds[key] = np.array(getattr(listed, key)(over), object).tolist()
    return changed(array, shape=shape, **bounds)
