"""The spec as TorchRL's conventions change it."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

from specguard.arrays import containers, describe, dtypes
from specguard.checking import Form, Layout
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import (
    at,
    changed,
    map_arrays,
    map_fields,
    on_any_device,
    unbounded,
    without_leading,
)
from specguard.spec.field import children

#: What collectors and writers add, and what comes back with a sample that is stored again.
ADDED: frozenset[Path] = frozenset(
    {
        *((name,) for name in ("index", "index_generation", "priority_weight", "_weight", "collector")),
        ("collector", "traj_ids"),
        ("collector", "mask"),
    }
)


def with_extras(root: Field) -> Field:
    """Any group may have further keys, such as those that samplers add."""
    return map_fields(
        root, lambda _, field: changed(field, extra="allow") if field.kind == "group" else field
    )


def as_sampled(root: Field) -> Field:
    return with_extras(on_any_device(root))


class Relabelled(NamedTuple):
    """A hindsight sample, which has goals that were achieved in place of the desired ones."""

    goal: Path

    def __call__(self, root: Field) -> Field:
        goals = (self.goal, ("next", *self.goal))
        return map_fields(as_sampled(root), lambda path, field: unbounded(field) if path in goals else field)


def as_fill(root: Field) -> Field:
    """For one number that is written into every element of a field."""
    return map_arrays(root, lambda array: without_leading(array, len(array.shape)))


def converted(sample: Any, root: Field, rebuilt: Collection[Path]) -> tuple[Any, Layout] | None:
    """A record and a layout for a sample that went through a transform. None if nothing can be said of it.

    Its dtypes, shapes and ranges are the transform's own affair. The spec's fields must still be finite, other
    than the `rebuilt` ones. If all of them were renamed or merged, that goes for whatever was made of them.
    """
    leaves = [(path, leaf, at(root, path)) for path, leaf in containers.leaves(sample)]
    renamed = all(field is None for path, _, field in leaves if path[:1] not in ADDED)
    if renamed and not _is_finite(root):
        return None
    record: dict[str, Any] = {}
    form = []
    for path, leaf, field in leaves:
        array, finite = describe(leaf), renamed if field is None else field.finite is True
        is_rebuilt = any(path[: len(key)] == key for key in rebuilt)
        if array is None or array.dtype not in dtypes.FLOAT_MAX or not finite or is_rebuilt:
            continue
        *groups, name = names = tuple(map(str, path)) or ("sample",)
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), groups, record)[name] = leaf
        form.append((names, len(array.shape or ())))
    return record, _finite_layout(tuple(form))


def _is_finite(field: Field) -> bool:
    return field.finite is True if field.kind == "array" else all(map(_is_finite, children(field).values()))


@functools.lru_cache(maxsize=64)
def _finite_layout(form: tuple[tuple[tuple[str, ...], int], ...]) -> Layout:
    def field(members: list[tuple[tuple[str, ...], int]]) -> Field:
        if members and not members[0][0]:
            return Field("float", [None] * members[0][1], device="any")
        keys = dict.fromkeys(path[0] for path, _ in members)
        return Field(
            fields={key: field([(p[1:], rank) for p, rank in members if p[0] == key]) for key in keys}
        )

    root = field(list(form))
    return Layout(view=lambda _: root, form=Form.CONVERTED)
