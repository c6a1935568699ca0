"""A spec learned from the first insert, which is only a guess."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from specguard.arrays import containers, describe
from specguard.checking import Form, Layout
from specguard.inference import Inference
from specguard.report import Path, Report, Violation
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields

_INFO = Field(fields={}, extra="allow", optional=True)


def learn(record: Any, layout: Layout) -> tuple[Spec, frozenset[Path]]:
    """The spec of `record`, and the paths of what no field can describe. Raises `ValueError` if there is none."""
    inference = Inference(values=False)
    inference.add(record, layout.leading, layout.ignore)
    root, scalars = inference.spec().root, dict(layout.scalars)

    def loosen(path: Path, field: Field) -> Field | None:
        is_info = path[-1:] in (("info",), ("infos",))
        if field.kind == "group":
            return _INFO if is_info else changed(field, extra="forbid")
        if is_info and field.kind == "tuple":  # a dict for each env
            inference.opaque.append(path)
            return None
        if field.dtype in (("int",), ("float",)):  # a Python number: a first reward of 0 promises no integers
            return changed(field, dtype=scalars.get(type(containers.get(record, path)), ("float", "int")))
        return field

    spec = Spec(map_fields(root, loosen))
    return spec, frozenset(inference.opaque)


def soften(report: Report, record: Any, spec: Spec, layout: Layout) -> Report:
    """The report with warnings in place of the faults that a wrong guess would explain."""
    if layout.form is Form.CONVERTED:
        kept = tuple(fault for fault in report.violations if fault.code in ("non_finite", "device"))
        report = dataclasses.replace(report, violations=kept)
    return demote(report, lambda fault: _is_soft(fault, record, spec, layout))


def demote(report: Report, is_soft: Callable[[Violation], bool]) -> Report:
    """The report with some of its faults as warnings."""
    soft = tuple(filter(is_soft, report.violations))
    hard = tuple(fault for fault in report.violations if fault not in soft)
    return dataclasses.replace(report, violations=hard, warnings=(*report.warnings, *soft))


def _is_soft(fault: Violation, record: Any, spec: Spec, layout: Layout) -> bool:
    value, field = containers.get(record, fault.path), at(spec.root, fault.path)
    array = describe(value)
    if fault.code == "non_finite":  # infinity has uses, as in masked logits; NaN has none
        return array is not None and not (array.numpy() != array.numpy()).any()
    if layout.form is not Form.RAGGED:
        return False
    if fault.code == "shape" and array is not None and field is not None:
        return len(array.shape or ()) == len(layout.leading) + len(field.shape)
    if fault.code == "dtype":
        return field is not None and not field.shape
    return fault.code in ("structure", "missing_field", "unexpected_field")
