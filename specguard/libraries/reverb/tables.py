"""The items that go into one table."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from specguard.adapting import ADAPTERS
from specguard.checking import Engine, Form, Layout
from specguard.conversion import as_spec
from specguard.conversion.array_specs import as_stored
from specguard.expecting.learning import learn
from specguard.guarding import Guard
from specguard.guarding.guard import NO_ADAPTERS, Dropped
from specguard.libraries.reverb import history, signatures
from specguard.libraries.reverb.columns import columns, likeliest_order, lined_up, spec_columns
from specguard.libraries.reverb.item_spec import INSERTED_STEP, STEP, ItemSpec, without_spec
from specguard.libraries.reverb.samples import Samples
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import at, changed, map_arrays
from specguard.spec.field import walk

_UNDESCRIBED = "items that neither a signature nor the spec describes"
_MOST_CUTS = 1000


def _form_only(root: Field) -> Field:
    return map_arrays(root, lambda array: changed(array, min=None, max=None, finite=False))


class Table:
    """Holds items against the signature, and against the spec of a step where the item is made of steps."""

    def __init__(self, name: str, signature: Any, steps: Guard) -> None:
        self._steps = steps.child(signatures.subject(name))
        spec = None if steps.spec is None or steps.is_learned else steps.spec._sized
        #: Whether each step was checked when it was appended, which leaves only its form to check here.
        self._has_spec = spec is not None
        self._signature = declared = None
        if signature is not None:
            paths, root = columns(signature), as_stored(as_spec(signature).root)
            self._signature = declared = ItemSpec(self._steps, paths, root, "its signature")
            if self._has_spec:
                self._signature = ItemSpec(self._steps, paths, _form_only(root), "its signature")
        self.samples = Samples(self._steps, spec, declared)
        #: With neither spec nor signature: the guard of items of one step, and the spec of each way to cut an item.
        self._lone_steps = without_spec(self._steps)
        self._learned: dict[Any, ItemSpec] = {}

    def arrays(self) -> list[Field]:
        """The signature's arrays, in Reverb's order."""
        own = self._signature
        return [] if own is None else [at(own.root, path) or own.root for path in own.paths]

    def insert_step(self, data: Any, write: Callable[[Any], Any], others: Sequence[Table] = ()) -> Any:
        """An item of one step, for this table and the `others`. Their signatures have no time axis."""
        guard, record, back = self._step_guard, data, None
        if guard.spec is not None and guard is not self._lone_steps:
            record, back, report = lined_up(data, self._step_columns(data), guard.spec._sized)
            if not guard.apply_policy(report, data, STEP):
                return None
        unseen = [self, *others] if self._has_spec else others

        def checked_write(step: Any) -> Any:
            step = step if back is None else back(step)
            if not all(table.holds_step(step) for table in unseen if table.is_signed):
                raise Dropped
            self.samples.of_steps = True
            return write(step)

        with contextlib.suppress(Dropped):
            # A batch is split into items of their own, so there is no sequence for it to mix up.
            return guard.insert(record, INSERTED_STEP, checked_write, ADAPTERS)
        return None

    @property
    def is_signed(self) -> bool:
        return self._signature is not None

    def takes_as_is(self, data: Any) -> tuple[Guard, Layout, Engine | None] | None:
        """For a dict that needs no lining up: what `insert_step` checks it with, and the signature's engine."""
        own = self._signature
        if type(data) is not dict or (own is not None and columns(data) != own.paths):
            return None
        signature = own.guard.expectation if self._has_spec and own is not None else None
        return self._step_guard, INSERTED_STEP, signature.engine(STEP, True, False) if signature else None

    @property
    def _step_guard(self) -> Guard:
        if self._has_spec:
            return self._steps
        return self._lone_steps if self._signature is None else self._signature.guard

    def holds_step(self, data: Any) -> bool:
        """Whether a step that cannot be changed any more may go in."""
        if (own := self._signature) is None:
            return self._has_spec or self._holds_lone_step(data)
        record, _, report = lined_up(data, own.paths, own.root)
        holds = own.guard.apply_policy(report, data, STEP) and (
            not report.ok or own.guard.check(record, STEP)
        )
        self.samples.of_steps |= holds
        return holds

    def _holds_lone_step(self, data: Any) -> bool:
        guard, layout = self._lone_steps, STEP._replace(form=Form.RAGGED)
        if guard.spec is not None:
            return guard.check(data, layout)
        try:
            spec, opaque = learn(data, layout)
        except ValueError:
            guard.policy.note_unchecked(_UNDESCRIBED)
            return True
        guard.use(spec, "the first insert", opaque)
        try:
            return guard.check(data, layout)
        except BaseException:  # learn no spec from a step that was rejected
            guard.expectation = None
            raise

    def insert_item(self, item: Any, write: Callable[[], Any]) -> Any:
        """An item made of a trajectory writer's columns."""
        import tree

        if self._signature is not None:
            return self._insert_item(self._signature, item, write)
        if self._has_spec:
            return write()
        # How an item is cut is the program's own choice, so it is compared only with those cut like it.
        cut = (*columns(item), *(column.is_squeezed for column in tree.flatten(item)))
        own = self._learned.get(cut)
        if own is None:
            root = as_spec(tree.map_structure(history.field_of, item)).root
            own = ItemSpec(self._steps, columns(item), root, "the first insert", learned=True)

        def write_and_learn() -> Any:
            result = write()
            if len(self._learned) < _MOST_CUTS:
                self._learned[cut] = own
            return result

        return self._insert_item(own, item, write_and_learn)

    def _insert_item(self, own: ItemSpec, item: Any, write: Callable[[], Any]) -> Any:
        import tree

        bounded = any(field.min is not None or field.max is not None for _, field in walk(own.root))
        reads = bool(own.guard.settings.values) and not self._has_spec
        data = tree.map_structure(lambda column: history.values(column, reads, bounded), item)
        record, _, report = lined_up(data, own.paths, own.root)
        timed = not any(column.is_squeezed for column in tree.flatten(item))
        layout = ((timed and own.time) or STEP)._replace(form=Form.RAGGED)
        if not own.guard.apply_policy(report, data, layout):
            return None
        if self._has_spec or not report.ok:  # the steps were the inserts
            return write() if not report.ok or own.guard.check(record, layout) else None
        return own.guard.insert(record, layout, lambda _: write(), NO_ADAPTERS)

    def sample(self, items: list[Any], timesteps: bool) -> list[Any]:
        """Check one sample: a whole item, or a list of its `timesteps`."""
        return self.samples.check(items, timesteps)

    def _step_columns(self, data: Any) -> list[Path]:
        """The signature's order where that names the spec's fields, and otherwise the step's own."""
        signed = None if self._signature is None else self._signature.paths
        if not self._has_spec:
            return signed or []
        assert self._steps.spec is not None
        if signed is not None and set(signed) == set(spec_columns(self._steps.spec._sized)):
            return signed
        return likeliest_order(data, self._steps, STEP)
