"""A whole spec: the fields of one step, and what holds for all of them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from specguard.report import Path, SpecError
from specguard.report.text import dotted, escape, quote, unknown
from specguard.spec import spelling
from specguard.spec.editing import at, changed, map_fields
from specguard.spec.field import ANY, KEYS, Field, Frozen, as_field, children, to_plain, walk
from specguard.spec.spelling import under

VERSION = 1
ROLES = (
    "observation",
    "next_observation",
    "action",
    "reward",
    "terminated",
    "truncated",
    "done",
    "discount",
    "step_type",
    "next_step_type",
    "episode_id",
    "first",
    "timestamp",
    "step_index",
)
RULES = (
    "done_flags",
    "terminal_discount",
    "continuity",
    "auto_reset",
    "step_order",
    "episode_ids",
    "shared_memory",
    "reused_array",
    "filler_steps",
    "time_limit",
    "same_seed",
    "episode_bounds",
    "dead_field",
    "unwritten_rows",
    "capacity",
    "priorities",
    "sample_origin",
    "timestamps",
    "duplicate_episode",
    "action_lag",
    "frozen_field",
    "statistics",
)
#: The name of a rule from outside specguard. A spec may hold one that is not installed, and so loads anywhere.
OUTSIDE_RULE = re.compile(r"[a-z][a-z0-9_]*\.[a-z][a-z0-9_]*")
#: The roles that may be played by a group with one array for each agent.
PER_AGENT = ("terminated", "truncated", "done", "discount")
_TOP_KEYS = ("name", "dims", "roles", "rules", "sources")


class Spec(Frozen):
    """A description of one step of data: its fields, and what holds for all of them.

    Batch and time axes are not part of a spec. They are given to each check as `leading`. A spec cannot
    be changed, compares by value, and can be pickled.

    Args:
        fields: The step's fields by name. Each is a `Field`, a short form such as `"float32[4]"`, or a
            mapping of `Field`'s arguments. For a step that is one bare array, tuple or union, pass a
            single `Field` or short form.
        name: What messages call the spec.
        dims: Sizes for the axis names that shapes use, as in `{"joints": 7}`.
        roles: Which field plays which part, as in `{"observation": "obs"}`. A field is given by its
            dotted path or a list of keys. Roles turn on the rules that compare steps with each other.
        rules: Rules to turn off, as in `{"continuity": False}`.
        sources: The paths that `specguard check` reads when it is given none, relative to the spec file.
        extra: `"allow"` lets top-level keys through that the spec does not name. By default they are faults.
        device: The device that every array must be on, such as `"cpu"` or `"cuda"`.

    Attributes:
        root: The whole step as one `Field`.
        name: The name, or None.
        dims: The size of each named axis.
        roles: The path of each role's field, as a tuple of keys.
        rules: Whether each rule that was named is on.
        sources: The paths, as a tuple of strings.

    Raises:
        SpecError: An argument is wrong, such as an unknown dtype or a role for a field that does not exist.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[4]", "reward": "float32"}, roles={"reward": "reward"})
        >>> spec.fields["obs"].shape
        (4,)
        >>> spec.roles["reward"]
        ('reward',)
    """

    __module__ = "specguard"

    root: Field
    name: str | None
    dims: Mapping[str, int]
    roles: Mapping[str, Path]
    rules: Mapping[str, bool]
    sources: tuple[str, ...]
    #: The root with the sizes of `dims` filled in.
    _sized: Field
    #: The file that the spec was read from. It names the spec in messages and is no part of its value.
    _file: str | None
    _hash: int

    def __init__(
        self,
        fields: Mapping[str, Any] | Field | str,
        *,
        name: str | None = None,
        dims: Mapping[str, int] | None = None,
        roles: Mapping[str, str | Sequence[str | int]] | None = None,
        rules: Mapping[str, bool] | None = None,
        sources: Sequence[str | os.PathLike[str]] = (),
        extra: str | None = None,
        device: Any = None,
    ) -> None:
        root = Field(fields=fields) if isinstance(fields, Mapping) else as_field(fields)
        keys = {key: value for key, value in (("extra", extra), ("device", device)) if value is not None}
        root = changed(root, **keys) if keys else root
        if name is not None and not isinstance(name, str):
            raise SpecError(f"expected text, got {spelling.shown(name)}", ("name",))
        sizes = _section("dims", dims, _size)
        sized = map_fields(root, lambda _, field: _with_sizes(field, sizes))
        vars(self).update(
            root=root,
            name=name,
            dims=sizes,
            roles=_section("roles", roles, lambda role, value: _role(root, role, value)),
            rules=_section("rules", rules, _rule),
            sources=_sources(sources),
            _sized=sized,
            _file=None,
            _hash=hash(root),
        )

    @property
    def fields(self) -> Mapping[str, Field]:
        """The top-level fields by name; empty if the step is not a group."""
        return self.root.fields or MappingProxyType({})

    def __eq__(self, other: object) -> bool:
        keys = ("root", *_TOP_KEYS)
        return isinstance(other, Spec) and all(vars(self)[key] == vars(other)[key] for key in keys)

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return {"spec": to_document(self), "file": self._file}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(from_document(state["spec"], state["file"])))

    def __repr__(self) -> str:
        root = dict(self.fields) if self.root == Field(fields=self.fields) else self.root
        keys = "".join(f", {key}={value!r}" for key, value in to_document(self).items() if key in _TOP_KEYS)
        return f"Spec({root!r}{keys})"


def label(spec: Spec) -> str:
    """What messages call the spec."""
    if spec._file:
        return escape(os.path.basename(spec._file))
    return f"the spec {quote(spec.name)}" if spec.name else "the spec"


def with_root(spec: Spec, root: Field) -> Spec:
    """`spec` with other fields. Roles whose field is gone go too."""
    roles = {role: path for role, path in spec.roles.items() if may_play(role, at(root, path))}
    result = Spec(root, name=spec.name, dims=spec.dims, roles=roles, rules=spec.rules, sources=spec.sources)
    vars(result)["_file"] = spec._file
    return result


def to_document(spec: Spec) -> dict[str, Any]:
    """The spec as the file holds it, in built-in types only."""
    top = {
        "name": spec.name,
        "dims": dict(spec.dims) or None,
        "roles": dict(spec.roles) or None,
        "rules": dict(spec.rules) or None,
        "sources": spec.sources or None,
    }
    return {"version": VERSION, **{k: v for k, v in top.items() if v is not None}, **to_plain(spec.root)}


def from_document(document: Any, file: str | None = None) -> Spec:
    if not isinstance(document, Mapping):
        raise SpecError(f"a spec is a mapping with a `fields` key, got {spelling.shown(document)}")
    with under("version"):
        version = spelling.number(document.get("version", VERSION))
        if version > VERSION:
            raise SpecError(f"version {version} is newer than this specguard reads ({VERSION}); upgrade it")
        if version != VERSION:
            raise SpecError(f"there is no version {version}; the first is 1")
    known = ("version", "$schema", *_TOP_KEYS, *KEYS)
    for key in document:
        if key not in known:
            advice = "" if "fields" in document else " The fields of a step go under `fields:`."
            raise SpecError(unknown("key", key, known) + advice, (str(key),))
    root = {key: value for key, value in document.items() if key in KEYS}
    if not root.keys() & {"fields", "each", "dtype", "items", "one_of"}:
        raise SpecError("the spec has no `fields`")
    spec = Spec(as_field(root), **{key: document[key] for key in _TOP_KEYS if document.get(key) is not None})
    vars(spec)["_file"] = file
    return spec


def _section(key: str, source: Any, parse: Any) -> Mapping[str, Any]:
    if source is not None and not isinstance(source, Mapping):
        raise SpecError(f"expected a mapping, got {spelling.shown(source)}", (key,))
    parsed = {}
    for name, value in (source or {}).items():
        with under(key, str(name)):
            parsed[name] = parse(name, value)
    return MappingProxyType(parsed)


def _size(name: str, value: Any) -> int:
    size = spelling.dim(value)
    if not isinstance(name, str) or spelling.dim(name) != name or not isinstance(size, int):
        raise SpecError("expected an axis name with a size, such as `joints: 7`")
    return size


def _with_sizes(field: Field, sizes: Mapping[str, int]) -> Field:
    shape = tuple(sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in field.shape)
    for key, limit in (("min", field.min), ("max", field.max)):
        listed = () if limit is None else spelling.bound_shape(limit)
        for size, dim in zip(reversed(listed), reversed(shape), strict=False):
            if size != 1 and isinstance(dim, str):
                raise SpecError(f"a list of bounds needs the size of axis {quote(dim)} in `dims`", (key,))
    return field if shape == field.shape else changed(field, shape=shape)


def _role(root: Field, role: str, value: Any) -> Path:
    if role not in ROLES:
        raise SpecError(unknown("role", role, ROLES))
    if not isinstance(value, str | list | tuple):
        raise SpecError(f"expected a dotted path or a list of keys, got {spelling.shown(value)}")
    paths = [path for path, _ in walk(root) if path and ANY not in path]
    if isinstance(value, str):
        found = [path for path in paths if ".".join(map(str, path)) == value]
    else:
        keys = [str(key) if isinstance(key, str | int) else None for key in value]
        found = [path for path in paths if list(map(str, path)) == keys]
        value = ".".join(map(str, keys))
    if not found:
        raise SpecError(unknown("field", value, (".".join(map(str, path)) for path in paths)))
    if len(found) > 1:
        raise SpecError(
            f"{quote(value)} could be {dotted(found[0])} or {dotted(found[1])}; give a list of keys"
        )
    if not may_play(role, at(root, found[0])):
        group = ", or a group with one for each agent" if role in PER_AGENT else ""
        raise SpecError(f"{role} must be an array of numbers or booleans{group}")
    return found[0]


def may_play(role: str, field: Field | None) -> bool:
    if field is None or role in ("observation", "next_observation", "action", "reward"):
        return field is not None
    arrays = list(children(field).values()) if role in PER_AGENT and field.kind == "group" else [field]
    return bool(arrays) and all(
        array.dtype is not None and (role == "episode_id" or "string" not in array.dtype) for array in arrays
    )


def _rule(name: str, value: Any) -> bool:
    if name not in RULES and not (isinstance(name, str) and OUTSIDE_RULE.fullmatch(name)):
        raise SpecError(unknown("rule", name, RULES))
    return spelling.flag(value)


def _sources(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(source, str | os.PathLike) and source for source in values):
        raise SpecError("expected a list of paths", ("sources",))
    return tuple(map(os.fspath, values))
