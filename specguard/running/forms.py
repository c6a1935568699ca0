"""The dtypes and shapes of a record: quickly, to notice a change, and in words."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from specguard.arrays import containers, sketch
from specguard.report.text import dotted

_MOST_FIELDS = 40
_DEEPEST = 6
_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})


def form_of(x: Any, depth: int = 0) -> Any:
    """Equal for two records that `describe` would show alike."""
    cls = type(x)
    if cls in _PLAIN:
        return cls
    if cls is np.ndarray or (cls is not dict and containers.kind(x) is None and hasattr(x, "shape")):
        return cls, x.shape, x.dtype
    inside = x if cls is dict else containers.children(x)
    if inside is None or depth == _DEEPEST:
        return cls
    items = inside.items() if len(inside) <= _MOST_FIELDS else itertools.islice(inside.items(), _MOST_FIELDS)
    return [(key, form_of(value, depth + 1)) for key, value in items]


def describe(record: Any) -> list[str]:
    """A line for each field: its path, a tab, and its dtype and shape."""
    leaves = list(itertools.islice(containers.leaves(record), _MOST_FIELDS + 1))
    shown = [f"{dotted(path)}\t{sketch(leaf)}" for path, leaf in leaves[:_MOST_FIELDS]]
    return shown + ["..."] * (len(leaves) > _MOST_FIELDS)
