"""The items of one table, going in and coming out."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from specguard.adapting import ADAPTERS
from specguard.checking import Engine, Form, Layout, Order
from specguard.conversion import as_spec
from specguard.expecting.learning import learn
from specguard.guarding import Guard
from specguard.guarding.guard import NO_ADAPTERS, Dropped
from specguard.libraries.reverb import history, signatures
from specguard.libraries.reverb.columns import (
    SCALARS,
    columns,
    is_named,
    likeliest_order,
    lined_up,
    spec_columns,
    without_empties,
)
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_arrays, without_leading
from specguard.spec.field import walk

_STEP = Layout(view=without_empties, scalars=SCALARS)
_SEQUENCE = _STEP._replace(leading=(None,))
_INSERTED = _STEP._replace(order=Order.LIVE, form=Form.RAGGED)
_UNDESCRIBED = "items that neither a signature nor the spec describes"


def less_time(root: Field) -> Field:
    return without_empties(map_arrays(root, lambda array: without_leading(array, 1)))


def _form_only(root: Field) -> Field:
    return map_arrays(root, lambda array: changed(array, min=None, max=None, finite=False))


class Table:
    """Holds items against the signature, and against the spec of a step where the item is made of steps."""

    def __init__(self, name: str, signature: Any, steps: Guard) -> None:
        self._steps = steps.child(signatures.subject(name))
        #: Whether each step was checked when it was appended, which leaves only its form to check here.
        self._has_spec = steps.spec is not None and not steps.is_learned
        self._items = Guard(
            dataclasses.replace(steps.settings, spec=None), signatures.subject(name), steps.counters
        )
        self._paths: list[Path] | None = None
        self._time: Layout | None = None
        self._open_ended = False
        self._signed = signature is not None
        #: With neither spec nor signature: it learns from the first lone step, as `_items` does from the first item.
        self._lone_steps = self._items.child(signatures.subject(name))
        if signature is not None:
            self._adopt(columns(signature), as_spec(signature).root, "its signature", None)

    def _adopt(self, paths: list[Path], root: Field, name: str, learned: frozenset[Path] | None) -> None:
        self._paths = paths
        self._items.use(Spec(_form_only(root) if self._has_spec else root), name, learned)
        firsts = {field.shape[:1] for _, field in walk(root) if field.kind == "array"}
        # Taking a shared first axis for time tells a batched step from a wrong shape.
        self._time = (
            _STEP._replace(leading=first, view=less_time)
            if len(firsts) == 1 and (first := firsts.pop())
            else None
        )
        self._open_ended = self._time is not None and self._time.leading == (None,)

    def arrays(self) -> list[Field]:
        """The signature's arrays, in Reverb's order."""
        spec = self._items.spec
        return (
            [at(spec.root, path) or spec.root for path in self._paths or ()] if spec and self._signed else []
        )

    def insert_step(self, data: Any, write: Callable[[Any], Any], others: Sequence[Table] = ()) -> Any:
        """An item of one step, for this table and the `others`. Their signatures have no time axis."""
        guard, record, back = self._step_guard, data, None
        if guard.spec is not None and guard is not self._lone_steps:
            record, back, report = lined_up(data, self._step_columns(data), guard.spec._sized)
            if not guard.apply_policy(report, data, _STEP):
                return None
        unseen = [self, *others] if self._has_spec else others

        def checked_write(step: Any) -> Any:
            step = step if back is None else back(step)
            if not all(table.holds_step(step) for table in unseen if table._signed):
                raise Dropped
            return write(step)

        with contextlib.suppress(Dropped):
            # A batch is split into items of their own, so there is no sequence for it to mix up.
            return guard.insert(record, _INSERTED, checked_write, ADAPTERS)
        return None

    def takes_as_is(self, data: Any) -> tuple[Guard, Layout, Engine | None] | None:
        """For a dict that needs no lining up: what `insert_step` checks it with, and the signature's engine."""
        if type(data) is not dict or (self._signed and columns(data) != self._paths):
            return None
        signature = self._items.expectation if self._has_spec and self._signed else None
        return self._step_guard, _INSERTED, signature.engine(_STEP, True, False) if signature else None

    @property
    def _step_guard(self) -> Guard:
        return self._steps if self._has_spec else self._items if self._signed else self._lone_steps

    def holds_step(self, data: Any) -> bool:
        """Whether a step that cannot be changed any more may go in."""
        if not self._signed:
            return self._has_spec or self._holds_lone_step(data)
        assert self._paths is not None and self._items.spec is not None
        record, _, report = lined_up(data, self._paths, self._items.spec.root)
        return self._items.apply_policy(report, data, _STEP) and (
            not report.ok or self._items.check(record, _STEP)
        )

    def _holds_lone_step(self, data: Any) -> bool:
        guard, layout = self._lone_steps, _STEP._replace(form=Form.RAGGED)
        if guard.spec is not None:
            return guard.check(data, layout)
        try:
            spec, opaque = learn(data, layout)
        except ValueError:
            guard.policy.note_unchecked(_UNDESCRIBED)
            return True
        with unlearn_if_refused(guard):
            guard.use(spec, "the first insert", opaque)
            return guard.check(data, layout)

    def insert_item(self, item: Any, write: Callable[[], Any]) -> Any:
        """An item made of a trajectory writer's columns."""
        import tree

        if self._items.spec is not None:
            return self._insert_item(item, write)
        if self._has_spec:
            return write()
        with unlearn_if_refused(self._items):
            self._adopt(
                columns(item),
                as_spec(tree.map_structure(history.layout, item)).root,
                "the first insert",
                frozenset(),
            )
            return self._insert_item(item, write)

    def _insert_item(self, item: Any, write: Callable[[], Any]) -> Any:
        import tree

        assert self._items.spec is not None and self._paths is not None
        root = self._items.spec.root
        bounded = any(field.min is not None or field.max is not None for _, field in walk(root))
        reads = bool(self._items.settings.values) and not self._has_spec
        data = tree.map_structure(lambda column: history.values(column, reads, bounded), item)
        record, _, report = lined_up(data, self._paths, root)
        timed = self._time is not None and not any(column.is_squeezed for column in tree.flatten(item))
        layout = ((timed and self._time) or _STEP)._replace(form=Form.RAGGED)
        if not self._items.apply_policy(report, data, layout):
            return None
        if self._has_spec or not report.ok:  # the steps were the inserts
            return write() if not report.ok or self._items.check(record, layout) else None
        return self._items.insert(record, layout, lambda _: write(), NO_ADAPTERS)

    def sample(self, items: list[Any], timesteps: bool) -> list[Any]:
        """Check one sample: a whole item, or a list of its `timesteps`."""
        readings = []
        for guard, paths, layout in self._readings(timesteps):
            assert guard.spec is not None
            lined = [lined_up(item, paths, guard.spec._sized) for item in items]
            if not any(fault.code != "structure" for fault in lined[0][2].violations):
                readings.append((guard, layout, lined))
        if not readings:
            self._steps.policy.note_unchecked(_UNDESCRIBED)
            self._steps.counters.count("sample")
            return items
        guard, layout, lined = next((r for r in readings if r[0].accepts(r[2][0][0], r[1])), readings[0])
        records = [record for record, _, _ in lined]
        checked = (
            guard.sample_steps(records, layout) if len(records) > 1 else [guard.sample(records[0], layout)]
        )
        return [back(record) for record, (_, back, _) in zip(checked, lined, strict=True)]

    def _readings(self, timesteps: bool) -> list[tuple[Guard, list[Path], Layout]]:
        """What a sample may be, likeliest first. An item need not be made of whole steps, nor keep its time axis."""
        readings = []
        spec = self._steps.spec
        if self._has_spec and spec is not None:
            own = [spec_columns(spec._sized, ordered) for ordered in (False, True)]
            named = self._paths is not None and is_named(self._paths)
            orders = own if not named else [self._paths] if set(self._paths or ()) == set(own[0]) else []
            layouts = (_STEP,) if timesteps else (_SEQUENCE, _STEP)
            readings += [(self._steps, paths or [], layout) for paths in orders for layout in layouts]
        if self._paths is not None and self._items.spec is not None:
            of_item = [self._time and self._time._replace(leading=())] if timesteps else [self._time or _STEP]
            # The older writer's signatures describe a step, and its items have a time axis on top.
            of_step = [] if self._open_ended else [_STEP if timesteps else _SEQUENCE]
            readings += [
                (self._items, self._paths, layout._replace(form=Form.RAGGED))
                for layout in of_item + of_step
                if layout
            ]
        if (learned := self._lone_steps.spec) is not None:
            layout = (_STEP if timesteps else _SEQUENCE)._replace(form=Form.RAGGED)
            orders = [spec_columns(learned._sized, ordered) for ordered in (False, True)]
            readings += [(self._lone_steps, paths, layout) for paths in orders]
        return readings

    def _step_columns(self, data: Any) -> list[Path]:
        """The signature's order where that names the spec's fields, and otherwise the step's own."""
        signed = self._paths if self._signed else None
        if not self._has_spec:
            return signed or []
        assert self._steps.spec is not None
        if signed is not None and set(signed) == set(spec_columns(self._steps.spec._sized)):
            return signed
        return likeliest_order(data, self._steps, _STEP)


@contextlib.contextmanager
def unlearn_if_refused(guard: Guard) -> Iterator[None]:
    """For a spec taken from the record that is about to be checked: if that is turned away, it teaches nothing."""
    try:
        yield
    except BaseException:
        guard.expectation = None
        raise
