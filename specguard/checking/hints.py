"""The likely cause of each fault, and its fix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from specguard.arrays import NUMPY, PYTHON, Array, Shape, containers, describe, dtypes
from specguard.checking.layout import Leading
from specguard.report.text import brackets
from specguard.spec import Field

MISSING = "Fix: add it to the record, or mark it `optional: true` in the spec."
UNEXPECTED = "Fix: leave it out, declare it in the spec, or set `extra: allow` on its group."
NON_FINITE = (
    "Look upstream for a division by zero, the log of zero or a network that diverged.\n"
    "Fix: stop it at its source, or set `finite: false` if the field may hold it."
)
NAN = (
    "This field may be infinite, and inf - inf, 0 * inf and the softmax of a fully masked row are NaN.\n"
    "Fix: stop it at its source, or set `finite: false` if the field may hold it."
)
INFINITY = (
    "Look upstream for a division by zero, the log of zero or a network that diverged.\n"
    "Fix: stop it at its source, or set `finite: allow_inf` if the field may hold it, as masked logits do."
)
BOUNDS = "Fix: scale or clip the value where it is made, or widen the spec if the value is right."
AUTOGRAD = (
    "A stored tensor keeps its whole graph alive, and later gradients would flow into it.\n"
    "Fix: call .detach(), or compute it under torch.no_grad(). If gradients are meant to flow through it, as\n"
    "through REINFORCE's log-probabilities, ignore this code for the field instead."
)
NAMED_AXIS = (
    "An axis name stands for one size throughout a record.\nFix: make the sizes agree, or use two names."
)
NAMED_AXIS_IN_ROWS = (
    "An axis name stands for one size throughout a row.\nFix: make the sizes agree, or use two names."
)
UNEVEN = "Fix: pad the rows to one size, or give the axis a name or null in the spec."
DISAGREE = "Every field must hold the same number of steps.\nFix: slice or stack all fields alike."


def non_finite(field: Field, has_nan: bool) -> tuple[str, str, str]:
    """What was expected, the hint, and the name of the problem."""
    if field.finite is not True:
        return "no NaN", NAN, "NaN"
    return "finite values", NON_FINITE if has_nan else INFINITY, "NaN or infinity"


def structure(field: Field, value: Any) -> str:
    if value is None:
        return "Fix: pass a value, or mark the field `optional: true` in the spec."
    pair = isinstance(value, tuple) and len(value) == 2 and containers.kind(value) is None
    if pair and isinstance(value[1], Mapping) and field.kind != "union":
        return (
            "This looks like the (obs, info) tuple that Gymnasium's reset() returns.\n"
            "Fix: unpack it: obs, info = env.reset()"
        )
    if field.kind == "union":
        return "Fix: pass a mapping with exactly one of the union's keys."
    if field.kind == "array" and isinstance(value, list | tuple):
        parts = [describe(item) for item in value[:100]]
        sizes = {len(item) for item in value[:100] if isinstance(item, list | tuple)}
        if len(sizes) > 1 or len({part.shape if part else None for part in parts}) > 1:
            return "Its rows differ in length, so it is no array.\nFix: pad them to one length."
        tensors = parts and parts[0] and parts[0].backend not in (NUMPY, PYTHON)
        fix = "stack its tensors into one" if tensors else "convert it with np.asarray"
        return f"A list or tuple has no dtype, and some buffers store it item by item.\nFix: {fix}."
    if field.each is not None:
        return "Fix: pass a mapping with a key for each member, such as {agent: value}."
    if field.kind == "group" and isinstance(value, list | tuple):
        if value and not (containers.keyed(value[0]) or {}).keys().isdisjoint(field.fields or ()):
            return "This looks like a list of steps.\nFix: pass them one by one, or stack each field into a batch."
        return "Fix: name the parts with a dict or namedtuple, or declare them with `items:` in the spec."
    return "Fix: pass the structure that the spec declares, or change the spec."


def batch_axis(leading: Leading, got: Shape) -> str:
    wanted = brackets(leading)
    if not leading:
        fix = "use an unbatched environment" if got == (1,) else "pass the steps one by one"
        return f"The step looks batched, and one step at a time is expected here.\nFix: {fix}."
    if len(got) > len(leading):
        return (
            f"Only {wanted} may come before a field's own shape. A batched environment adds such an axis.\n"
            "Fix: remove the axis where the steps are made."
        )
    if not got:
        return (
            f"This looks like one step, and a batch of steps with leading axes {wanted} is expected here.\n"
            "Fix: add the axis, as with x[None], or use the method that takes one step."
        )
    if len(got) < len(leading):
        return f"Leading axes {wanted} are expected here.\nFix: add the axis that is missing."
    return (
        f"Leading axes {wanted} are expected here.\n"
        "Fix: pass that many rows, one for each environment or step."
    )


def shape(wanted: Sequence[Any], got: Shape, batched: bool) -> str:
    """`wanted` and `got` are a step's own axes."""
    wanted = tuple(wanted)
    ours, theirs = ([size for size in sizes if size != 1] for sizes in (wanted, got))
    if len(ours) == len(theirs) and all(
        a == b or not isinstance(a, int) for a, b in zip(ours, theirs, strict=True)
    ):
        fix = "squeeze the axis" if len(got) > len(wanted) else "add the axis of size 1"
        if len(got) == len(wanted):
            fix = "move the axis of size 1"
        hazard = "[N, 1] and [N] together broadcast to [N, N] with no error." if batched else ""
        return (
            f"The shapes differ only in axes of size 1. {hazard}".strip()
            + f"\nFix: {fix} where the value is made."
        )
    if len(got) == len(wanted) >= 3:
        if (*got[:-3], *got[-2:], got[-3]) == wanted:
            return "This looks channel-first, and the spec is channel-last.\nFix: np.moveaxis(x, -3, -1)"
        if (*got[:-3], got[-1], *got[-3:-1]) == wanted:
            return "This looks channel-last, and the spec is channel-first.\nFix: np.moveaxis(x, -1, -3)"
    if 0 in got:
        return "The array is empty.\nFix: look for a state that was never filled in, or a slice past the end."
    if all(isinstance(size, int) for size in (*wanted, *got)) and math.prod(wanted) == math.prod(got):  # type: ignore[arg-type]
        if 1 in (len(wanted), len(got)):
            return "One is the other flattened.\nFix: reshape it where the value is made."
        return (
            "The element count is right, but a reshape would scramble the values.\nFix: check the axis order."
        )
    if all(size == 1 for size in got):
        return "Many buffers would broadcast this one value over the whole field.\nFix: pass the full array."
    return "Fix: correct the shape where the value is made, or in the spec."


def flattened_batch(leading: Leading, own: Sequence[Any], got: Shape) -> str | None:
    """For an array with too few axes, whose elements would fill whole rows of the field's `own` shape."""
    if len(got) != 1 or not all(isinstance(size, int) for size in (*own, *got)) or len(leading) != 1:
        return None
    rows, left = divmod(got[0] or 0, math.prod(own) or 1)
    if left or rows < 2 or math.prod(own) < 2:
        return None
    return (
        f"This looks like {rows} rows of {brackets(own)}, flattened into one axis.\n"
        f"Fix: reshape it where the value is made: x.reshape(-1, {', '.join(map(str, own))})"
    )


def dtype(field: Field, array: Array, stored_as: str | None) -> str:
    allowed = dtypes.members(field.dtype or ())
    wanted, got = allowed[0], array.dtype
    convert = f"Fix: convert it to {wanted} where the value is made, or change the spec."
    if stored_as is not None:
        return (
            f"This buffer stores a {got} as {stored_as}.\n"
            f"Fix: pass a {wanted} scalar, such as np.{wanted}(x)."
        )
    if "endian" in got:
        return "Some buffers misread foreign byte order.\nFix: x.astype(x.dtype.newbyteorder('='))"
    if got == "object":
        return (
            "An object array usually comes from rows of unequal length, or a None.\n"
            "Fix: build it from numbers."
        )
    floats = got in dtypes.FLOAT_MAX or got == "Python float"
    if floats and wanted == "uint8" and looks_scaled(array):
        return (
            "This looks like an image scaled to 0..1. Stored as uint8, it would turn to zeros.\n"
            "Fix: store the raw 0..255 frame, and scale it after sampling."
        )
    if floats and wanted in dtypes.INT_RANGE:
        return f"Storing it as {wanted} would cut off any fraction.\n{convert}"
    if array.backend is PYTHON and wanted == "bool" and array.value in (0, 1):
        return "Only True and False fit a bool field.\nFix: pass bool(x), or change the dtype in the spec."
    if array.backend is PYTHON:
        return f"{wanted} cannot hold this value.\nFix: correct the value, or change the dtype in the spec."
    if got == "float64" and wanted in dtypes.FLOAT_MAX:
        return f"float64 is NumPy's default, and one float64 operand promotes a whole result.\n{convert}"
    return convert


def looks_scaled(array: Array) -> bool:
    """Whether a float array looks like an image whose pixels were divided by 255."""
    if array.hidden or array.shape is None or len(array.shape) < 2 or 0 in array.shape:
        return False
    values = array.numpy()
    return bool(values.min() >= 0 and 0 < values.max() <= 1)


def device(wanted: str, mixed: bool) -> str:
    cause = f"The record's other tensors are on {wanted}.\n" if mixed else ""
    return f"{cause}Fix: move it with .to({wanted!r}) where it is made, or set `device: any` in the spec."
