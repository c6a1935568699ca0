"""The items that come out of one table. They have no names, so their form must tell what they are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from specguard.arrays import describe, tf_graph
from specguard.checking import Form, Layout
from specguard.conversion.array_specs import TRAJECTORY
from specguard.guarding import Guard
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries.reverb.columns import is_named, lined_up, spec_columns
from specguard.libraries.reverb.item_spec import STEP, ItemSpec
from specguard.libraries.reverb.origins import origins, with_values
from specguard.report import Path, Violation
from specguard.spec import Field
from specguard.spec.editing import at, changed, map_fields
from specguard.spec.field import children

_SEQUENCE = STEP._replace(leading=(None,))
_UNDESCRIBED = "columns that no field of the spec describes"


class _Reading(NamedTuple):
    """One thing that a sample may be."""

    guard: Guard
    paths: list[Path]
    layout: Layout

    def line_up(self, item: Any) -> tuple[Any, Callable[[Any], Any], Any]:
        assert self.guard.spec is not None
        return lined_up(item, self.paths, self.guard.spec._sized)


class Samples:
    """Holds a sample to the spec if it is made of whole steps, or else to the signature, or else column by column."""

    def __init__(self, steps: Guard, spec: Field | None, signature: ItemSpec | None) -> None:
        self._steps, self._spec, self._signature = steps, spec, signature
        #: Whether the signature is known to describe a step, as the older writer's do, and not a whole item.
        self.of_steps = False
        #: The signature's columns that no field could have given, and those whose field is only a guess.
        self._strays: list[Path] = []
        self._guessed: set[Path] = set()
        self._by_form: dict[Field, ItemSpec] = {}
        self._orders = [] if spec is None else [spec_columns(spec, ordered) for ordered in (False, True)]
        if spec is not None and signature is not None:
            root = map_fields(signature.root, functools.partial(self._with_values, spec))
            self._signature = ItemSpec(steps, signature.paths, root, "its signature")
            if is_named(signature.paths):
                self._orders = [signature.paths] if set(signature.paths) == set(self._orders[0]) else []
                if self._orders and self._strays:  # the spec's names, but not its steps
                    self._signature = None
        self._signed = signature is not None

    def _with_values(self, spec: Field, path: Path, column: Field) -> Field:
        if column.kind != "array":
            return column
        found = origins(column, path, spec)
        if not found:
            self._strays.append(path)
        elif path not in found:
            self._guessed.add(path)
        return with_values(column, list(found.values()))

    def check(self, items: list[Any], timesteps: bool) -> list[Any]:
        """Check one sample: a whole item, or a list of its `timesteps`."""
        if not self._steps.settings.adapt and has_unknown_rank(items):
            return when_the_graph_runs(items, lambda arrays: self.check(arrays, timesteps))
        readings = self._readings(items, timesteps)
        reading = self._accepted(readings, items[0])
        if reading is None:
            if not readings or (not self._signed and all(self._origins(items[0], timesteps))):
                return self._check_columns(items, timesteps)
            reading = readings[0]
        lined = [reading.line_up(item) for item in items]
        checked = _sample(reading.guard, [record for record, _, _ in lined], reading.layout)
        if self._strays and reading.guard is not self._steps:
            self._steps.policy.note_unchecked(_UNDESCRIBED, self._strays)
        return [back(record) for record, (_, back, _) in zip(checked, lined, strict=True)]

    def accepts(self, items: list[Any], timesteps: bool) -> bool:
        return self._accepted(self._readings(items, timesteps), items[0]) is not None

    @staticmethod
    def _accepted(readings: list[_Reading], item: Any) -> _Reading | None:
        return next((r for r in readings if r.guard.accepts(r.line_up(item)[0], r.layout)), None)

    def _readings(self, items: list[Any], timesteps: bool) -> list[_Reading]:
        """Likeliest first. An item need not be made of whole steps, nor keep its time axis."""
        layouts = (STEP,) if timesteps else (_SEQUENCE, STEP)
        readings = [_Reading(self._steps, paths, layout) for paths in self._orders for layout in layouts]
        if (signature := self._signature) is not None:
            readings += [
                _Reading(signature.guard, signature.paths, layout._replace(form=Form.RAGGED))
                for layout in self._signature_layouts(signature, items, timesteps)
            ]
        return [r for r in readings if all(f.code == "structure" for f in r.line_up(items[0])[2].violations)]

    def _signature_layouts(self, signature: ItemSpec, items: list[Any], timesteps: bool) -> list[Layout]:
        time = signature.time
        of_item = (
            []
            if timesteps and not time
            else [time._replace(leading=()) if time and timesteps else time or STEP]
        )
        # The older writer's signatures describe a step, and its items have a time axis on top.
        of_step, doubts = [STEP if timesteps else _SEQUENCE], self._is_guess
        if time is not None and time.leading == (None,) and not self.of_steps:
            # That open first axis may be time, and one more axis then the mark of a batched environment.
            decided = self._spec is not None or children(signature.root).keys() == set(TRAJECTORY)
            form = None if decided else _one_more_axis(signature, items, timesteps)
            if form is not None and (len(form.widths) > 1 or (form.steps == 1 and form.widths != {1})):
                self.of_steps = True
            else:
                of_step = []
                if form is not None and form.widths != {1}:
                    doubts = _is_extra_axis
        return [layout._replace(doubts=doubts) for layout in of_item + of_step]

    def _is_guess(self, fault: Violation, record: Any) -> bool:
        return fault.code == "bounds" and fault.path in self._guessed

    def _origins(self, item: Any, timesteps: bool) -> list[list[Field]]:
        spec = self._spec or Field(fields={})
        return [list(origins(form, (), spec, timesteps).values()) for form in _forms(item)]

    def _check_columns(self, items: list[Any], timesteps: bool) -> list[Any]:
        """Nothing gives the item's form, so only the values in each column can be wrong."""
        import tree

        forms, found = _forms(items[0]), self._origins(items[0], timesteps)
        root = Field(
            items=[
                with_values(changed(form, shape=[None] * len(form.shape)), fields)
                for form, fields in zip(forms, found, strict=True)
            ]
        )
        if root not in self._by_form:
            name = self._steps.expectation.name if self._spec and self._steps.expectation else "its own form"
            self._by_form[root] = ItemSpec(self._steps, [], root, name, learned=self._spec is None)
        records = [tuple(tree.flatten(item)) for item in items]
        layout = Layout(form=Form.RAGGED, doubts=_is_of_bounds)
        checked = _sample(self._by_form[root].guard, records, layout, adapters=NO_ADAPTERS)
        if self._signed:
            self._steps.policy.note_unchecked("items that have other columns than the signature")
        elif self._spec is not None and not all(found):
            self._steps.policy.note_unchecked(
                _UNDESCRIBED, [(n,) for n, each in enumerate(found) if not each]
            )
        return [tree.unflatten_as(item, list(flat)) for item, flat in zip(items, checked, strict=True)]


class _ExtraAxis(NamedTuple):
    steps: int | None
    #: The sizes of the axis after time.
    widths: set[int | None]


def _one_more_axis(signature: ItemSpec, items: list[Any], timesteps: bool) -> _ExtraAxis | None:
    """The sizes of a sample that would be steps of the signature's form."""
    shapes = [((len(items),) if timesteps else ()) + form.shape for form in _forms(items[0])]
    ranks = [len((at(signature.root, path) or signature.root).shape) + 1 for path in signature.paths]
    if list(map(len, shapes)) != ranks:
        return None
    return _ExtraAxis(shapes[0][0], {shape[1] for shape in shapes})  # type: ignore[arg-type, misc]


def _is_extra_axis(fault: Violation, record: Any) -> bool:
    return fault.code in ("batch_axis", "shape")


def _is_of_bounds(fault: Violation, record: Any) -> bool:
    return fault.code == "bounds"


def _forms(item: Any) -> list[Field]:
    import tree

    arrays = filter(None, map(describe, tree.flatten(item)))
    return [Field("string" if a.dtype == "object" else a.dtype, a.shape or ()) for a in arrays]


def _sample(guard: Guard, records: list[Any], layout: Layout, **options: Any) -> list[Any]:
    if len(records) > 1:
        return guard.sample_steps(records, layout, **options)
    return [guard.sample(records[0], layout, **options)]


def has_unknown_rank(data: Any) -> bool:
    """Whether a graph is being built that does not know the rank of some tensor in `data`."""
    import tree

    if not tf_graph.is_symbolic(data) or tf_graph.under_xla():
        return False
    return any(array.shape is None for array in filter(None, map(describe, tree.flatten(data))))


def when_the_graph_runs(items: list[Any], check: Callable[[list[Any]], Any]) -> list[Any]:
    return tf_graph.after(tf_graph.gate(items, lambda arrays: bool(check(arrays))), items)
