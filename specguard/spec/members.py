"""Telling a group of like members, such as agents, from a group of fields."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

import numpy as np

from specguard.spec.editing import changed
from specguard.spec.field import Field, children, with_children

#: This many optional keys of one form are members, whatever their names.
_MANY = 24


def shared_by_members(fields: Mapping[str, Field]) -> Field | None:
    """One field for all of them, if they have one form and are numbered, as `agent_0` is, or many come and go."""
    stems = {re.sub(r"\d+", "#", name) for name in fields}
    are_numbered = 0 < len(stems) <= len(fields) / 2 and all("#" in stem for stem in stems)
    if not are_numbered and sum(field.optional for field in fields.values()) < _MANY:
        return None
    try:
        return functools.reduce(_either, (changed(field, optional=False) for field in fields.values()))
    except _Unlike:
        return None


class _Unlike(Exception):
    pass


def _either(a: Field, b: Field) -> Field:
    """A field that takes what either of them does."""
    inside, other = children(a), children(b)
    if a.kind != b.kind or inside.keys() != other.keys() or len(a.shape) != len(b.shape):
        raise _Unlike
    optional = a.optional or b.optional
    if a.dtype is None or b.dtype is None:
        merged = with_children(a, {key: _either(inside[key], other[key]) for key in inside})
        return changed(a, **merged, optional=optional, extra=b.extra if a.extra == "forbid" else a.extra)
    if a.dtype != b.dtype:
        raise _Unlike
    bounds = {
        key: None if None in pair else pick([pick(np.array(bound, object)) for bound in pair])
        for key, pair, pick in (("min", (a.min, b.min), np.min), ("max", (a.max, b.max), np.max))
    }
    shape = [size if size == new else None for size, new in zip(a.shape, b.shape, strict=True)]
    return changed(a, shape=shape, optional=optional, **bounds)
