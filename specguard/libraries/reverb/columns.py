"""Lining data up with a table's columns as Reverb does: by flattened position."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from specguard.arrays import containers, sketch
from specguard.checking import Layout
from specguard.checking.structure import missing
from specguard.conversion.array_specs import TRAJECTORY
from specguard.guarding import Guard
from specguard.report import OK, Path, Report, Violation
from specguard.report.text import dotted
from specguard.spec import Field
from specguard.spec.editing import at, changed, is_empty, map_fields
from specguard.spec.field import children

#: What Reverb makes of plain Python numbers.
SCALARS = ((bool, "bool"), (int, "int64"), (float, "float64"))
_ORDER = (
    "Reverb matches columns by position, with a dict's keys sorted, so these values would be stored under "
    "another field's name.\nFix: write the same container type that the signature has."
)


def columns(nest: Any) -> list[Path]:
    """The paths of a nest's leaves, in Reverb's order. There are none if Reverb could not flatten it."""
    import tree

    try:
        leaves = tree.flatten_with_path(nest)
    except (TypeError, RecursionError):  # keys that cannot be sorted, or a nest that holds itself
        return []
    return [tuple(key if isinstance(key, int) else str(key) for key in path) for path, _ in leaves]


def spec_columns(field: Field, ordered: bool = False, path: Path = ()) -> list[Path]:
    """The order in which Reverb would store the spec's arrays: as from dicts or, if `ordered`, namedtuples."""
    if field.kind == "array":
        return [path]
    inside = children(field)
    keys = TRAJECTORY if inside.keys() == set(TRAJECTORY) else inside if ordered else sorted(inside)
    return [leaf for key in keys for leaf in spec_columns(inside[key], ordered, (*path, key))]


def without_empties(root: Field) -> Field:
    """An empty group makes no column, so it may be left out."""
    return map_fields(
        root, lambda path, field: changed(field, optional=True) if path and is_empty(field) else field
    )


def is_named(paths: Sequence[Path]) -> bool:
    return any(isinstance(key, str) for path in paths for key in path)


def lined_up(data: Any, paths: list[Path], root: Field) -> tuple[Any, Callable[[Any], Any], Report]:
    """`data` as a record with the columns `paths` of `root`; the way back; and any fault in lining it up.

    Data with names keeps them, so that a renamed key shows. Data without takes the columns' names in order.
    """
    import tree

    own = columns(data)
    if not own or own == paths or (is_named(own) and is_named(paths)):
        return data, _same, misordered(own, paths)
    flat = tree.flatten(data)
    if len(flat) != len(paths):
        hint = "Fix: write as many arrays as the table has columns, or change its signature."
        extra = [
            Violation("unexpected_field", path, "nothing", sketch(leaf), hint, None, "no column in the table")
            for path, leaf in list(zip(own, flat, strict=True))[len(paths) :]
        ]
        return (
            data,
            _same,
            Report((*extra, *(missing(at(root, path) or root, path) for path in paths[len(flat) :]))),
        )
    record = _nested(dict(zip(paths, flat, strict=True)), root, ())
    return (
        record,
        lambda new: (
            data if new is record else tree.unflatten_as(data, [containers.get(new, p) for p in paths])
        ),
        OK,
    )


def likeliest_order(data: Any, guard: Guard, layout: Layout) -> list[Path]:
    """The spec's columns as `data` has them, where no signature says: sorted, unless only the spec's own order fits."""
    assert guard.spec is not None
    own, root = columns(data), guard.spec._sized
    if is_named(own):
        return own
    orders = [spec_columns(root, ordered) for ordered in (False, True)]
    return next(
        (order for order in orders if guard.accepts(lined_up(data, order, root)[0], layout)), orders[0]
    )


def misordered(own: list[Path], paths: list[Path]) -> Report:
    """The faults of a record that has the signature's names in another order."""
    if own == paths or set(own) != set(paths):
        return OK
    fault = functools.partial(Violation, hint=_ORDER, problem="another position than in the signature")
    moved = ((path, f"the column of {dotted(at)}") for path, at in zip(own, paths, strict=True) if path != at)
    return Report(tuple(fault("structure", path, f"column {paths.index(path)}", got) for path, got in moved))


def _nested(values: dict[Path, Any], field: Field, path: Path) -> Any:
    if field.kind == "array":
        return values.get(path)
    inside = {key: _nested(values, child, (*path, key)) for key, child in children(field).items()}
    return tuple(inside.values()) if field.kind == "tuple" else inside


def _same(record: Any) -> Any:
    return record
