"""TorchRL specs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import dtypes
from specguard.checking import Leading
from specguard.conversion import common
from specguard.report import SpecError
from specguard.spec import Field
from specguard.spec.editing import map_arrays, without_leading
from specguard.spec.spelling import under

_RESERVED = {"shape", "device", "dtype", "space"}


def read(source: Any, inner: Callable[[Any], Field]) -> Field | None:
    from torchrl import data

    if isinstance(source, data.Composite):
        # Its own shape is a batch size, which every entry's shape begins with.
        return map_arrays(_entry(source, inner), lambda array: without_leading(array, len(source.shape)))
    if not isinstance(source, data.TensorSpec):
        return None
    dtype, shape = source.dtype, tuple(source.shape)
    if isinstance(source, data.OneHot | data.Binary):
        return common.bounded(dtype, shape, 0, 1)
    if isinstance(source, data.Categorical):
        count = source.nvec.cpu().numpy() if isinstance(source, data.MultiCategorical) else np.array(source.n)
        return common.bounded(dtype, shape, 0, count - 1 if (count > 0).all() else None)
    if isinstance(source, data.Bounded):
        return common.bounded(dtype, shape, source.space.low, source.space.high)
    if isinstance(source, data.Unbounded):
        return Field(dtype, shape)
    raise SpecError(f"a {type(source).__name__} spec has no counterpart in a spec")


def _entry(source: Any, inner: Callable[[Any], Field]) -> Field:
    """An entry of a Composite, with its batch axes still in every shape."""
    from torchrl import data

    if not isinstance(source, data.Composite):
        return inner(source)
    entries = {key: value for key, value in source.items() if value is not None}
    fields = {}
    for key, value in entries.items():
        if not isinstance(value, data.NonTensor):  # it may hold any object, so it is let through unchecked
            with under(key):
                fields[key] = _entry(value, inner)
    return Field(fields=fields, extra="forbid" if len(fields) == len(entries) else "allow")


def write(field: Field, leading: Leading, target: str) -> Any:
    import torch
    from torchrl import data

    if field.optional or field.kind in ("tuple", "union"):
        common.refuse(target, "an optional field" if field.optional else f"a {field.kind}")
    if not all(isinstance(dim, int) for dim in leading):
        common.refuse(target, "a leading axis with no size")
    device = None if field.device == "any" else field.device
    if field.kind == "group":
        for name in sorted(_RESERVED & (field.fields or {}).keys()):
            common.refuse(target, f"a field named '{name}'")
        inside = common.each_child(field, lambda child: write(child, leading, target))
        return data.Composite(inside, shape=leading, device=device)
    name = common.one_dtype(field, target)
    if name in ("string", "uint16", "uint32", "uint64", *dtypes.COMPLEX):
        common.refuse(target, f"a {name} field")
    shape = [dim if isinstance(dim, int) else -1 for dim in (*leading, *field.shape)]
    dtype, bounds = getattr(torch, name), common.bounds(field, name)
    if bounds is None:
        return data.Unbounded(shape, dtype=dtype, device=device)
    low, high = (torch.from_numpy(bound).to(dtype) for bound in bounds)
    if name == "int64" and not low.any() and not high.ndim and high < 2**63 - 1:
        return data.Categorical(int(high) + 1, shape, dtype=dtype, device=device)
    full = [abs(size) for size in shape]  # Bounded broadcasts only single numbers, and takes -1 for 1
    return data.Bounded(
        low.expand(full).clone(), high.expand(full).clone(), shape, dtype=dtype, device=device
    )
