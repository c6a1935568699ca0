"""What a buffer's state says of the steps that it takes. Its `experience` is a tree of [env, time, ...]."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.expecting.unlisted import is_info
from specguard.inference import Inference
from specguard.report import Path
from specguard.spec import Field, Spec, roles
from specguard.spec.editing import at, changed, map_fields


def form(experience: Any) -> Hashable:
    import jax

    arrays, structure = jax.tree.flatten(experience)
    return structure, tuple((x.shape, x.dtype) for x in arrays)


def size(tree: Any, rank: int | None = 2) -> tuple[int, ...]:
    """The first sizes of a tree's arrays."""
    import jax

    return next((tuple(getattr(x, "shape", ()))[:rank] for x in jax.tree.leaves(tree)), ())


def leading_sizes(sample: Any, experience: Any) -> tuple[int, ...]:
    """The sizes of the axes that a sample has in front of each step's own."""
    shape = size(sample, None)
    return shape[: len(shape) - len(size(experience, None)) + 2]


def describe_step(experience: Any) -> tuple[Spec, frozenset[Path]]:
    """The spec of one step, and the paths of what holds no numbers: static fields and random keys."""
    import jax

    stored = {id(x) for x in jax.tree.leaves(experience)}

    def one_step(_: Path, x: Any) -> Any:
        if id(x) not in stored or jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended):
            return object()
        return np.broadcast_to(np.zeros((), x.dtype), x.shape[2:])

    inference = Inference(values=False)
    inference.add(containers.map_leaves(experience, one_step), (), frozenset())
    return inference.spec(), frozenset(inference.opaque)


def without_a_spec(spec: Spec) -> Spec:
    """Infinity is right in masked logits, and an env's diagnostics may hold NaN. Neither belongs in a reward."""
    finite = set(roles.completed(spec.root, {}).values())

    def loosen(path: Path, field: Field) -> Field:
        if field.kind != "array" or path in finite or not path or not field.finite:
            return field
        of_info = any(is_info(path[: end + 1]) for end in range(len(path)))
        return changed(field, finite=False if of_info else "allow_inf")

    return Spec(map_fields(spec.root, loosen))


def as_stored(batch: Any, root: Field, is_one_step: bool) -> Any:
    """`batch` as JAX will take it, where that is harmless: 64-bit NumPy arrays narrowed, a number as a `[1]`."""
    import jax

    def convert(path: Path, x: Any) -> Any:
        field = at(root, path)
        if field is None or field.kind != "array":
            return x
        if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "iuf":
            with np.errstate(over="ignore"):
                narrow = x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)
            x = narrow if x.dtype.kind == "f" or (narrow == x).all() else x
        shape = (
            getattr(x, "shape", ())
            if isinstance(x, np.ndarray | np.generic | jax.Array | int | float)
            else None
        )
        missing = 0 if shape is None or not is_one_step else len(field.shape) - len(shape)
        if missing > 0 and field.shape == (*[1] * missing, *(shape or ())):
            return jax.numpy.reshape(x, field.shape)
        return x

    return containers.map_leaves(batch, convert)
