"""Allowing, in the spec, for what saving does to correct data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from specguard.arrays import dtypes
from specguard.report import Path, SpecError
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, is_empty, map_fields
from specguard.spec.model import with_root


def edited(spec: Spec | None, path: Path, edit: Callable[[Field], Field | None]) -> Spec | None:
    """`spec` with `edit` applied to the field at `path`, if it has one."""
    if spec is None or at(spec._sized, path) is None:
        return spec
    return with_root(
        spec, map_fields(spec._sized, lambda here, field: edit(field) if here == path else field)
    )


def stored_as(spec: Spec | None, path: Path, dtype: str) -> Spec | None:
    """For a field that the library casts to `dtype`, whatever it was given."""

    def edit(field: Field) -> Field:
        if field.dtype is None or "string" in field.dtype or dtype in dtypes.members(field.dtype):
            return field
        values = field.values or ((0, 1) if field.dtype == ("bool",) else None)
        try:
            return changed(field, dtype=dtype, values=values)
        except SpecError:  # bounds that the stored dtype cannot hold say nothing about it
            return changed(field, dtype=dtype, min=None, max=None, values=None)

    return edited(spec, path, edit)


def maybe_scaled(spec: Spec | None, path: Path) -> Spec | None:
    """For continuous actions, which algorithms store scaled to [-1, 1] and people store as they are."""

    def edit(field: Field) -> Field:
        if field.dtype is None or not set(dtypes.members(field.dtype)) <= dtypes.FLOAT_MAX.keys():
            return field
        low = None if field.min is None else np.minimum(field.min, -1).tolist()
        high = None if field.max is None else np.maximum(field.max, 1).tolist()
        return changed(field, min=low, max=high)

    return edited(spec, path, edit)


def not_saved(spec: Spec | None, path: Path, skipped: dict[str, str], reason: str) -> Spec | None:
    """For a field that the buffer takes and does not keep."""
    result = edited(spec, path, lambda _: None)
    if result is not spec:
        skipped[".".join(map(str, path))] = reason
    return result


def without_role(spec: Spec | None, role: str) -> Spec | None:
    if spec is None or role not in spec.roles:
        return spec
    roles = {name: path for name, path in spec.roles.items() if name != role}
    return Spec(spec.root, name=spec.name, dims=spec.dims, roles=roles, rules=spec.rules)


def arrays_only(spec: Spec) -> Spec:
    """For formats in which a field that holds no array leaves no trace."""

    def edit(path: Path, field: Field) -> Field:
        traceless = is_empty(field) or any(map(is_empty, (field.one_of or {}).values()))
        return changed(field, optional=True) if path and traceless and not field.optional else field

    return with_root(spec, map_fields(spec.root, edit))


def anywhere(spec: Spec) -> Spec:
    """Saved data lives on no device."""
    root = map_fields(spec.root, lambda _, field: changed(field, device=None) if field.device else field)
    return spec if root is spec.root else with_root(spec, root)
