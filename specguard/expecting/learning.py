"""A spec learned from the inserts: taken from the first, and widened for each harmless difference."""

from __future__ import annotations

from typing import Any

from specguard.arrays import containers
from specguard.checking import Layout
from specguard.expecting.unlisted import is_info
from specguard.inference import Inference
from specguard.report import Path
from specguard.spec import Field, Spec
from specguard.spec.editing import changed, map_fields
from specguard.spec.members import shared_by_members

_ANY_KEYS = Field(fields={}, extra="allow", optional=True)
#: A field that has held nothing but None so far.
UNSEEN = Field(fields={}, optional=True)
#: Agents are learned one by one, until a new one comes when there are this many. Then they share an `each`.
_MOST_MEMBERS = 8


def learn(record: Any, layout: Layout) -> tuple[Spec, frozenset[Path]]:
    """The spec of `record`, and the paths of what no field can describe. Raises `ValueError` if there is none."""
    inference = Inference(values=False)
    inference.add(record, layout.leading, layout.ignore)
    root, scalars = inference.spec().root, dict(layout.scalars)
    opaque = set(inference.opaque)
    unseen = {path for path in opaque if containers.get(record, path) is None and not is_info(path)}

    def loosen(path: Path, field: Field) -> Field | None:
        if field.fields is not None and not is_info(path):
            fields = {**field.fields, **{str(place[-1]): UNSEEN for place in unseen if place[:-1] == path}}
            order = containers.keyed(containers.get(record, path)) or fields
            return changed(field, fields={key: fields[key] for key in order if key in fields}, extra="forbid")
        if is_info(path) and field.kind == "group":
            return _ANY_KEYS
        if is_info(path) and field.kind == "tuple":  # a dict for each env
            opaque.add(path)
            return None
        if field.dtype in (("int",), ("float",)):  # a Python number: a first reward of 0 promises no integers
            return changed(field, dtype=scalars.get(type(containers.get(record, path)), ("float", "int")))
        return field

    return Spec(map_fields(root, loosen)), frozenset(opaque - unseen)


def widen(spec: Spec, opaque: frozenset[Path], record: Any, layout: Layout) -> tuple[Spec, frozenset[Path]]:
    """What `learn` gave, made to describe `record` as well. Raises `ValueError` if no one spec describes both."""
    other, more = learn(record, layout)
    lost = set(opaque | more)

    def merge(a: Field | None, b: Field | None, path: Path) -> Field | None:
        if path in lost:
            return None
        if a is None or b is None or UNSEEN in (a, b):
            known = next((field for field in (a, b) if field not in (None, UNSEEN)), UNSEEN)
            return changed(known or UNSEEN, optional=True)
        if a.each is not None and b.fields is not None:
            each = a.each
            for key, field in b.fields.items():
                each = merge(each, field, (*path, key)) or each
            return changed(a, each=each)
        if a.fields is not None and b.fields is not None:
            merged = {
                key: merge(a.fields.get(key), b.fields.get(key), (*path, key))
                for key in {**a.fields, **b.fields}
            }
            kept = {key: field for key, field in merged.items() if field is not None}
            keeps_growing = len(kept) > max(len(a.fields), _MOST_MEMBERS)
            if keeps_growing and (shared := shared_by_members(kept)) is not None:
                return changed(a, fields={}, each=shared)
            return changed(a, fields=kept)
        if a.items is not None and b.items is not None and len(a.items) == len(b.items):
            items = [merge(*pair, (*path, at)) for at, pair in enumerate(zip(a.items, b.items, strict=True))]
            if None not in items:
                return changed(a, items=items)
        elif (
            a.dtype
            and b.dtype
            and len(a.shape) == len(b.shape)
            and ("string" in a.dtype) == ("string" in b.dtype)
        ):
            shape = [size if size == new else None for size, new in zip(a.shape, b.shape, strict=True)]
            return changed(a, dtype=tuple(dict.fromkeys((*a.dtype, *b.dtype))), shape=shape)
        lost.add(path)
        return None

    root = merge(spec.root, other.root, ())
    if root is None:
        raise ValueError("the records have nothing in common")
    return Spec(root), frozenset(lost)
