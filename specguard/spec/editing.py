"""Deriving one field from another, to allow for a library's conventions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.report import Path, SpecError
from specguard.spec.field import ANY, Field, child, children, place_in_file, set_keys, walk, with_children
from specguard.spec.spelling import under


def changed(field: Field, **keys: Any) -> Field:
    """`field` with some keys replaced."""
    keys = {**set_keys(field), **keys}
    if keys.get("each") is not None:  # it has room for other keys already
        keys.pop("extra", None)
    return Field(**keys)


def at(field: Field, path: Path) -> Field | None:
    """The field at `path`, if there is one."""
    for key in path:
        inner = child(field, key)
        if inner is None:
            return None
        field = inner
    return field


def has_each(field: Field) -> bool:
    return any(inner.each is not None for _, inner in walk(field))


def arrays_in(field: Field, record: Any, path: Path = ()) -> Iterator[tuple[Path, Field]]:
    """The array fields with their paths. Under an `each`, there are those of the keys that `record` has."""
    if field.kind == "array":
        yield path, field
    inside = dict(children(field))
    if (each := inside.pop(ANY, None)) is not None:
        inside |= {key: each for key in containers.keyed(record) or () if key not in inside}
    for key, inner in inside.items():
        yield from arrays_in(inner, containers.get(record, (key,)), (*path, key))


def map_fields(field: Field, function: Callable[[Path, Field], Field | None], path: Path = ()) -> Field:
    """Rebuild `field` from the inside out with `function(path, field)`. None takes a field out."""
    return _mapped(field, function, path) or Field(fields={})


def _mapped(field: Field, function: Callable[[Path, Field], Field | None], path: Path) -> Field | None:
    old, new = children(field), {}
    for key, inner in old.items():
        with under(*place_in_file(field, key)):
            new[key] = _mapped(inner, function, (*path, key))
    if any(new[key] is not old[key] for key in old):
        kept = {key: inner for key, inner in new.items() if inner is not None}
        field = changed(field, **{"each": None, **with_children(field, kept)})
    return function(path, field)


def map_arrays(field: Field, function: Callable[[Field], Field]) -> Field:
    """`field` with `function` applied to each array in it."""
    return map_fields(field, lambda _, inner: function(inner) if inner.kind == "array" else inner)


def unbounded(field: Field) -> Field:
    """`field` with no `min`, `max` or `values` anywhere in it."""
    return map_arrays(field, lambda array: changed(array, min=None, max=None, values=None))


def on_any_device(root: Field) -> Field:
    """For stored steps, which are on their storage's device wherever they were when they went in."""
    return map_fields(root, lambda _, field: changed(field, device=None) if field.device else field)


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
