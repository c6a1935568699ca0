"""Gymnasium spaces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import dtypes
from specguard.checking import Leading
from specguard.conversion import common
from specguard.report import SpecError
from specguard.spec import Field


def read(space: Any, inner: Callable[[Any], Field]) -> Field | None:
    kinds = {base.__name__ for base in type(space).__mro__}
    if "Box" in kinds:
        return common.bounded(space.dtype, space.shape, space.low, space.high)
    if kinds & {"Discrete", "MultiDiscrete"}:
        start, count = getattr(space, "start", 0), space.n if "Discrete" in kinds else space.nvec
        return Field(space.dtype, space.shape, min=start, max=start + (count - 1))
    if "MultiBinary" in kinds:
        return Field(space.dtype, space.shape, min=0, max=1)
    if "Text" in kinds:
        return Field("string")
    if "Dict" in kinds:
        return inner(dict(space.spaces))
    if "Tuple" in kinds:
        return inner(tuple(space.spaces))
    if "OneOf" in kinds:
        return Field(one_of={str(index): inner(branch) for index, branch in enumerate(space.spaces)})
    if "Sequence" in kinds and getattr(space, "stack", False) and (item := inner(space.feature_space)).dtype:
        return Field(item.dtype, (None, *item.shape), min=item.min, max=item.max)
    if "Space" in kinds:
        raise SpecError(f"a {type(space).__name__} space has no counterpart in a spec")
    return None


def write(field: Field, leading: Leading, target: str) -> Any:
    from gymnasium import spaces

    if field.optional:
        common.refuse(target, "an optional field")
    if field.kind != "array":
        inside = common.each_child(field, lambda child: write(child, leading, target))
        if field.kind == "group":
            return spaces.Dict(list(inside.items()))  # as a list, it keeps its order
        return (spaces.Tuple if field.kind == "tuple" else spaces.OneOf)(list(inside.values()))
    dtype, shape = common.one_dtype(field, target), (*leading, *field.shape)
    sizes = tuple(dim for dim in shape if isinstance(dim, int))
    if sizes != shape or dtype in ("string", "bfloat16", *dtypes.COMPLEX):
        common.refuse(target, "an axis with no size" if sizes != shape else f"a {dtype} field")
    limits = dtypes.limits(dtype)
    bounds = common.bounds(field, dtype)
    low, high = (np.broadcast_to(np.array(bound, dtype), sizes).copy() for bound in bounds or limits)
    if dtype == "int64" and not sizes and bounds and int(high) - int(low) < 2**62 and int(high) < 2**63 - 1:
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    return spaces.Box(low, high, sizes, dtype)
