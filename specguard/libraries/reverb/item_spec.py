"""What the items of a table are held to: its signature, or else an earlier item."""

from __future__ import annotations

import dataclasses

from specguard.checking import Form, Layout, Order
from specguard.guarding import Guard
from specguard.libraries.reverb.columns import SCALARS, without_empties
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import map_arrays, without_leading
from specguard.spec.field import walk

STEP = Layout(view=without_empties, scalars=SCALARS)
#: A step on its way in, which follows the one before.
INSERTED_STEP = STEP._replace(order=Order.LIVE, form=Form.RAGGED)


def _without_time(root: Field) -> Field:
    return without_empties(map_arrays(root, lambda array: without_leading(array, 1)))


def without_spec(guard: Guard) -> Guard:
    """A guard with the same subject, policy and counters, and no spec."""
    return Guard(dataclasses.replace(guard.settings, spec=None), guard.policy.subject, guard.counters)


class ItemSpec:
    def __init__(
        self, table: Guard, paths: list[Path], root: Field, name: str, learned: bool = False
    ) -> None:
        #: The columns, in Reverb's order.
        self.paths, self.root = paths, root
        self.guard = without_spec(table)
        self.guard.use(Spec(root), name, frozenset() if learned else None)
        firsts = {field.shape[:1] for _, field in walk(root) if field.kind == "array"}
        #: Taking a shared first axis for time tells a batched step from a wrong shape.
        self.time = (
            STEP._replace(leading=first, view=_without_time)
            if len(firsts) == 1 and (first := firsts.pop())
            else None
        )
