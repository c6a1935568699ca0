"""Looking into the storage of a user's own class."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.adapting import casting
from specguard.adapting.names import Refusal
from specguard.arrays import containers, describe
from specguard.checking import Layout, Order
from specguard.libraries.custom.steps import is_batch, is_plain, is_step_list, unpacked
from specguard.report import Path
from specguard.sources import rings
from specguard.sources.columns import Column
from specguard.spec import Field


def is_preallocated(buffer: Any) -> bool:
    """Whether the buffer has arrays with a row for each step, and so cannot hold steps of another form."""
    for value in getattr(buffer, "__dict__", {}).values():
        for inner in (value, *(containers.keyed(value) or {}).values()):
            array = describe(inner)
            if array is not None and len(array.shape or ()) > 1:
                return True
    return False


def holds_alike(field: Field, value: Any) -> bool:
    """Whether a row made for the first insert's `field` takes this other form of the same numbers."""
    array = describe(value)
    if field.items is not None:  # a list at first, and now an array
        numbers = all(item.kind == "array" and not item.shape for item in field.items)
        return numbers and array is not None and array.shape == (len(field.items),)
    if field.kind != "array" or not (is_plain(value) or (array and array.shape == field.shape == ())):
        return False
    try:
        if array is not None:
            casting.cast(array, field)
        return array is not None or casting.from_list(value, field).shape == field.shape
    except Refusal:
        return False


def stored(buffer: Any, root: Field, order: Order) -> Iterator[tuple[Any, Layout]]:
    """What a hand-written buffer holds: a list or deque of steps, or an array for each field."""
    attributes = getattr(buffer, "__dict__", {})
    numbers: dict[Path, Column] = {
        (name,): Column.of(np.asarray(x)) for name, x in attributes.items() if isinstance(x, int | np.integer)
    }
    cursor = rings.saved_cursor(numbers) or 0
    for holder in (buffer, *attributes.values()):
        if isinstance(holder, list | collections.deque):
            slots = list(holder)
            runs = rings.ring(len(slots), cursor)
            steps = [step for run in runs for step in slots[run.start : run.stop] if step is not None]
            if steps and is_step_list(steps, root):
                yield from ((unpacked(step, root)[0], Layout(order=order)) for step in steps)
                return
    sized = hasattr(type(buffer), "__len__")
    if sized and len(buffer) == 0:
        return
    for holder in (attributes, *filter(None, map(containers.keyed, attributes.values()))):
        spellings = {name: (name, f"{name}s", f"_{name}", f"{name}_buf") for name in root.fields or ()}
        found = {
            name: next((holder[key] for key in keys if key in holder), None)
            for name, keys in spellings.items()
        }
        if sized and found and all(value is not None for value in found.values()):
            layout = Layout(("rows",) if order is Order.NONE else ("time",), order=order)
            for run in rings.ring(len(buffer), cursor):
                rows = {path: x[run.start : run.stop] for path, x in containers.leaves(found) if is_batch(x)}
                yield containers.replace(found, rows), layout
            return
    lists = [
        holder for holder in (buffer, *attributes.values()) if isinstance(holder, list | collections.deque)
    ]
    if lists and not is_preallocated(buffer) and all(step is None for holder in lists for step in holder):
        return
    raise TypeError(
        f"cannot find the steps that {type(buffer).__name__} holds: it has no list or deque of steps, "
        "nor a __len__ and an array named after each field"
    )
