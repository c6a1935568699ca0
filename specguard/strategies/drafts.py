"""A record in the making: plain containers around host arrays, which become a framework's at the end."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis.errors import InvalidArgument
from numpy.typing import NDArray

from specguard.report import Path
from specguard.report.text import unknown
from specguard.spec import Field
from specguard.strategies.domains import Domain

FRAMEWORKS = ("numpy", "torch", "tensorflow")


@dataclass
class Column:
    """One array of a draft."""

    field: Field
    domain: Domain
    dtype: str
    values: NDArray[Any]
    #: What the field, or the nearest group above it, asks for.
    device: str | None
    with_graph: bool = False


def framework_named(name: str) -> str:
    """It also imports the framework, which inside a draw would fail Hypothesis's check on slow draws."""
    name = {"tf": "tensorflow"}.get(name, name)
    if name not in FRAMEWORKS:
        raise InvalidArgument(unknown("framework", name, FRAMEWORKS))
    importlib.import_module(name)
    return name


@functools.cache
def can_make(dtype: str, framework: str) -> bool:
    """NumPy has a bfloat16 only through ml_dtypes."""
    if dtype == "bfloat16" and framework == "numpy":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            return False
    return True


def columns(draft: Any, path: Path = ()) -> Iterator[tuple[Path, Column]]:
    if isinstance(draft, Column):
        yield path, draft
    elif isinstance(draft, dict | tuple):
        for key, child in draft.items() if isinstance(draft, dict) else enumerate(draft):
            yield from columns(child, (*path, key))


def finished(draft: Any, framework: str) -> Any:
    """The record that a draft stands for. It shares no memory with the draft."""
    if isinstance(draft, dict):
        return {key: finished(child, framework) for key, child in draft.items()}
    if isinstance(draft, tuple):
        return tuple(finished(child, framework) for child in draft)
    if not isinstance(draft, Column):
        return draft
    if framework == "tensorflow":
        return _as_tensorflow(draft)
    # torch has no strings.
    return _as_torch(draft) if framework == "torch" and draft.dtype != "string" else _as_numpy(draft)


def _as_numpy(column: Column) -> Any:
    if column.device not in (None, "any", "cpu"):
        raise InvalidArgument(f"NumPy data cannot live on {column.device}; pass framework='torch'")
    if column.dtype == "bfloat16":
        import ml_dtypes

        return column.values.astype(ml_dtypes.bfloat16)[()]
    return column.values.astype(str if column.dtype == "string" else column.dtype, order="C")[()]


def _as_torch(column: Column) -> Any:
    import torch

    tensor = torch.from_numpy(np.array(column.values, order="C")).to(getattr(torch, column.dtype))
    device = "cpu" if column.device in (None, "any") else column.device
    return tensor.to(device).requires_grad_(column.with_graph)


def _as_tensorflow(column: Column) -> Any:
    import tensorflow as tf

    device = "cpu" if column.device in (None, "any") else str(column.device)
    with tf.device(device.upper().replace("CUDA", "GPU")):
        dtype = tf.as_dtype(column.dtype)
        return tf.identity(tf.constant(column.values.astype(dtype.as_numpy_dtype), dtype))
