"""The fast path: straight-line code that accepts records laid out like one that the engine passed.

It can only accept. Whatever it does not recognise gives False, and the engine decides. This file walks the
containers, and `fast_arrays` tests what is in them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from specguard.arrays import containers
from specguard.checking.codegen import Generated, Unsupported, tuple_of
from specguard.checking.fast_arrays import ArrayWriter
from specguard.checking.layout import Layout
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.field import is_blank

__all__ = ["Unsupported", "Writer", "generate", "tuple_of"]

_TEXT = frozenset({str})
#: Python refuses to compile loops that are nested much deeper.
_MOST_LOOPS = 8


def generate(root: Field, example: Any, layout: Layout, values: bool) -> Generated | None:
    """Under an `each`, the code loops over any keys. Where the members differ in form, it takes the example's keys."""
    for loops in (True, False):
        writer = Writer(layout, values, loops)
        try:
            writer.node(root, example, "record", ())
        except Unsupported:
            return None
        generated = writer.compile("record", "True")
        if not writer.has_looped or generated.accepts(example):
            break
    return generated


class Writer(ArrayWriter):
    def __init__(self, layout: Layout, values: bool, loops: bool = False) -> None:
        """With `loops`, the parts under an `each` have no variable of their own, so rules cannot refer to them."""
        super().__init__(layout, values)
        self._loops, self.has_looped = loops, False
        #: By path, the variable and the example of each part of the record.
        self.nodes: dict[Path, tuple[str, Any]] = {}
        #: By path, the variable of each group that is read as a dict.
        self.mappings: dict[Path, str] = {}
        #: The groups in which an accepted record may have keys that the spec does not declare.
        self.open_ended: set[Path] = set()

    def node(self, field: Field, value: Any, name: str, path: Path) -> None:
        self.nodes[path] = name, value
        if value is None:
            self.require(f"{name} is None")
            return
        if field.kind == "array":
            self.array(field, value, name, path)
        elif type(value) is not value.__class__:
            raise Unsupported  # a proxy's type says nothing of what it wraps
        elif field.items is not None or (is_blank(field) and containers.kind(value) is None):
            self.require(self.same_type(value, name), f"len({name}) == {len(value)}")
            for position, item in enumerate(field.items or ()):
                self.node(item, value[position], self.let(f"{name}[{position}]"), (*path, position))
        else:
            self.require(self.same_type(value, name))
            self._keyed(field, value, name, path)

    def node_from_variables(
        self, root: Field, example: Mapping[str, Any], variables: Mapping[str, str]
    ) -> None:
        """`node`, for a record that always has the example's keys, and a variable for each."""
        if root.fields is None or root.each is not None:
            raise Unsupported
        self.nodes[()] = "record", example
        if not example.keys() <= root.fields.keys():
            self.open_ended.add(())
        for key, child in root.fields.items():
            if key in example:
                self.node(child, example[key], variables[key], (key,))

    def _keyed(self, field: Field, value: Any, name: str, path: Path) -> None:
        given, fields = containers.keyed(value), field.fields or field.one_of or {}
        if given is None or (field.kind == "union" and len(given) != 1):
            raise Unsupported
        if field.each is not None:
            others = [key for key in given if key not in fields and (*path, key) not in self.layout.ignore]
            if others and self._may_loop(path):
                self._loop(field, given, others[0], name, path)
                return
            fields = {**fields, **dict.fromkeys(others, field.each)}
        if field.extra != "forbid" or not given.keys() <= fields.keys():
            self.open_ended.add(path)
        if containers.kind(value) == "namedtuple":  # its type fixes its keys
            access = {key: f"{name}[{position}]" for position, key in enumerate(given)}
        else:
            if given is not value:
                name = self.let(self._as_dict(value, given, name))
            self.mappings[path] = name
            access = {key: f"{name}[{self.constant(key)}]" for key in given if key in fields}
            if isinstance(value, dict) and given.keys() != value.keys():  # keys that are not text
                raise Unsupported
            if len(access) == len(given) and field.extra == "forbid":
                self.require(f"len({name}) == {len(given)}")  # with a lookup of each key, this fixes the keys
            elif field.extra == "forbid":
                self.require(f"{name}.keys() == {self.constant(frozenset(given))}")
            else:
                absent = frozenset(fields.keys() - given.keys())
                text_keys = f"{self.constant(_TEXT)}.issuperset(map(type, {name}))"
                self.require(f"{self.constant(absent)}.isdisjoint({name})", text_keys)
        for key, child in fields.items():
            if key in given:
                self.node(child, given[key], self.let(access[key]), (*path, key))

    def _may_loop(self, path: Path) -> bool:
        """One body serves all members, so no key may be ignored inside only some of them."""
        uneven = any(len(key) > len(path) + 1 and key[: len(path)] == path for key in self.layout.ignore)
        return self._loops and self._depth < _MOST_LOOPS and not uneven

    def _loop(self, field: Field, given: Mapping[str, Any], first: str, name: str, path: Path) -> None:
        """A group with `each`: its named fields, and then all other members as being like the `first`."""
        assert field.fields is not None and field.each is not None
        name = self.let(f"{self.constant(containers.keyed)}({name})")
        for key, child in field.fields.items():
            if key in given:
                self.node(child, given[key], self.let(f"{name}[{self.constant(key)}]"), (*path, key))
            else:
                self.require(f"{self.constant(key)} not in {name}")
        self._variables += 1
        member = f"v{self._variables}"
        self.lines.append(f"for key, {member} in {name}.items():")
        start, self.has_looped = len(self.lines), True
        if skipped := frozenset(field.fields).union(
            k[-1] for k in self.layout.ignore if k and k[:-1] == path
        ):
            self.lines.append(f"if key in {self.constant(skipped)}: continue")
        self._depth += 1
        self.node(field.each, given[first], member, (*path, first))
        self._depth -= 1
        self.lines[start:] = [f"    {line}" for line in self.lines[start:]]

    def _as_dict(self, value: Any, given: Mapping[str, Any], name: str) -> str:
        """The children of a container. Some hold them in a plain dict, which takes no Python call to read."""
        kind = containers.kind(value)
        if kind in ("batch", "namespace") and given is vars(value):
            return f"{name}.__dict__"
        inner = vars(value).get("_tensordict") if type(value).__name__ == "TensorDict" else None
        if type(inner) is dict and list(map(id, inner.values())) == list(map(id, given.values())):
            return f"{name}._tensordict"
        return f"{self.constant(containers.keyed)}({name})"
