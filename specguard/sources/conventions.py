"""Allowing, in the spec, for what saving does to correct data."""

from __future__ import annotations

from specguard.checking.layout import View
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, is_empty, map_fields, on_any_device
from specguard.spec.model import with_root


def viewed_as(spec: Spec | None, view: View) -> Spec | None:
    return spec and with_root(spec, view(spec._sized))


def without_successors(spec: Spec | None) -> Spec | None:
    """For a format whose next observation is only the following row's observation, even at an episode's end."""
    if spec is None:
        return None
    roles = {name: path for name, path in spec.roles.items() if name != "next_observation"}
    rules = {**spec.rules, "continuity": False, "auto_reset": False}
    return Spec(spec.root, name=spec.name, dims=spec.dims, roles=roles, rules=rules)


def arrays_only(spec: Spec) -> Spec:
    """For formats in which a field that holds no array leaves no trace."""

    def edit(path: Path, field: Field) -> Field:
        traceless = is_empty(field) or any(map(is_empty, (field.one_of or {}).values()))
        return changed(field, optional=True) if path and traceless and not field.optional else field

    return with_root(spec, map_fields(spec.root, edit))


def anywhere(spec: Spec) -> Spec:
    """Saved data lives on no device."""
    root = on_any_device(spec.root)
    return spec if root is spec.root else with_root(spec, root)
