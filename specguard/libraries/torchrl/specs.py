"""What a storage, and the steps that it takes on, say about the spec."""

from __future__ import annotations

from typing import Any

from specguard.checking import Form, Layout
from specguard.expecting import learning
from specguard.guarding import Guard
from specguard.libraries._classes import is_a
from specguard.libraries.torchrl import records, storages, views
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields


def read(guard: Guard, storage: Any) -> None:
    """Take the spec from what the storage holds or, if the user gave one, say where they contradict."""
    ragged = storages.form(storage) is Form.RAGGED
    # One row of a ragged storage binds no other, so it cannot contradict a spec.
    found = None if guard.is_learned or (ragged and guard.spec is not None) else storages.one_row(storage)
    if found is None:
        return
    steps, leading, _ = records.unpack(found[0], records.named_axes(found[1]), records.root_of(guard.spec))
    try:
        spec, opaque = learning.learn(steps[0], Layout(leading, ignore=views.ADDED))
    except ValueError:  # it holds nothing that a field can describe
        return
    if guard.settings.spec is None and (ragged or is_a(storage, "LazyTensorStorage")):
        guard.use(spec, "the first insert", opaque)
    else:
        guard.declare(Spec(views.with_extras(spec.root)), "the storage")


def admit_new_keys(guard: Guard, step: Any, layout: Layout) -> None:
    """Widen a learned spec by the keys that `step` brings, such as a policy's outputs after a random warm-up.

    A tensor storage takes on a TensorDict's new keys. As optional fields they are checked like the others.
    """
    known = guard.expectation
    if known is None or not records.is_tensordict(step) or guard.accepts(step, layout._replace(view=None)):
        return
    try:
        own, opaque = learning.learn(step, layout)
    except ValueError:
        return

    def widened(path: Path, field: Field) -> Field:
        given = at(own.root, path)
        if field.fields is None or field.extra == "allow" or given is None or given.fields is None:
            return field
        new = {key: changed(f, optional=True) for key, f in given.fields.items() if key not in field.fields}
        return changed(field, fields={**field.fields, **new}) if new else field

    root = map_fields(known.spec.root, widened)
    if root is not known.spec.root:
        guard.use(Spec(root), known.name, opaque.union(known.learned or ()))
