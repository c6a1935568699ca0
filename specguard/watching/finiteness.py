"""Which of NaN, inf and -inf a tensor holds, and whether a layer makes -inf on purpose, as a mask."""

from __future__ import annotations

import math
import re
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import PYTHON, Array, containers, describe, devices, dtypes
from specguard.report import Path

NAN, HIGH, LOW = "NaN", "inf", "-inf"
#: The attributes to check in a torch distribution, as a policy's head returns. Its bounds may rightly be infinite.
_PARAMETERS = ("loc", "scale", "logits", "probs", "rate", "concentration", "base_dist", "_dirichlet")
_MASKING = re.compile(r"mask|(^|_|-|neg)inf(inity)?($|_)", re.IGNORECASE)


def arrays(value: Any) -> Iterator[tuple[Path, Array]]:
    """The tensors anywhere in `value`."""
    for path, leaf in containers.leaves(value):
        array = describe(leaf)
        if array is not None and array.backend is not PYTHON:
            yield path, array
        elif any(base.__module__ == "torch.distributions.distribution" for base in type(leaf).__mro__):
            parameters = {name: inner for name, inner in vars(leaf).items() if name in _PARAMETERS}
            yield from (((*path, *below), inner) for below, inner in arrays(parameters))


def non_finite_in(array: Array) -> list[str]:
    """Those of NaN, inf and -inf that it holds. Empty for a tensor that cannot be read."""
    if array.dtype not in dtypes.FLOAT_MAX and array.dtype not in dtypes.COMPLEX:
        return []
    if array.hidden or array.shape is None or 0 in array.shape:
        return []
    try:
        on = devices.reductions(array)
        if (
            on.fetch([on.xp.isfinite(on.plain(array.value)).all()])[0]
            if on
            else np.isfinite(array.numpy()).all()
        ):
            return []
        values = array.numpy()
    except Exception:  # such as a lazy layer's weight, which has no values yet
        return []
    found = {NAN: np.isnan(values), HIGH: np.isinf(values) & (values != -np.inf), LOW: values == -np.inf}
    return [sort for sort, where in found.items() if where.any()]


def code_names_a_mask(layer: Any, packages: tuple[str, ...]) -> bool:
    """Whether the layer's own code names a mask or infinity.

    Values alone cannot tell the -inf of a masked logit from that of log(0).
    """
    classes = [cls for cls in type(layer).__mro__ if cls.__module__.partition(".")[0] not in packages]
    members = [member for holder in (layer, *classes) for member in vars(holder).values()]
    functions = (getattr(member, "__func__", member) for member in members)
    return any(_names_mask(f.__code__) for f in functions if isinstance(f, types.FunctionType))


def _names_mask(code: types.CodeType) -> bool:
    for word in (*code.co_names, *code.co_varnames, *code.co_consts):
        if isinstance(word, types.CodeType) and _names_mask(word):
            return True
        if isinstance(word, float) and math.isinf(word):
            return True
        if isinstance(word, str) and " " not in word and _MASKING.search(word):
            return True
    return False
