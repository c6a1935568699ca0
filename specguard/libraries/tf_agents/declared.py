"""The spec that a TF-Agents buffer or table declares."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from specguard.adapting.casting import cast
from specguard.adapting.names import Refusal
from specguard.arrays import NUMPY, containers, dtypes
from specguard.conversion import as_spec
from specguard.conversion.array_specs import as_stored
from specguard.guarding import Guard
from specguard.report import Path, SpecError
from specguard.spec import Field, Spec
from specguard.spec.editing import at
from specguard.spec.field import walk


def of_data_spec(data_spec: Any, leading: Any = ()) -> Spec:
    return Spec(as_stored(as_spec(data_spec, leading).root, of_tf_agents=True))


def converted_exactly(items: Any, root: Field) -> Any:
    """`items` as the buffer will store them, where that changes no value. Floats keep their width."""

    def convert(path: Path, value: Any) -> Any:
        field = at(root, path)
        if field is None or not field.dtype or not isinstance(value, np.ndarray):
            return value
        target = field.dtype[0]
        whole = target in dtypes.INT_RANGE or (target in dtypes.FLOAT_MAX and value.dtype.kind in "biu")
        if not whole or value.dtype.kind not in "biuf" or value.dtype.name == target:
            return value
        try:
            return cast(NUMPY.describe(value), field)
        except Refusal:
            return value

    return containers.map_leaves(items, convert)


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
