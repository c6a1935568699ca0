"""A file may store numbers in either byte order. With no spec to say otherwise, that is no fault."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from specguard.arrays import containers, dtypes
from specguard.report import Path, Violation
from specguard.sources import Chunk

_HINT = "torch and JAX refuse such arrays.\nFix: x.astype(x.dtype.newbyteorder('='))"


def made_native(chunk: Chunk) -> tuple[Chunk, list[Violation]]:
    """The chunk in this machine's byte order, and a note for each array that was not."""
    foreign = {
        path: x
        for path, x in containers.leaves(chunk.record)
        if isinstance(x, np.ndarray | np.generic) and not x.dtype.isnative
    }
    if not foreign:
        return chunk, []
    record = containers.replace(chunk.record, {path: _native(x) for path, x in foreign.items()})
    return dataclasses.replace(chunk, record=record), [_note(path, x) for path, x in foreign.items()]


def _native(x: Any) -> Any:
    dtype = x.dtype.newbyteorder("=")
    if x.size and not any(x.strides):  # an outline, which must go on taking no memory
        return np.broadcast_to(np.asarray(x.flat[0], dtype), x.shape)
    return x.astype(dtype)


def _note(path: Path, x: Any) -> Violation:
    actual = dtypes.of_numpy(x.dtype)
    return Violation("dtype", path, "this machine's byte order", actual, _HINT, problem="foreign byte order")
