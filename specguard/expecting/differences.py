"""How much it matters that a record differs from a learned spec, which is only a guess."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from specguard.arrays import containers, describe, dtypes
from specguard.checking import Form, Layout
from specguard.expecting.learning import UNSEEN
from specguard.report import Path, Report, Violation
from specguard.report.results import INFINITY
from specguard.spec import Field, Spec, roles
from specguard.spec.editing import at, changed
from specguard.spec.field import children, is_blank

Level = Literal["fault", "warning", "note"]
#: The codes that say how a record's form differs.
OF_FORM = ("batch_axis", "shape", "dtype", "structure", "missing_field", "unexpected_field")
_OBSERVATION = re.compile(r"(next_?|new_)?(obs|observation|state)s?(_next)?")
_INFINITE = (
    "That is right for masked logits. Elsewhere, look for a division by zero or an overflow.\n"
    "Fix: stop it at its source, unless it is meant."
)
_FRACTIONS = (
    "The first insert had whole numbers here, and this one has fractions, which integers would lose.\n"
    "Fix: make the field a float from the first insert on, unless the fractions are the mistake."
)
_PRIORITY = re.compile(r"td_error|priority|priorities")
_SUCCESSOR = re.compile(r".*(next|prime|new_|tp1).*|.+[_2]")


def levels_without_faults(report: Report) -> dict[Level, list[Violation]]:
    """The report's warnings and notes, in lists that its faults can be sorted into."""
    return {"fault": [], "warning": [*report.warnings], "note": [*report.notes]}


def relevel(report: Report, level_of: Callable[[Violation], Level]) -> Report:
    """The report with some of its faults as warnings or notes."""
    levels = levels_without_faults(report)
    for fault in report.violations:
        levels[level_of(fault)].append(fault)
    faults, warnings, notes = map(tuple, levels.values())
    return dataclasses.replace(report, violations=faults, warnings=warnings, notes=notes)


def may_need_its_graph(path: Path, layout: Layout) -> bool:
    """Whether gradients may be meant to flow through the field, as through REINFORCE's log-probabilities.

    An actor-critic may keep a list of TD errors for its loss. In a library's storage, they are priorities.
    """
    names = [_OBSERVATION, _PRIORITY] if layout.form is Form.FIXED else [_OBSERVATION]
    return not any(name.fullmatch(str(key)) for name in names for key in path)


def is_log_probability(path: Path) -> bool:
    return any(re.search("log_?p", str(key)) for key in path)


def weigh(report: Report, record: Any, spec: Spec, layout: Layout) -> Report:
    if layout.form is Form.CONVERTED:
        kept = tuple(fault for fault in report.violations if fault.code in ("non_finite", "device"))
        report = dataclasses.replace(report, violations=kept)
    resized = sum(
        fault.code == "shape"
        or _is_resized_list(at(spec.root, fault.path), containers.get(record, fault.path))
        for fault in report.violations
        if not _has_role(fault.path, "next_observation", spec)  # it changes with the observation
    )

    def level_of(fault: Violation) -> Level:
        value, field = containers.get(record, fault.path), at(spec.root, fault.path)
        if fault._is_certain:
            return "fault"
        if fault.code == "non_finite":  # infinity has uses, as in masked logits; NaN has none
            return "warning" if fault._cause == INFINITY else "fault"
        if fault.code == "autograd":
            return "note" if may_need_its_graph(fault.path, layout) else "fault"
        if field == UNSEEN and fault.code in OF_FORM:
            return "note"
        if layout.form is not Form.RAGGED:
            return _of_cast(fault.path, field, value, spec) if fault.code == "dtype" and field else "fault"
        if fault.code in ("missing_field", "unexpected_field"):
            return "note" if _is_one_of_many(fault.path, spec) else "warning"
        if field is None or fault.code not in ("dtype", "shape", "structure"):
            return "fault"
        if fault.code == "dtype":
            return _of_dtype(fault.path, field, value, spec)
        if fault.code == "shape":
            return _of_size(field, value, len(layout.leading), alone=resized <= 1)
        if value is None:
            return "note" if _is_successor(fault.path, spec) else "warning"
        is_episode = resized > 1 and _is_resized_list(field, value)
        return "note" if is_episode or _is_same_data(field, value) else "warning"

    faults = tuple(_explained(fault, record, spec) for fault in report.violations)
    return relevel(dataclasses.replace(report, violations=faults), level_of)


def _explained(fault: Violation, record: Any, spec: Spec) -> Violation:
    """The fault with advice that does not take the first insert for the truth, and that hides nothing."""
    array = None if fault._is_certain else describe(containers.get(record, fault.path))
    if array is not None and fault.code == "non_finite" and not np.isnan(array.numpy()).any():
        return dataclasses.replace(fault, problem="infinity", hint=_INFINITE, _cause=INFINITY)
    field = at(spec.root, fault.path) if fault.code == "dtype" else None
    was_whole = field is not None and set(field.dtype or ("",)) <= {"int32", "int64"}
    if array is not None and was_whole and array.dtype in dtypes.FLOAT_MAX and not array.hidden:
        return (
            dataclasses.replace(fault, hint=_FRACTIONS) if (np.modf(array.numpy())[0] != 0).any() else fault
        )
    return fault


def _of_dtype(path: Path, field: Field, value: Any, spec: Spec) -> Level:
    """In a list, arrays of two dtypes promote the batch."""
    array = describe(value)
    if not field.shape:
        return "note"
    if array is None:
        return "fault"
    if 0 in (*field.shape, *(array.shape or ())):  # np.array([]) is float64, whatever it would have held
        return "note"
    # Random actions are float32, and NumPy's exploration noise makes the later ones float64.
    widths = {array.dtype, *(field.dtype or ())} == {"float32", "float64"}
    if widths and isinstance(value, np.ndarray) and _has_role(path, "action", spec):
        return "warning"
    # Envs give a reward of -100 among their floats, and `torch.tensor([reward])` follows suit.
    one_is_whole = (array.dtype in dtypes.INT_RANGE) != (field.dtype or ("",))[0].startswith("int")
    return "note" if one_is_whole and _has_role(path, "reward", spec) else "fault"


def _of_cast(path: Path, field: Field, value: Any, spec: Spec) -> Level:
    """A library's arrays take the dtype of the first insert, and cast later values to it."""
    array, stored = describe(value), (field.dtype or ("",))[0]
    cast = (array.dtype if array else "", stored)
    if cast in (("float32", "float64"), ("int32", "int64")):
        return "note"
    return "warning" if cast == ("float64", "float32") and _has_role(path, "action", spec) else "fault"


def _has_role(path: Path, role: str, spec: Spec) -> bool:
    return roles.completed(spec.root, spec.roles).get(role) == path


def _is_resized_list(field: Field | None, value: Any) -> bool:
    return isinstance(value, list) and field is not None and len(field.items or value) != len(value)


def _of_size(field: Field, value: Any, leading: int, alone: bool) -> Level:
    """Tokens, sets of entities and whole episodes vary in length. A vector of features or an image does not."""
    array = describe(value)
    shape = (array.shape or ())[leading:] if array is not None else ()
    if array is None or len(shape) != len(field.shape):
        return "fault"
    axes = [axis for axis, size in enumerate(field.shape) if size not in (None, shape[axis])]
    dtype = (field.dtype or ("",))[0] if 0 in shape else array.dtype
    is_tokens = dtype in dtypes.INT_RANGE and dtype != "uint8" and len(shape) <= 2
    is_rows = (
        len(shape) == 2 and len(axes) == 1 and 0 not in shape[1:] and (axes == [0] or field.shape[0] == 1)
    )
    is_frames = len(shape) > 3 and axes == [0]
    return "note" if is_tokens or is_rows or is_frames or not alone else "warning"


def _siblings(path: Path, spec: Spec) -> dict[str, Field]:
    parent = at(spec.root, path[:-1]) if path else None
    fields = children(parent) if parent is not None else {}
    return {str(name): changed(field, optional=False) for name, field in fields.items()}


def _is_successor(path: Path, spec: Spec) -> bool:
    """Whether it is the next state, which is often None at an episode's end: by name, or as the twin of the state."""
    name, fields = str(path[-1]) if path else "", _siblings(path, spec)
    first = next(iter(fields), name)
    return bool(_SUCCESSOR.fullmatch(name)) or (name != first and fields.get(name) == fields[first])


def _is_one_of_many(path: Path, spec: Spec) -> bool:
    """Whether the key is in a group of like members that come and go, such as agents."""
    fields = _siblings(path, spec)
    stems = {re.sub(r"\d+", "", key) for key in (*fields, str(path[-1]))}
    return len(stems) == 1 or (len(path) > 1 and len(fields) > 1 and len(set(fields.values())) == 1)


def _is_same_data(field: Field, value: Any) -> bool:
    """Whether it is the same numbers in another container, or a list whose length is free."""
    if isinstance(value, list) and (field.items is not None or is_blank(field)):
        return not (value and all(isinstance(item, float | np.floating) for item in value) and field.items)
    array = describe(value)
    try:
        shape = np.shape(value) if isinstance(value, list | tuple) else array and array.shape
    except (ValueError, TypeError, RuntimeError):  # rows that differ in length, or tensors
        return False
    return shape == _shape_of(field)


def _shape_of(field: Field) -> tuple[Any, ...]:
    return (len(field.items), *_shape_of(field.items[0])) if field.items else field.shape
