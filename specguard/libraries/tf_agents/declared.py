"""The spec that a TF-Agents buffer or table declares."""

from __future__ import annotations

import dataclasses
from typing import Any

from specguard.arrays import dtypes
from specguard.conversion import as_spec
from specguard.guarding import Guard
from specguard.report import Path, SpecError
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, map_fields
from specguard.spec.field import walk


def of_data_spec(data_spec: Any, leading: Any = ()) -> Spec:
    def as_stored(path: Path, field: Field) -> Field:
        # PPO's collect policy leaves clipping to the environment, so its actions may lie outside their spec.
        unclipped = path[:1] == ("action",) and field.dtype is not None and field.dtype[0] in dtypes.FLOAT_MAX
        return changed(field, min=None, max=None) if unclipped else field

    return Spec(map_fields(as_spec(data_spec, leading).root, as_stored))


def of_signature(signature: Any, table: str, length: int | None) -> Spec:
    """The spec of a step in a table whose items are sequences of `length` steps, or of any length if None."""
    firsts = {field.shape[:1] for _, field in walk(as_spec(signature).root) if field.kind == "array"}
    sizes = {first[0] for first in firsts if first} - {None}
    if () in firsts or len(sizes) > 1 or (length is not None and sizes - {length}):
        wanted = "a time axis" if length is None else f"a time axis of size {length}, or of any size"
        raise SpecError(
            f"the signature of {table} does not begin every shape with {wanted}, as its items will.\n"
            "Fix: build the signature with tensor_spec.add_outer_dim, or with "
            "specguard.export(spec, to='reverb', leading=('time',))."
        )
    return of_data_spec(signature, ("time",))


def require_agreement(guard: Guard, table: str, spec: Spec, name: str, signature: Spec) -> None:
    """Say, under the guard's policy, where `spec`, which is not the user's, contradicts the signature of `table`."""
    probe = Guard(dataclasses.replace(guard.settings, spec=spec), table)
    probe.use(spec, name)
    probe.declare(signature, "the signature")
