"""Reading the steps that a user's own class holds."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.checking import Layout, Order
from specguard.libraries.custom.columns import columns, is_preallocated
from specguard.libraries.custom.steps import is_batch, is_step_list, unpacked
from specguard.report import Path
from specguard.sources import rings
from specguard.sources.columns import Column
from specguard.spec import Field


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
                yield from ((unpacked(step, root)[0], Layout(order=order, lists=True)) for step in steps)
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
    if (
        lists
        and not is_preallocated(columns(buffer))
        and all(step is None for holder in lists for step in holder)
    ):
        return
    raise TypeError(
        f"cannot find the steps that {type(buffer).__name__} holds: it has no list or deque of steps, "
        "nor a __len__ and an array named after each field"
    )
