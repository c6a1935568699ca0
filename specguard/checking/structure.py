"""Matching a record's containers to the spec's, down to the arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specguard.arrays import Array, Shape, containers, describe, dtypes, ragged, sketch
from specguard.checking import hints
from specguard.checking.layout import Layout
from specguard.report import Path, Violation
from specguard.report.text import nearest, quote
from specguard.spec import Field
from specguard.spec.field import is_blank

_MOST_SUGGESTIONS = 50


@dataclass(slots=True)
class Leaf:
    """An array of the record, beside the field that describes it."""

    path: Path
    field: Field
    array: Array
    #: The device that the field, or the nearest group above it, asks for.
    device: str | None
    #: Where the record has rows of different sizes, or a list. `array` is then their values, joined.
    rows: ragged.Ragged | None = None
    #: The members of a lazy stack that lack it, and may not.
    missing_in: Sequence[ragged.Index] = ()

    @property
    def shape(self) -> Shape | None:
        """The shape in the record."""
        return self.array.shape if self.rows is None else self.rows.shape


class Walk:
    """The leaves of one record, and the faults of its structure."""

    def __init__(self, root: Field, record: Any, layout: Layout) -> None:
        self.leaves: list[Leaf] = []
        self.faults: list[Violation] = []
        self.unchecked: list[tuple[Path, str]] = []
        self._layout = layout
        #: A batch whose rows differ in size has not been stacked, so its other fields may be lists too.
        self._is_unstacked = False
        self._visit(root, record, (), None)
        if self.faults and layout.leading and any(_is_list(leaf, record) for leaf in self.leaves):
            self.leaves, self.faults, self.unchecked, self._is_unstacked = [], [], [], True
            self._visit(root, record, (), None)
        self.faults += [
            replace(missing(leaf.field, leaf.path), index=leaf.missing_in[0])
            for leaf in self.leaves
            if leaf.missing_in and not layout.partial
        ]

    def _visit(self, field: Field, value: Any, path: Path, device: str | None, is_each: bool = False) -> None:
        first = len(self.leaves)
        self._match(field, value, path, field.device or device)
        if (field.optional or is_each) and (inside := self.leaves[first:]):
            # A member of a lazy stack may lack all of this field, but not a part of it.
            absent = set.intersection(*(set(leaf.rows.gaps if leaf.rows else ()) for leaf in inside))
            for leaf in inside:
                leaf.missing_in = [row for row in leaf.missing_in if row not in absent]

    def _match(self, field: Field, value: Any, path: Path, device: str | None) -> None:
        if value is None:
            if not (field.optional or is_blank(field) or (self._layout.partial and path)):
                self._wrong(field, value, path, "None in place of data")
        elif field.kind == "array":
            array = describe(value)
            is_uneven = array is not None and array.backend is ragged.BACKEND
            if (is_uneven or self._takes_list(field, value)) and self._rows(field, value, path, device):
                return
            if array is None:
                self._wrong(field, value, path, "something else in place of an array")
            else:
                self.leaves.append(Leaf(path, field, array, device))
        elif field.fields is not None:
            self._group(field, field.fields, value, path, device)
        elif field.items is not None:
            if not isinstance(value, tuple | list):
                self._wrong(field, value, path, "something else in place of a tuple")
            elif len(value) != len(field.items):
                self._wrong(field, value, path, "a tuple of the wrong length")
            else:
                for position, item in enumerate(field.items):
                    self._visit(item, value[position], (*path, position), device)
        elif field.one_of is not None:
            branch = _branch(field.one_of, value)
            if branch is None:
                self._wrong(field, value, path, "no single branch of its union")
            else:
                self._visit(field.one_of[branch[0]], branch[1], (*path, branch[0]), device)

    def _takes_list(self, field: Field, value: Any) -> bool:
        return self._layout.lists and ragged.is_list(value) and (self._is_unstacked or has_open_axis(field))

    def _rows(self, field: Field, value: Any, path: Path, device: str | None) -> bool:
        rows = ragged.read(value, dtypes.members(field.dtype or ()), (*self._layout.leading, *field.shape))
        if rows is None:
            return False
        self.leaves.append(Leaf(path, field, rows.flat, device, rows, rows.gaps))
        # Joining the rows has moved the elements along the fixed axes in front of an uneven one.
        ends = zip(reversed(field.shape), reversed(rows.shape), reversed(rows.flat.shape or ()), strict=False)
        is_moved = any(isinstance(dim, int) and size == dim != joined for dim, size, joined in ends)
        if is_moved and tuple in (type(field.min), type(field.max)):
            self.unchecked.append((path, f"a list of bounds, on {ragged.UNEVEN}"))
        return True

    def in_rows(self, faults: Iterable[Violation]) -> Iterator[Violation]:
        """Faults in the leaves' values, each at its place in the record."""
        uneven = {leaf.path: leaf.rows for leaf in self.leaves if leaf.rows is not None}
        for fault in faults:
            rows = uneven.get(fault.path)
            yield (
                fault
                if rows is None or fault.index is None
                else replace(fault, index=rows.locate(fault.index))
            )

    def _group(
        self, group: Field, fields: Mapping[str, Field], value: Any, path: Path, device: str | None
    ) -> None:
        given = containers.keyed(value)
        if given is None:
            if not (is_blank(group) and isinstance(value, tuple | list) and len(value) == 0):
                self._wrong(group, value, path, "something else in place of a group")
            return
        absent = []
        for name, field in fields.items():
            if name in given:
                self._visit(field, given[name], (*path, name), device)
            else:
                absent.append(name)
        strays = [name for name in given if name not in fields and (*path, name) not in self._layout.ignore]
        if group.each is not None:
            for name in strays:
                self._visit(group.each, given[name], (*path, name), device, is_each=True)
            strays = []
        meant = {name: nearest(name, absent[:200]) for name in strays[:_MOST_SUGGESTIONS] if absent}
        slips = {right: wrong for wrong, right in meant.items() if right is not None}
        for name in absent:
            if not (fields[name].optional or self._layout.partial):
                self.faults.append(missing(fields[name], (*path, name), slips.get(name)))
        for name in strays if group.extra == "forbid" else ():
            right = meant.get(name)
            hint = f"Did you mean {quote(right)}?" if right is not None else hints.UNEXPECTED
            got = sketch(given[name])
            problem = "no place in the spec"
            self.faults.append(
                Violation("unexpected_field", (*path, name), "nothing", got, hint, None, problem)
            )

    def _wrong(self, field: Field, value: Any, path: Path, problem: str) -> None:
        hint = hints.structure(field, value)
        self.faults.append(Violation("structure", path, str(field), sketch(value), hint, None, problem))


def _is_list(leaf: Leaf, record: Any) -> bool:
    return leaf.rows is not None and ragged.is_list(containers.get(record, leaf.path))


def has_open_axis(field: Field) -> bool:
    return not all(isinstance(dim, int) for dim in field.shape)


def missing(field: Field, path: Path, slip: str | None = None) -> Violation:
    hint = (
        hints.MISSING
        if slip is None
        else f"The record has {quote(slip)}, which looks like a misspelling of it."
    )
    return Violation("missing_field", path, str(field), "nothing", hint, None, "no value in the record")


def _branch(branches: Mapping[str, Field], value: Any) -> tuple[str, Any] | None:
    given = containers.keyed(value)
    if given is None:
        # Gymnasium's OneOf gives (index, value).
        index = describe(value[0]) if isinstance(value, tuple) and len(value) == 2 else None
        if index is None or index.shape != () or "int" not in index.dtype or index.hidden:
            return None
        number = index.numpy().item()
        given = {str(number): value[1]} if abs(number) < 2**64 else {}
    elif len(given) > 1 and containers.kind(value) in ("namedtuple", "dataclass"):
        given = {name: item for name, item in given.items() if item is not None}  # these cannot omit a key
    return next(iter(given.items())) if len(given) == 1 and given.keys() <= branches.keys() else None
