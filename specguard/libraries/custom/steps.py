"""The forms in which a user's class holds one step, or a list of them."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.spec import Field

Back = Callable[[Any], Any]
#: The most items that may come beside a step or a batch, such as indices, priorities and weights.
_MOST_EXTRAS = 3


def by_position(values: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    """Values under the names, in order. Those past the last name go by their position."""
    if len(values) <= len(names):
        return dict(zip(names, values, strict=False))
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(values)}


def is_plain(value: Any) -> bool:
    """Whether `value` is a tuple or list whose items have no names."""
    return type(value) in (tuple, list)


def is_batch(value: Any) -> bool:
    array = describe(value)
    return array is not None and bool(array.shape)


def as_record(step: Any, root: Field | None) -> tuple[Any, Back]:
    """One step as a record, and the way back. A plain tuple holds the fields in the spec's order."""
    if not is_plain(step) or (root is not None and root.fields is None):
        return step, _same
    return with_names(step, list(root.fields or ()) if root else ())


def with_names(step: Any, names: Sequence[str]) -> tuple[Any, Back]:
    record = by_position(step, names)
    return record, lambda new: step if new is record else type(step)(new.values())


def unpacked(step: Any, root: Field | None) -> tuple[Any, Back]:
    """`as_record`, also for an object with the fields as attributes, and for a pair such as `(priority, step)`."""
    if type(step) not in (tuple, list) and isinstance(step, (tuple, dict)):  # the commonest, at least cost
        return step, _same
    if root is None or root.fields is None:
        return as_record(step, root)
    if is_plain(step):
        at = find_step(step, root) if len(step) < len(root.fields) and 1 < len(step) <= _MOST_EXTRAS else None
        if at is None:
            return as_record(step, root)
        record, back = unpacked(step[at], root)
        return record, lambda new: step if new is record else replaced(step, at, back(new))
    attributes = _attributes(step, root)
    return (step, _same) if attributes is None else with_attributes(step, attributes)


def with_attributes(step: Any, attributes: dict[str, Any]) -> tuple[Any, Back]:
    def rebuilt(new: Any) -> Any:
        result = step if new is attributes else copy.copy(step)
        for name, value in new.items():
            if value is not attributes[name]:
                object.__setattr__(result, name, value)
        return result

    return attributes, rebuilt


def replaced(items: Any, at: int, value: Any) -> Any:
    return type(items)([*items[:at], value, *items[at + 1 :]])


def _same(record: Any) -> Any:
    return record


def _attributes(step: Any, root: Field) -> dict[str, Any] | None:
    """The spec's fields of an object that is no container. It may have other attributes for its own use."""
    if containers.kind(step) is not None or step is None or describe(step) is not None:
        return None
    try:
        return {name: getattr(step, name) for name in root.fields or () if hasattr(step, name)} or None
    except Exception:  # an object that cannot be read is reported as being no step
        return None


def find_step(items: Iterable[Any], root: Field) -> int | None:
    """The position of the first item that has the form of a whole step."""
    fields = root.fields or {}
    for at, item in enumerate(items):
        named = containers.keyed(item) or (None if is_plain(item) else _attributes(item, root))
        if (named and not named.keys().isdisjoint(fields)) or (is_plain(item) and len(item) == len(fields)):
            return at
    return None


def holds_steps(value: Any, root: Field | None) -> bool:
    """`is_step_list`, also for a deque or an object array."""
    objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    if isinstance(value, collections.deque) or (objects and not (root and root.kind == "array")):
        value = _listed(value)
    return is_step_list(value, root)


def _listed(steps: Any) -> list[Any]:
    return steps.tolist() if isinstance(steps, np.ndarray) else list(steps)


def as_records(steps: Any, unpack: Callable[[Any], tuple[Any, Back]]) -> tuple[list[Any], Back]:
    """The records of what `holds_steps`, and the way from new records to the same form."""
    pairs = list(map(unpack, _listed(steps)))

    def rebuilt(new: list[Any]) -> Any:
        result = list(steps) if is_plain(steps) else copy.copy(steps)
        for at, (record, (_, back)) in enumerate(zip(new, pairs, strict=True)):
            result[at] = back(record)
        return tuple(result) if type(steps) is tuple else result

    return [record for record, _ in pairs], rebuilt


def are_same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    """Whether no adapter has changed any of the records."""
    return len(new) == len(old) and all(map(operator.is_, new, old))


def is_step_list(value: Any, root: Field | None) -> bool:
    """Whether `value` is a list of steps, as opposed to one of batches."""
    if not is_plain(value):
        return False
    if root is not None and root.kind == "array":
        return True
    if all(map(containers.kind, value)):
        groups = root is not None and all(field.kind != "array" for field in (root.fields or {}).values())
        return type(value) is list or not groups
    if root is None:
        count = len(value[0]) if type(value[0]) is tuple else 0
        return type(value) is list and all(is_plain(item) and len(item) == count for item in value)
    count = len(root.fields or root.items or ())
    if all(is_plain(item) and len(item) == count for item in value):
        return not count <= len(value) <= count + _MOST_EXTRAS or _are_rows(value)
    return all(_is_wrapped(item, root, count) for item in value)


def _is_wrapped(item: Any, root: Field, count: int) -> bool:
    if not is_plain(item):
        return _attributes(item, root) is not None
    # A short column of tuples, such as two Blackjack observations, is no (priority, step) pair.
    return 1 < len(item) < count and find_step(item, root) is not None and len(set(map(sort_of, item))) > 1


def _are_rows(table: Any) -> bool:
    """For as many steps as there are fields: a column holds values of one sort, and a step does not."""
    sorts = [list(map(sort_of, line)) for line in table]
    # Dtypes and ranks go before sizes, which tokens change from step to step.
    rough = [[(own[0], len(own[1] or ())) if type(own) is tuple else own for own in line] for line in sorts]
    for grid in (rough, sorts):
        along, across = (
            sum(len(set(line)) for line in lines) / max(len(lines), 1)
            for lines in (grid, list(zip(*grid, strict=True)))
        )
        if along != across:
            return across < along
    return type(table) is list


def sort_of(value: Any) -> Any:
    array = describe(value)
    return type(value) if array is None else (array.dtype, array.shape)
