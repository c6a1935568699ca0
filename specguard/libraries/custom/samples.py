"""The forms in which a user's sample method may return its data."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.checking import Form, Layout, Leading
from specguard.checking.layout import View
from specguard.guarding import Guard
from specguard.libraries.custom import steps
from specguard.libraries.custom.steps import are_same, by_position, holds_steps, is_batch, is_plain
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import changed, map_fields


@functools.lru_cache(maxsize=64)
def _layout(leading: Leading, view: View | None = None) -> Layout:
    return Layout(leading, view, form=Form.CONVERTED, lists=True)


def _with_extras(root: Field) -> Field:
    """A sample may bring indices or weights along."""
    return map_fields(
        root, lambda _, field: changed(field, extra="allow") if field.kind == "group" else field
    )


@functools.lru_cache(maxsize=64)
def _without(names: frozenset[str]) -> Callable[[Field], Field]:
    def view(root: Field) -> Field:
        fields = {name: field for name, field in (root.fields or {}).items() if name not in names}
        return _with_extras(changed(root, fields=fields))

    return view


def checked(guard: Guard, result: Any, leading: Leading) -> Any:
    """`result`, or what the adapters made of it, in the same form."""
    root = None if guard.spec is None else guard.spec._sized
    if result is None or root is None:
        return result if result is None else guard.sample(result, _layout(()))
    # The commonest form comes first: an array for each field.
    if type(result) is tuple and root.fields and _are_all_numbers(result):
        record, back = steps.as_record(result, root)
        return back(guard.sample(record, _layout(leading, _with_extras)))
    if isinstance(result, types.GeneratorType):
        return _generated(guard, result, root, leading)
    if isinstance(result, zip | map):
        return iter(checked(guard, tuple(result), leading))
    if leading and holds_steps(result, root):
        records, back = steps.as_records(result, lambda step: steps.unpacked(step, root))
        new = guard.sample_steps(records, _layout(leading[1:]))
        return result if are_same(new, records) else back(new)
    if type(result) is tuple and (at := _batch_among(result, root)) is not None:
        new = checked(guard, result[at], leading)
        return result if new is result[at] else steps.replaced(result, at, new)
    record, back = steps.as_record(result, root) if is_plain(result) else steps.unpacked(result, root)
    columns = _columns(record, root) if leading else None
    if columns is not None:
        return back(_by_columns(guard, record, columns, root, leading))
    return back(guard.sample(record, _layout(leading, _with_extras)))


def _are_all_numbers(items: tuple[Any, ...]) -> bool:
    """Whether each item is a tensor or an array of numbers, and so cannot hold steps."""
    for item in items:
        if not (item.dtype.kind in "fiub" if type(item) is np.ndarray else type(item).__name__ == "Tensor"):
            return False
    return bool(items)


def _generated(guard: Guard, items: Any, root: Field, leading: Leading) -> Iterator[Any]:
    """Batch by batch, as they are asked for. `(np.array(x) for x in zip(*steps))` is the fields of one batch."""
    is_expression = items.gi_code.co_name == "<genexpr>"
    for item in items:
        if is_expression and root.fields and is_batch(item):
            rest = [column for _, column in zip(list(root.fields)[1:], items, strict=False)]
            yield from checked(guard, (item, *rest), leading)
            yield from items
        else:
            yield checked(guard, item, leading)


def _batch_among(result: tuple[Any, ...], root: Field) -> int | None:
    """Where the batch is, in `return batch, indices, weights` or `return indices, batch`."""
    fields = root.fields or {}
    too_few = len(result) < len(fields)  # to be a batch of each field
    for at, item in enumerate(result if fields else result[:1]):
        named = containers.keyed(item)
        if named is not None:
            found = bool(fields) and fields.keys() <= named.keys()
        elif (type(item) is list and item) or (too_few and not is_plain(item)):
            found = holds_steps(item, root) and len(item) > 0 and _is_step(item[0], root, too_few or at == 0)
        else:
            found = _is_all_fields(item, root, too_few)
        if found:
            return at
    return None


def _is_step(item: Any, root: Field, may_be_plain: bool) -> bool:
    named = containers.keyed(item)
    if named is None:
        return may_be_plain or (not is_plain(item) and steps.find_step([item], root) is not None)
    return bool(root.fields) and (root.fields or {}).keys() <= named.keys()


def _is_all_fields(item: Any, root: Field, too_few: bool) -> bool:
    if type(item) is not tuple or not len(item) == len(root.fields or ()) > 1 or not all(map(is_batch, item)):
        return False
    return too_few or len({describe(batch).shape[1:] for batch in item}) > 1  # type: ignore[union-attr, index]


def _columns(record: Any, root: Field) -> dict[str, Any] | None:
    """The fields that come as tuples of single values, as `zip(*steps)` gives them."""
    fields = root.fields or {}
    given = {name: value for name, value in (containers.keyed(record) or {}).items() if name in fields}
    columns = {name: value for name, value in given.items() if is_plain(value)}
    if not columns:
        return None
    if len(columns) < len(given):  # beside batches, a tuple field is a tuple of batches
        columns = {
            name: column
            for name, column in columns.items()
            if not (fields[name].items and all(map(is_batch, column)))
        }
    elif all(fields[name].items for name in columns):
        return None
    sizes = {len(value) for name, value in given.items() if name in columns or is_batch(value)}
    return columns if columns and len(sizes) == 1 else None


def _by_columns(guard: Guard, record: Any, columns: dict[str, Any], root: Field, leading: Leading) -> Any:
    rows = [by_position(row, list(columns)) for row in zip(*columns.values(), strict=True)]
    others = frozenset(root.fields or ()).difference(columns)
    if not others.isdisjoint(containers.keyed(record) or ()):  # only some columns were stacked
        for row in rows:
            guard.check(row, _layout(leading[1:], _without(others)), "sample")
        return guard.sample(record, _layout(leading, _without(frozenset(columns))))
    new = guard.sample_steps(rows, _layout(leading[1:]))
    if are_same(new, rows):
        return record
    changes: dict[Path, Any] = {
        (name,): type(column)(row[name] for row in new) for name, column in columns.items()
    }
    return containers.replace(record, changes)
