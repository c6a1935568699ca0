"""Specs over the whole format. Some data conforms to each of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from specguard.report.text import unknown
from specguard.spec import Field, Spec
from specguard.spec.model import RULES
from specguard.strategies.domains import CHARACTERS, TEXT
from specguard.strategies.drafts import can_make
from specguard.strategies.formats import COMPLEX_PARTS, FLOATS, INTEGERS, span, spelled_out

_DTYPES = (*FLOATS, "bool", *INTEGERS, *COMPLEX_PARTS, "string")
_FEATURES = (
    "groups",
    "tuples",
    "unions",
    "each",
    "optional",
    "extra",
    "bounds",
    "values",
    "non_finite",
    "dtype_choices",
    "empty",
    "open_axes",
    "devices",
    "roles",
    "any_names",
    "any_root",
)
_PLAIN_NAMES = st.sampled_from(["a", "b", "obs", "action", "reward", "state", "mask", "goal"])
#: Names that YAML, a dotted path or the format itself could take for something else.
_AWKWARD_NAMES = st.sampled_from(
    [
        "",
        "0",
        "1e3",
        "a.b",
        "a/b",
        "null",
        "~",
        "no",
        "true",
        "<<",
        "fields",
        "dtype",
        " x",
        "a: b",
        "#",
        "*a",
    ]
)
_AXIS_NAMES = ("n", "points", "joints")
_LEVELS = 3


def specs(*, dtypes: Iterable[str] | None = None, without: Iterable[str] = ()) -> st.SearchStrategy[Spec]:
    """Generate specs, to test code that should work for any of them. Some data fits each spec.

    Args:
        dtypes: The dtypes to use, such as `["float32", "int"]`. By default all that NumPy can make.
        without: Features to leave out, for a buffer that cannot store them: `"groups"`, `"tuples"`,
            `"unions"`, `"each"`, `"optional"`, `"extra"`, `"bounds"`, `"values"`, `"non_finite"`,
            `"dtype_choices"`, `"empty"`, `"open_axes"`, `"devices"`, `"roles"`, `"any_names"` or `"any_root"`.

    Returns:
        A Hypothesis strategy for `Spec` objects.

    Raises:
        hypothesis.errors.InvalidArgument: A feature is unknown.
        SpecError: A dtype is unknown.

    Example:
        >>> from hypothesis import given
        >>> @given(specguard.strategies.specs(dtypes=["float32"], without=["unions"]))
        ... def test_a_spec_survives_its_file(spec):
        ...     assert specguard.loads(specguard.dumps(spec)) == spec
        >>> test_a_spec_survives_its_file()
    """
    names = [name for name in _DTYPES if can_make(name, "numpy")]
    if dtypes is not None:
        names = spelled_out(Field(dtypes if isinstance(dtypes, str) else list(dtypes)).dtype)
    left_out = [without] if isinstance(without, str) else list(without)
    for feature in left_out:
        if feature not in _FEATURES:
            raise InvalidArgument(unknown("feature", feature, _FEATURES))
    # Leaving out any of these asks for the same keys in every record.
    if {"groups", "optional", "extra"} & set(left_out):
        left_out.append("each")
    CHARACTERS.validate()  # here, as its Unicode table would count towards the time of a draw
    return _specs(names, frozenset(left_out))


@st.composite
def _specs(draw: st.DrawFn, dtypes: list[str], without: frozenset[str]) -> Spec:
    return _Declarer(draw, dtypes, without, {}).spec()


@st.composite
def _fields(
    draw: st.DrawFn, dtypes: list[str], without: frozenset[str], dims: dict[str, int], level: int
) -> Field:
    """Drawn as an element of a list, a field is one piece that shrinking can delete."""
    return _Declarer(draw, dtypes, without, dims).field(level)


class _Declarer:
    def __init__(
        self, draw: st.DrawFn, dtypes: list[str], without: frozenset[str], dims: dict[str, int]
    ) -> None:
        self._draw, self._dtypes, self._without, self._dims = draw, dtypes, without, dims
        self._names = (
            _PLAIN_NAMES if "any_names" in without else _PLAIN_NAMES | _AWKWARD_NAMES | st.text(CHARACTERS)
        )

    def _uses(self, feature: str | None = None, one_in: int = 5) -> bool:
        """Each feature is a draw of its own that shrinks to "no"."""
        choices = [False] * (one_in - 1) + [True]
        return feature not in self._without and self._draw(st.sampled_from(choices))

    def spec(self) -> Spec:
        draw, top = self._draw, dict[str, Any]()
        if self._uses():
            self._dims = draw(st.dictionaries(st.sampled_from(_AXIS_NAMES), st.integers(1, 3), min_size=1))
        if self._uses("any_root", 8):
            root = self.field(1, may_be_optional=False)
        else:
            fields = self._children(1, 5)
            if self._uses("roles"):
                played, top["roles"] = self._roles()
                fields.update(played)
            root = Field(fields=fields, **self._group_keys())
        if self._uses():
            top["name"] = draw(self._names)
            top["sources"] = draw(
                st.lists(st.just("runs/latest.npz") | st.text(CHARACTERS, min_size=1), max_size=2)
            )
        if self._uses(one_in=8):
            top["rules"] = draw(
                st.dictionaries(st.sampled_from(RULES), st.booleans(), min_size=1, max_size=2)
            )
        return Spec(root, dims=self._dims, **top)

    def _children(self, level: int, most: int) -> dict[str, Field]:
        pairs = st.tuples(self._names, _fields(self._dtypes, self._without, self._dims, level))
        return dict(self._draw(st.lists(pairs, min_size=1, max_size=most)))

    def _device(self) -> str | None:
        return self._draw(st.sampled_from(["cpu", "any"])) if self._uses("devices", 12) else None

    def _group_keys(self) -> dict[str, Any]:
        return {"extra": "allow" if self._uses("extra") else "forbid", "device": self._device()}

    def field(self, level: int, may_be_optional: bool = True) -> Field:
        optional = may_be_optional and self._uses("optional", 8)
        nested = [
            kind for kind in ("groups", "tuples", "unions", "empty", "each") if kind not in self._without
        ]
        if not (nested and level < _LEVELS and self._uses(one_in=4)):
            return self._array(optional)
        kind = self._draw(st.sampled_from(nested))
        if kind == "each":
            named = self._children(level + 1, 2) if self._uses(one_in=4) else {}
            each = self._draw(_fields(self._dtypes, self._without, self._dims, level + 1))
            return Field(fields=named, each=each, optional=optional, device=self._device())
        inside = {} if kind == "empty" else self._children(level + 1, 3)
        if kind == "unions":
            return Field(one_of=inside, optional=optional, device=self._device())
        if kind == "tuples" or (kind == "empty" and self._uses("tuples")):
            return Field(items=list(inside.values()), optional=optional, device=self._device())
        return Field(fields=inside, optional=optional, **self._group_keys())

    def _array(self, optional: bool = False) -> Field:
        names = [self._draw(st.sampled_from(self._dtypes))]
        if self._uses("dtype_choices", 6):
            whole = [name for name in ("float", "int") if self._has_family(name)]
            options = st.sampled_from(whole + self._dtypes)
            names = self._draw(st.lists(options, min_size=1, max_size=3, unique=True))
        members = spelled_out(tuple(names))
        shape = [self._axis() for _ in range(self._draw(st.sampled_from([0, 1, 1, 2, 3])))]
        keys: dict[str, Any] = {"optional": optional, "device": self._device()}
        keys["finite"] = (
            self._draw(st.sampled_from([False, "allow_inf"])) if self._uses("non_finite", 5) else True
        )
        if members == ["string"] and self._uses("values", 2):
            keys["values"] = self._draw(st.lists(TEXT, min_size=1, max_size=3))
        elif not set(members) & {"string", *COMPLEX_PARTS}:
            keys.update(self._limits(names, shape))
        return Field(names, shape, **keys)

    def _has_family(self, name: str) -> bool:
        return all(member in self._dtypes or not can_make(member, "numpy") for member in spelled_out((name,)))

    def _axis(self) -> int | str | None:
        if self._dims and self._uses(one_in=3):
            return self._draw(st.sampled_from(list(self._dims)))
        if self._uses("open_axes"):
            return self._draw(st.sampled_from([None, *_AXIS_NAMES]))
        return 0 if self._uses("empty", 20) else self._draw(st.integers(1, 4))

    def _limits(self, names: list[str], shape: list[Any]) -> dict[str, Any]:
        numbers = _numbers(names)
        keys: dict[str, Any] = {}
        if self._uses("values", 6):
            keys["values"] = self._draw(st.lists(numbers, min_size=1, max_size=4))
        if not self._uses("bounds", 2):
            return keys
        listed: list[int] = []
        if shape and self._uses(one_in=3):
            tail = [self._dims.get(dim, dim) for dim in shape[-self._draw(st.integers(1, 2)) :]]
            listed = [dim if isinstance(dim, int) and dim and not self._uses() else 1 for dim in tail]
        # Each element's range takes in one of the allowed values, if there are any.
        inside = keys.get("values", [])[:1]
        cells = [[self._draw(numbers), self._draw(numbers), *inside] for _ in range(math.prod(listed))]
        for key in self._draw(st.sampled_from([("min", "max"), ("min",), ("max",)])):
            ends = [(min if key == "min" else max)(cell) for cell in cells]
            if self._uses(one_in=10) and set(spelled_out(tuple(names))) <= FLOATS.keys():
                ends[0] = -math.inf if key == "min" else math.inf
            keys[key] = np.array(ends, object).reshape(listed).tolist()
        return keys

    def _roles(self) -> tuple[dict[str, Field], dict[str, Any]]:
        flag = Field("bool" if "bool" in self._dtypes else self._dtypes[0], [1] if self._uses() else [])
        observation = self.field(_LEVELS - 1, may_be_optional=False)
        cast = {"observation": observation, "next_observation": observation}
        cast.update(action=self._array(), reward=self._array())
        if "string" not in (flag.dtype or ()):
            flag = Field(each=flag) if self._uses("each", 4) else flag
            cast.update(terminated=flag, truncated=flag, done=flag)
        if "float32" in self._dtypes:
            bounds: dict[str, Any] = {} if "bounds" in self._without else {"min": 0, "max": 1}
            cast["discount"] = Field("float32", **bounds)
        if "int32" in self._dtypes:
            step_type = Field("int32", values=None if "values" in self._without else [0, 1, 2])
            cast.update(step_type=step_type, next_step_type=step_type, episode_id=Field("int32"))
        chosen = [role for role in cast if not self._uses(one_in=4)]
        return {role: cast[role] for role in chosen}, {role: [role] for role in chosen}


def _numbers(names: list[str]) -> st.SearchStrategy[Any]:
    """Numbers that each of the dtypes, or one member of each family, can hold."""
    spans = [span({"float": "float64", "int": "int64"}.get(name, name)) for name in names]
    least, most = max(low for low, _ in spans), min(high for _, high in spans)
    small = st.integers(int(max(least, -10)), int(min(most, 10)))
    if set(spelled_out(tuple(names))) <= FLOATS.keys():
        return small | st.floats(-10, 10) | st.floats(least, most) | st.sampled_from([0.1, least, most])
    return small | st.integers(int(least), int(most)) | st.sampled_from([int(least), int(most)])
