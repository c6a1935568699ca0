"""The forms in which a user's sample method may return its data."""

from __future__ import annotations

import types
from typing import Any

from specguard.arrays import containers, describe
from specguard.guarding import Guard, Port
from specguard.integrations.custom.arguments import as_record, by_position
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import changed

_STEP = Port(converts=True)


def _with_extras(root: Field) -> Field:
    """A sample may bring indices or weights along."""
    return changed(root, extra="allow") if root.kind == "group" else root


def checked(guard: Guard, result: Any, leading: Any) -> Any:
    """`result`, or what the adapters made of it, in the same form."""
    root = None if guard.spec is None else guard.spec._sized
    if result is None or root is None:
        return result if result is None else guard.sample(result, _STEP)
    if isinstance(result, types.GeneratorType):
        return (checked(guard, batch, leading) for batch in result)
    if isinstance(result, zip | map):
        return iter(checked(guard, tuple(result), leading))
    if leading and is_step_list(result, root):
        return _steps(guard, result, root, leading[1:])
    if type(result) is tuple and result and _leads_with_batch(result[0], root):
        return (checked(guard, result[0], leading), *result[1:])
    record, back = as_record(result, root)
    columns = _columns(record, root) if leading else None
    if columns is not None:
        rows = [by_position(row, list(columns)) for row in zip(*columns.values(), strict=True)]
        new = guard.sample_steps(rows, Port(leading[1:], converts=True))
        if all(after is before for after, before in zip(new, rows, strict=True)):
            return result
        changes: dict[Path, Any] = {
            (name,): type(column)(row[name] for row in new) for name, column in columns.items()
        }
        return back(containers.replace(record, changes))
    return back(guard.sample(record, Port(leading, _with_extras, converts=True)))


def is_step_list(value: Any, root: Field | None) -> bool:
    """Whether `value` is a list of steps, as opposed to one of batches."""
    if type(value) not in (list, tuple):
        return False
    if root is not None and root.kind == "array":
        return True
    if all(containers.kind(item) is not None for item in value):
        groups = root is not None and all(field.kind != "array" for field in (root.fields or {}).values())
        return type(value) is list or not groups
    count = (
        len(value[0])
        if root is None and type(value[0]) is tuple
        else len((root and (root.fields or root.items)) or ())
    )
    return type(value) is list and all(type(item) in (tuple, list) and len(item) == count for item in value)


def _steps(guard: Guard, steps: Any, root: Field, leading: Any) -> Any:
    pairs = [as_record(step, root) for step in steps]
    new = guard.sample_steps([record for record, _ in pairs], Port(leading, converts=True))
    if all(after is record for after, (record, _) in zip(new, pairs, strict=True)):
        return steps
    return type(steps)(back(after) for after, (_, back) in zip(new, pairs, strict=True))


def _leads_with_batch(first: Any, root: Field) -> bool:
    """As in `return batch, indices, weights`."""
    fields = root.fields or {}
    named = containers.keyed(first)
    if named is not None:
        return bool(fields) and fields.keys() <= named.keys()
    if type(first) is list and first:
        return is_step_list(first, root) and (
            containers.kind(first[0]) is None or _leads_with_batch(first[0], root)
        )
    arrays = type(first) is tuple and len(first) == len(fields) > 1 and all(is_batch(item) for item in first)
    return arrays and len({describe(item).shape[1:] for item in first}) > 1  # type: ignore[union-attr, index]


def is_batch(value: Any) -> bool:
    array = describe(value)
    return array is not None and bool(array.shape)


def _columns(record: Any, root: Field) -> dict[str, Any] | None:
    """The fields as tuples of single values, as `zip(*steps)` gives them."""
    named, fields = containers.keyed(record), root.fields or {}
    columns = {name: value for name, value in (named or {}).items() if name in fields}
    listed = columns and all(type(column) in (tuple, list) for column in columns.values())
    if not listed or len(set(map(len, columns.values()))) != 1 or all(fields[name].items for name in columns):
        return None
    return columns
