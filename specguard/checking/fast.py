"""The fast path: straight-line code that accepts records laid out like one that the engine passed.

It can only accept. Whatever it does not recognise, and any exception, gives False, and the engine decides.
The source holds nothing but this file's own text and counters: keys, dtypes and bounds reach it as constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import NUMPY, PYTHON, Array, containers, describe, dtypes
from specguard.checking.context import Context
from specguard.checking.limits import SMALL, Limits, limits_of
from specguard.report import Path
from specguard.spec import Field

#: Every integer up to this size is exact in the dtype.
_EXACT_INTEGERS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


class Generated(NamedTuple):
    accepts: Callable[[Any], bool]
    #: Equal for two functions that accept the same records.
    layout: Any
    source: str


class _Unsupported(Exception):
    """The record holds something that is left to the engine."""


def generate(root: Field, example: Any, context: Context, values: bool) -> Generated | None:
    writer = _Writer(context, values)
    try:
        writer.node(root, example, "record", ())
    except _Unsupported:
        return None
    body = "\n".join(f"        {line}" for line in [*writer.lines, "return True"])
    source = f"def accepts(record):\n    try:\n{body}\n    except Exception:\n        return False\n"
    namespace = dict(writer.constants)
    exec(compile(source, "<specguard fast path>", "exec"), namespace)
    plain = tuple(c for c in writer.constants.values() if isinstance(c, type | np.dtype | str | frozenset))
    return Generated(namespace["accepts"], (source, tuple(map(repr, plain))), source)


class _Writer:
    def __init__(self, context: Context, values: bool) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._context, self._values = context, values
        self._variables = 0
        self._axes: dict[tuple[bool, str], str] = {}

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _let(self, expression: str) -> str:
        self._variables += 1
        self.lines.append(f"v{self._variables} = {expression}")
        return f"v{self._variables}"

    def _unless(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return False")

    def node(self, field: Field, value: Any, name: str, path: Path) -> None:
        if value is None:
            self._unless(f"{name} is None")
            return
        same_type = f"type({name}) is {self._constant(type(value))}"
        if field.kind == "array":
            self._array(field, value, name, same_type)
        elif type(value) is not value.__class__:
            raise _Unsupported  # a proxy's type says nothing of what it wraps
        elif field.items is not None or (field.fields == {} and containers.kind(value) is None):
            self._unless(same_type, f"len({name}) == {len(value)}")
            for position, item in enumerate(field.items or ()):
                self.node(item, value[position], self._let(f"{name}[{position}]"), (*path, position))
        else:
            self._unless(same_type)
            self._keyed(field, value, name, path)

    def _keyed(self, field: Field, value: Any, name: str, path: Path) -> None:
        given, fields = containers.keyed(value), field.fields or field.one_of or {}
        if given is None or (field.kind == "union" and len(given) != 1):
            raise _Unsupported
        if containers.kind(value) == "namedtuple":  # its type fixes its keys
            access = {key: f"{name}[{position}]" for position, key in enumerate(given)}
        else:
            if given is not value:
                name = self._let(f"{self._constant(containers.keyed)}({name})")
            access = {key: f"{name}[{self._constant(key)}]" for key in given if key in fields}
            if isinstance(value, dict) and given.keys() != value.keys():  # keys that are not text
                raise _Unsupported
            if len(access) == len(given) and field.extra == "forbid":
                self._unless(f"len({name}) == {len(given)}")  # with a lookup of each key, this fixes the keys
            elif field.extra == "forbid":
                self._unless(f"{name}.keys() == {self._constant(frozenset(given))}")
            else:
                absent = frozenset(fields.keys() - given.keys())
                self._unless(
                    f"{self._constant(absent)}.isdisjoint({name})", f"{self._constant(_text_keys)}({name})"
                )
        for key, child in fields.items():
            if key in given:
                self.node(child, given[key], self._let(access[key]), (*path, key))

    def _array(self, field: Field, value: Any, name: str, same_type: str) -> None:
        array = describe(value)
        if (
            array is None
            or array.hidden
            or array.dtype in ("string", "object")
            or array.dtype in dtypes.COMPLEX
        ):
            raise _Unsupported
        if array.backend is PYTHON:
            self._unless(same_type)
            self._python_scalar(field, value, name)
            return
        if isinstance(value, np.generic):  # its type fixes its dtype and shape
            self._unless(same_type)
        elif type(value) in (np.ndarray, np.memmap):
            # Built-in dtypes are single objects, except in arrays that were unpickled.
            dtype = self._constant(np.dtype(value.dtype.type))
            self._unless(
                same_type, f"({name}.dtype is {dtype} or {name}.dtype == {dtype})", *self._shape(field, name)
            )
        elif array.backend.name == "torch" and (array.device == "cpu" or not self._values):
            place = (
                f"{name}.is_cpu"
                if array.device == "cpu"
                else f"{name}.device == {self._constant(value.device)}"
            )
            tests = [same_type, f"{name}.dtype is {self._constant(value.dtype)}", place]
            tests += [f"not {name}.requires_grad"] if self._context.autograd else []
            self._unless(*tests, *self._shape(field, name))
        else:
            raise _Unsupported
        limits = limits_of(field, array.dtype)
        if self._values and limits.needed:
            self._scan(limits, array, name, (*self._context.leading, *field.shape))

    def _shape(self, field: Field, name: str) -> list[str]:
        """The tests of an array's shape. The first array to show a named axis sets its size."""
        leading = self._context.leading
        pattern = (*leading, *field.shape)
        if all(isinstance(dim, int) for dim in pattern):
            return [f"{name}.shape == {self._constant(pattern)}" if pattern else f"not {name}.ndim"]
        sizes = []
        for axis, dim in enumerate(pattern):
            if isinstance(dim, int):
                sizes.append(self._constant(dim))
            elif dim is None:
                sizes.append(f"{name}.shape[{axis}]")
            elif (key := (axis < len(leading), dim)) in self._axes:
                sizes.append(self._axes[key])
            else:
                self._axes[key] = f"n{len(self._axes)}"
                sizes.append(f"({self._axes[key]} := {name}.shape[{axis}])")
        return [f"{name}.shape == ({', '.join(sizes)},)"]

    def _python_scalar(self, field: Field, value: Any, name: str) -> None:
        allowed = dtypes.members(field.dtype or ())
        dtype = dtypes.fitting(value, allowed)
        # A value that fits an earlier dtype of a list would be judged in that one, with other rounding.
        bounded = field.min is not None or field.max is not None or field.values is not None
        if dtype is None or type(value) not in (bool, int, float) or (bounded and dtype != allowed[0]):
            raise _Unsupported
        stored_as = dict(self._context.scalars).get(type(value), dtype)
        if type(value) is not bool:
            spans = [_span(type(value), held_in) for held_in in (dtype, stored_as)]
            low, high = max(span[0] for span in spans), min(span[1] for span in spans)
            self._unless(f"{self._constant(low)} <= {name} <= {self._constant(high)}")
        if self._values and bounded:
            limits = limits_of(field, dtype)
            # The bounds are numbers of the dtype, so rounding cannot take a value past them.
            self._unless(self._in_limits(limits, name))

    def _in_limits(self, limits: Limits, number: str) -> str:
        tests = []
        if limits.allowed is not None:
            passing = [value for value in limits.allowed if limits.passes(np.asarray(value))]
            tests.append(f"{number} in {self._constant(frozenset(value.item() for value in passing))}")
        elif limits.low is not None and limits.high is not None and limits.passes(limits.low):
            tests.append(
                f"{self._constant(limits.low.item())} <= {number} <= {self._constant(limits.high.item())}"
            )
        else:
            raise _Unsupported
        return " and ".join(tests)

    def _scan(self, limits: Limits, array: Array, name: str, pattern: tuple[Any, ...]) -> None:
        is_numpy = array.backend is NUMPY
        plain = type(array.value) is np.ndarray and array.dtype != "bfloat16"
        host = name if plain else f"{self._constant(array.backend.to_numpy)}({name})"
        whole = f"{self._constant(limits.passes)}({host})"
        fixed = all(isinstance(dim, int) for dim in pattern)
        flat = f"{name}.tolist()" if len(pattern) == 1 else f"{host}.ravel().tolist()"
        per_element = limits.low is not None and not limits.uniform
        if (fixed and math.prod(pattern) > SMALL) or (per_element and not (fixed and limits.by_extremes)):
            self._unless(whole)
        elif per_element:
            low, high = (np.broadcast_to(b, pattern).ravel().tolist() for b in (limits.low, limits.high))  # type: ignore[arg-type]
            self.lines.append(
                f"for low, x, high in zip({self._constant(low)}, {flat}, {self._constant(high)}):"
            )
            self.lines.append("    if not low <= x <= high: return False")
        elif not pattern:
            as_float = array.dtype in dtypes.FLOAT_MAX and isinstance(array.value, np.generic)
            self._unless(self._in_limits(limits, f"float({name})" if as_float else f"{name}.item()"))
        elif limits.allowed is None and not is_numpy and not fixed:
            self._unless(whole)  # a batch: torch's own tolist costs more than a view for NumPy
        else:
            loop = [f"for x in {flat}:", f"    if not {self._in_limits(limits, 'x')}: return False"]
            if not fixed:
                size = f"{name}.size" if is_numpy else f"{name}.numel()"
                loop = [
                    f"if {size} <= {SMALL}:",
                    *(f"    {line}" for line in loop),
                    f"elif not {whole}: return False",
                ]
            self.lines += loop


def _text_keys(mapping: dict[Any, Any]) -> bool:
    return all(type(key) is str for key in mapping)


def _span(kind: type, dtype: str) -> tuple[float, float]:
    """A range in which every Python number of this kind is finite and fits the dtype."""
    if dtype in dtypes.INT_RANGE:
        return dtypes.INT_RANGE[dtype]
    if dtype not in dtypes.FLOAT_MAX:
        raise _Unsupported
    edge = dtypes.FLOAT_MAX[dtype] if kind is float else _EXACT_INTEGERS[dtype]
    return -edge, edge
