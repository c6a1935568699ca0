"""The `cast` adapter: another dtype, where every value survives."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.adapting.names import Refusal
from specguard.arrays import NUMPY, PYTHON, Array, containers, describe, dtypes
from specguard.arrays.tracing import CHECKED_LATER
from specguard.checking.hints import looks_scaled
from specguard.spec import Field
from specguard.spec.widening import is_float


def cast(array: Array, field: Field, stored: bool = False) -> Any:
    """The array in the first of the field's dtypes that holds it. `stored` says that it comes from a buffer."""
    if stored and is_float(field) and array.dtype in ("bool", *dtypes.INT_RANGE):
        raise Refusal(f"the buffer keeps it as {array.dtype}, so any fractions are lost already")
    refusals = []
    for target in dtypes.members(field.dtype or ()):
        try:
            _check_survives(array, target, field)
            return array.backend.cast(array.value, target)
        except Refusal as refusal:
            refusals.append(str(refusal))
        except (ValueError, TypeError, OverflowError, ImportError) as error:
            refusals.append(f"{array.backend.name} cannot make {target} of it: {error}")
    raise Refusal(refusals[0])


def from_list(value: Any, field: Field) -> Any:
    """A nested list or tuple of Python or NumPy numbers as a NumPy array in the field's dtype."""
    parts = [describe(leaf) for _, leaf in containers.leaves(value)]
    if not all(part is not None and part.backend in (NUMPY, PYTHON) for part in parts):
        raise Refusal("it holds other things than Python and NumPy numbers")
    try:
        cells = np.array(value, object)
    except ValueError:
        raise Refusal("its rows differ in length") from None
    for at, cell in enumerate(cells.flat):
        if isinstance(cell, np.generic):
            cells.flat[at] = cell.item()
    if not all(type(cell) in (bool, int, float) for cell in cells.flat):
        raise Refusal("it is not a list of plain numbers with rows of one length")
    numbers = np.array(value)
    if numbers.dtype == object or ((numbers.astype(object) != cells) & (numbers == numbers)).any():
        raise Refusal("no one dtype holds all of its numbers")
    return cast(NUMPY.describe(numbers), field)


def _check_survives(array: Array, target: str, field: Field) -> None:
    if array.backend is PYTHON:
        if dtypes.fitting(array.value, [target]):
            return
        array = describe(np.asarray(array.value)) or array
    source = array.dtype.rpartition(" ")[2]  # byte order changes no value
    numeric = ("bool", *dtypes.INT_RANGE, *dtypes.FLOAT_MAX, *dtypes.COMPLEX)
    if (
        source not in numeric
        or target not in numeric
        or (source in dtypes.COMPLEX and target not in dtypes.COMPLEX)
    ):
        raise Refusal(f"{source} does not convert to {target}")
    if _always_survives(source, target) or array.hidden in CHECKED_LATER:  # judged each time that it runs
        return
    if array.hidden:
        raise Refusal(f"{target} may not hold the values, and {array.hidden} cannot be read")
    values = array.numpy()
    gone = lost(values, dtypes.COMPLEX.get(target, target))
    binary = field.values is not None or (field.max is not None and np.max(field.max) <= 1)
    if (
        target == "uint8"
        and source in dtypes.FLOAT_MAX
        and len(field.shape) > 1
        and not binary
        and looks_scaled(array)
    ):
        raise Refusal("it looks like an image scaled to 0..1, which uint8 would turn black")
    if gone.any():
        raise Refusal(f"{target} cannot hold {values[gone].flat[0]}")


def _always_survives(source: str, target: str) -> bool:
    if source in (target, "bool"):
        return True
    if source in dtypes.INT_RANGE and target in dtypes.INT_RANGE:
        return bool(np.can_cast(source, target))
    if source in dtypes.INT_RANGE:
        return dtypes.fitting(dtypes.INT_RANGE[source][1], [target]) is not None
    return source in dtypes.FLOAT_MAX and dtypes.FLOAT_MAX[source] <= dtypes.FLOAT_MAX.get(target, 0)


def lost(values: NDArray[Any], target: str) -> NDArray[np.bool_]:
    """Which values would not survive."""
    if values.dtype.kind == "b":
        return np.zeros(values.shape, bool)
    if values.dtype.kind == "c":
        return lost(values.real, target) | lost(values.imag, target)
    if target in dtypes.FLOAT_MAX:
        converted = dtypes.rounded(values, target)
        if values.dtype.kind == "f":
            return np.asarray(np.isfinite(values) & ~np.isfinite(converted))
        unfit = lost(converted, values.dtype.name)
        return np.asarray(unfit | (np.where(unfit, 0, converted).astype(values.dtype) != values))
    low, high = dtypes.INT_RANGE.get(target, (0, 1))
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)
        # high + 1 is a power of two, so exact as a float, which high itself may not be.
        return np.asarray(~((wide >= float(low)) & (wide < float(high + 1)) & (wide == np.floor(wide))))
    least, most = dtypes.INT_RANGE[values.dtype.name]
    kind = values.dtype.type
    return np.asarray((values < kind(max(low, least))) | (values > kind(min(high, most))))
