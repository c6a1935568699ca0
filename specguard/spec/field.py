"""One field of a spec: an array, a group, a tuple or a union."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NoReturn

import numpy as np

from specguard.arrays import dtypes
from specguard.report import Path, SpecError
from specguard.report.text import brackets, listing, nearest, unknown
from specguard.spec import spelling
from specguard.spec.spelling import Bound, Dim, Finite, under

MAX_LEVELS = 32
MAX_FIELDS = 10_000
TOO_DEEP = f"fields are nested more than {MAX_LEVELS} levels deep"
TOO_MANY = f"the spec has more than {MAX_FIELDS:,} fields"

Kind = Literal["array", "group", "tuple", "union"]
#: The key that makes a field of each kind, then the other keys that the kind takes.
_KEYS: dict[Kind, tuple[str, ...]] = {
    "array": ("dtype", "shape", "min", "max", "values", "finite", "device", "optional"),
    "group": ("fields", "each", "extra", "device", "optional"),
    "tuple": ("items", "device", "optional"),
    "union": ("one_of", "device", "optional"),
}
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(key for keys in _KEYS.values() for key in keys),
    "shape": (),
    "finite": True,
    "optional": False,
    "extra": "forbid",
}
KEYS = tuple(_DEFAULTS)
#: What Gymnasium, dm_env and JSON Schema call the same things.
_OTHER_WORDS = {"low": "min", "high": "max", "minimum": "min", "maximum": "max", "enum": "values"}


class _AnyKey(str):
    """Reads as `*`, and equals no key of the user's, not even that one."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> str:
        return "ANY"


#: In the paths of a spec, it stands for all the keys that a group's `each` describes.
ANY = _AnyKey("*")


class Frozen:
    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name)


class Field(Frozen):
    """One part of a step: an array, a group of named fields, a tuple, or a union of alternatives.

    The arguments are the keys of a spec file. `dtype` makes an array, `fields` or `each` a group, `items` a
    tuple, and `one_of` a union. A field inside another is given as a `Field`, a short form such as
    `"float32[3]"`, a mapping of these arguments, or a `Spec`. A field cannot be changed, and compares by value.

    Args:
        dtype: An array's dtype, by name or as a framework's own object. `"float"` and `"int"` allow any
            width, and a list allows each of its dtypes. A short form gives the shape too.
        shape: The array's axes in one step. Each is a size, None for any size, or a name, which stands for
            one size wherever it recurs.
        min: The least value allowed: a number, or nested lists that broadcast to the shape.
        max: The greatest value allowed, likewise.
        values: A list of the only values allowed.
        finite: True forbids NaN and infinity, `"allow_inf"` forbids only NaN, and False allows both.
        device: The device of this field and of all inside it, such as `"cpu"`, `"cuda:1"` or `"any"`.
        optional: Whether the field may be absent or None.
        extra: `"allow"` lets a group have keys that it does not name. They are not checked.
        fields: A group's fields by name.
        each: The field of every key that `fields` does not name, for a group whose keys vary, as agents do.
        items: A tuple's fields, in order.
        one_of: A union's alternatives by name. The data holds exactly one of them.

    Attributes:
        kind: `"array"`, `"group"`, `"tuple"` or `"union"`. Each argument is an attribute too, in one standard
            form: `dtype` is a tuple of names, `shape` is a tuple, and the fields inside are `Field` objects.

    Raises:
        SpecError: An argument is wrong, or does not go with another, such as `min` with `fields`.

    Example:
        >>> from specguard import Field
        >>> Field("float32[3]", min=0) == Field(np.float32, (3,), min=0)
        True
        >>> camera = Field(fields={"image": "uint8[64, 64, 3]", "depth": Field("float32", optional=True)})
        >>> camera.kind, camera.fields["image"].shape
        ('group', (64, 64, 3))
    """

    __module__ = "specguard"

    kind: Kind
    dtype: tuple[str, ...] | None
    shape: tuple[Dim, ...]
    min: Bound | None
    max: Bound | None
    values: tuple[Any, ...] | None
    finite: Finite
    device: str | None
    optional: bool
    extra: str
    fields: Mapping[str, Field] | None
    each: Field | None
    items: tuple[Field, ...] | None
    one_of: Mapping[str, Field] | None
    _count: int
    _levels: int

    def __init__(
        self,
        dtype: Any = None,
        shape: Any = (),
        *,
        min: Any = None,
        max: Any = None,
        values: Any = None,
        finite: Finite = True,
        device: Any = None,
        optional: bool = False,
        extra: str = "forbid",
        fields: Mapping[str, Any] | None = None,
        each: Any = None,
        items: Sequence[Any] | None = None,
        one_of: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = locals()
        given = {key: arguments[key] for key in KEYS if not _is_default(key, arguments[key])}
        self._fill(given, 0)

    def _fill(self, given: Mapping[str, Any], level: int) -> None:
        kind = _kind_of(given)
        own = vars(self)
        own.update(_DEFAULTS, kind=kind, _count=0, _levels=0)
        for key, parse in (("optional", spelling.flag), ("device", spelling.device), ("extra", _extra)):
            if given.get(key) is not None:
                with under(key):
                    own[key] = parse(given[key])
        if kind == "array":
            own.update(_array_keys(given))
            check_bounds(self)
        else:
            key = _KEYS[kind][0]
            with under(key):
                own[key] = self._adopt(kind, given.get(key, {}), level)
        if "each" in given:
            with under("each"):
                if self.extra == "allow":
                    raise SpecError("'each' describes all other keys, so it does not go with `extra: allow`")
                own["each"] = self._child(given["each"], level)

    def _adopt(self, kind: Kind, source: Any, level: int) -> Any:
        if kind == "tuple" and not isinstance(source, list | tuple):
            raise SpecError(f"expected a list of fields, got {spelling.shown(source)}")
        if kind != "tuple" and not isinstance(source, Mapping):
            empty = "; an empty group is written `fields: {}`" if source is None else ""
            raise SpecError(f"expected a mapping of names to fields, got {spelling.shown(source)}{empty}")
        if kind == "union" and not source:
            raise SpecError("a union needs at least one branch")
        children = {}
        for name, value in enumerate(source) if kind == "tuple" else source.items():
            if kind != "tuple" and not isinstance(name, str):
                raise SpecError(f"a field's name is text, got {spelling.shown(name)}")
            with under(name):
                children[name] = self._child(value, level)
        return tuple(children.values()) if kind == "tuple" else MappingProxyType(children)

    def _child(self, source: Any, level: int) -> Field:
        inner = as_field(source, level + 1)
        vars(self).update(_count=self._count + inner._count + 1, _levels=max(self._levels, inner._levels + 1))
        if self._count > MAX_FIELDS or self._levels > MAX_LEVELS:
            raise SpecError(TOO_MANY if self._count > MAX_FIELDS else TOO_DEEP)
        return inner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and all(vars(self)[key] == vars(other)[key] for key in KEYS)

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape, self.optional, frozenset(children(self).items())))

    def __getstate__(self) -> dict[str, Any]:
        return to_plain(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._fill(state, 0)

    def __repr__(self) -> str:
        keys = {
            key: dict(value) if isinstance(value, Mapping) else value for key, value in set_keys(self).items()
        }
        return f"Field({', '.join(f'{key}={value!r}' for key, value in keys.items())})"

    def __str__(self) -> str:
        if self.dtype is not None:
            return "|".join(self.dtype) + (brackets(self.shape) if self.shape else "")
        if self.items is not None:
            return f"a tuple of {len(self.items)}"
        if self.one_of is not None:
            return f"one of {listing(self.one_of, 4)}"
        if self.each is not None:
            named = f"{listing(self.fields, 4)} and " if self.fields else ""
            return f"a group with {named}any keys, each {self.each}"
        if self.fields:
            return f"a group with {listing(self.fields, 4)}"
        return "any group" if self.extra == "allow" else "an empty group"


def as_field(value: Any, level: int = 0) -> Field:
    if level > MAX_LEVELS:
        raise SpecError(TOO_DEEP)
    if isinstance(value, Field):
        return value
    if isinstance(getattr(value, "_sized", None), Field):  # a Spec
        return value._sized
    field = Field.__new__(Field)
    if isinstance(value, Mapping):
        field._fill(value, level)
    elif value is None or isinstance(value, list | tuple):
        advice = "" if value is None else "; a tuple is written `items: [...]`"
        raise SpecError(f"expected a field such as float32[3], got {spelling.shown(value)}{advice}")
    else:
        try:
            field._fill({"dtype": value}, level)
        except SpecError as error:  # the short form has no keys to point at
            raise SpecError(error.problem) from None
    return field


def children(field: Field) -> Mapping[Any, Field]:
    """The fields directly inside, by name or position. That of `each` comes last, as `ANY`."""
    if field.each is not None:
        return {**(field.fields or {}), ANY: field.each}
    return dict(enumerate(field.items)) if field.items is not None else field.fields or field.one_of or {}


def child(field: Field, key: str | int) -> Field | None:
    """The field that describes what a record has under `key`."""
    if field.each is not None:
        return (field.fields or {}).get(key, field.each) if isinstance(key, str) else None
    return children(field).get(key)


def is_blank(field: Field) -> bool:
    """Whether it is a group that describes no key. Such a one also takes `()` and None."""
    return field.fields == {} and field.each is None


def with_children(field: Field, inner: Mapping[Any, Any]) -> dict[str, Any]:
    """The keys that give a field of this kind these children."""
    if field.kind == "tuple":
        return {"items": list(inner.values())}
    named = {key: value for key, value in inner.items() if key is not ANY}
    return {_KEYS[field.kind][0]: named, **({"each": inner[ANY]} if ANY in inner else {})}


def walk(field: Field, path: Path = ()) -> Iterator[tuple[Path, Field]]:
    """`field` and every field inside it, with their paths, in the spec's order."""
    yield path, field
    for key, inner in children(field).items():
        yield from walk(inner, (*path, key))


def set_keys(field: Field) -> dict[str, Any]:
    """The keys that differ from their defaults."""
    return {key: vars(field)[key] for key in _KEYS[field.kind] if not _is_default(key, vars(field)[key])}


def to_plain(field: Field) -> dict[str, Any]:
    """The field in the file's long form, as built-in types only."""
    plain = set_keys(field)
    if field.kind != "array":
        plain |= with_children(field, {key: to_plain(inner) for key, inner in children(field).items()})
    return plain


def child_key(field: Field) -> str:
    """The key under which a field that is no array keeps its children."""
    return _KEYS[field.kind][0]


def place_in_file(field: Field, key: str | int) -> Path:
    """The keys of the spec file that lead from a field to one of its children."""
    return ("each",) if key is ANY else (child_key(field), key)


def _is_default(key: str, value: Any) -> bool:
    return type(value) is type(_DEFAULTS[key]) and value == _DEFAULTS[key]


def _extra(value: Any) -> str:
    return spelling.choice(value, "setting", ("forbid", "allow"))


def _kind_of(given: Mapping[str, Any]) -> Kind:
    kinds = [kind for kind, keys in _KEYS.items() if keys[0] in given]
    if not kinds and "each" in given:
        kinds = ["group"]
    for key in given:
        if key not in KEYS:
            if key in _OTHER_WORDS:
                raise SpecError(f"unknown key '{key}'. Did you mean '{_OTHER_WORDS[key]}'?", (key,))
            advice = "" if kinds or nearest(key, KEYS) else " The fields of a group go under `fields:`."
            raise SpecError(unknown("key", key, KEYS) + advice, (str(key),))
    if not kinds:
        raise SpecError("a field needs one of dtype, fields, each, items or one_of")
    for key in given:
        if key not in _KEYS[kinds[0]]:
            maker = next(own for own in _KEYS[kinds[0]] if own in given)
            raise SpecError(f"'{key}' does not go with '{maker}'", (key,))
    return kinds[0]


def _array_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    dtype, keys = given["dtype"], dict[str, Any]()
    with under("dtype"):
        if isinstance(dtype, str):
            dtype, short = spelling.short_form(dtype)
            keys["shape"] = spelling.shape(short)
        names = keys["dtype"] = spelling.dtype_names(dtype)
    if "shape" in given:
        with under("shape"):
            if keys.get("shape"):
                raise SpecError("the shape is given twice, here and in the dtype")
            keys["shape"] = spelling.shape(given["shape"])
    if given.get("finite") is not None:
        with under("finite"):
            keys["finite"] = spelling.finite(given["finite"])
    for key in ("min", "max"):
        if given.get(key) is not None:
            with under(key):
                keys[key] = spelling.bound(given[key], names)
                _check_held(np.array(keys[key], object).ravel().tolist(), names)
    if given.get("values") is not None:
        with under("values"):
            keys["values"] = _values(given["values"], names)
    return keys


def _values(source: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    if isinstance(source, np.ndarray | set | frozenset | range):
        source = source.ravel().tolist() if isinstance(source, np.ndarray) else sorted(source)
    if not isinstance(source, list | tuple) or not source:
        raise SpecError(f"expected a list of at least one value, got {spelling.shown(source)}")
    if names == ("string",):
        if not all(isinstance(value, str) for value in source):
            raise SpecError("the values of a string field are text")
        return tuple(dict.fromkeys(map(str, source)))
    values = tuple(dict.fromkeys(map(spelling.number, source)))
    _check_held(values, names)
    return values


def _check_held(numbers: Sequence[Any], names: tuple[str, ...]) -> None:
    for name in names:
        if name == "string" or name in dtypes.COMPLEX:
            raise SpecError(f"a {name} field cannot be compared with numbers")
        for number in set(numbers):
            if not any(dtypes.in_range(member, number) for member in dtypes.members((name,))):
                low, high = dtypes.INT_RANGE.get(name, (None, None))
                span = "" if low is None else f", only whole numbers from {low} to {high}"
                advice = "; leave the bound out for no limit" if abs(number) > 1e30 else ""
                raise SpecError(f"{name} cannot hold {number!r}{span}{advice}")


def check_bounds(field: Field) -> None:
    """Refuse bounds that do not fit the shape, or that leave no value possible."""
    for key, limit in (("min", field.min), ("max", field.max)):
        shape = () if limit is None else spelling.bound_shape(limit)
        pairs = zip(reversed(shape), reversed(field.shape), strict=False)
        # A named axis may get its size from the spec's `dims`, which checks it then.
        if len(shape) > len(field.shape) or any(
            n not in (1, dim) and not isinstance(dim, str) for n, dim in pairs
        ):
            raise SpecError(f"a list of shape {brackets(shape)} does not fit {brackets(field.shape)}", (key,))
    if field.min is None and field.max is None:
        return
    low = np.array(-math.inf if field.min is None else field.min, object)
    high = np.array(math.inf if field.max is None else field.max, object)
    try:
        pairs = np.broadcast(low, high)  # type: ignore[assignment]
    except ValueError:
        raise SpecError("min and max have shapes that do not fit each other", ("max",)) from None
    if np.broadcast(low, high).size > max(10**6, low.size, high.size):
        raise SpecError("min and max span more than 1,000,000 elements", ("max",))
    for least, most in pairs:
        if least > most:  # type: ignore[operator]
            raise SpecError(f"min {least!r} is above max {most!r}", ("min",))
    if field.values and not any(((low <= value) & (value <= high)).all() for value in field.values):
        raise SpecError("none of the values lies between min and max", ("values",))
