"""The fast path's tests of one array or number: its type, dtype, shape, device and values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from specguard.arrays import NUMPY, PYTHON, Array, compiled, describe, devices, dtypes
from specguard.checking.codegen import FunctionWriter, Unsupported
from specguard.checking.layout import Layout
from specguard.checking.limits import MEDIUM, SMALL, Limits, limits_of
from specguard.report import Path
from specguard.spec import Field

#: Every integer up to this size is exact in the dtype.
_EXACT_INTEGERS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


class ArrayWriter(FunctionWriter):
    def __init__(self, layout: Layout, values: bool) -> None:
        super().__init__()
        self.layout, self._values = layout, values
        #: By path, the variable of NumPy's view of a tensor, where one was taken.
        self.views: dict[Path, str] = {}
        #: Whether the example has values on an accelerator, which a deferred check reads later.
        self.leaves_values_unread = False
        #: The arrays whose shape is the same in every accepted record.
        self.fixed: set[Path] = set()
        #: The variable that holds the size of each named axis.
        self._axes: dict[tuple[bool, str], str] = {}
        #: The number of loops around the line that is being written.
        self._depth = 0

    def array(self, field: Field, value: Any, name: str, path: Path) -> None:
        """Require the variable `name` to hold an array like `value` that conforms to `field`."""
        array, same_type = describe(value), self.same_type(value, name)
        if array is None or array.hidden or array.dtype in ("string", "object", *dtypes.COMPLEX):
            raise Unsupported
        if array.backend is PYTHON:
            self.require(same_type)
            self._python_scalar(field, value, name)
            return
        limits, pattern = limits_of(field, array.dtype), (*self.layout.leading, *field.shape)
        scans = self._values and limits.needed and array.device == "cpu"
        if _size(pattern) is not None:
            self.fixed.add(path)
        if type(value) is np.ndarray:
            self._ndarray(field, value, name, limits if scans else None, [same_type])
            return
        self.require(same_type)
        if array.backend.name == "torch" and self._is_worth_a_view(array, scans, _size(pattern)):
            if self.layout.autograd:
                self.require(f"not {name}.requires_grad")
            # Only a plain tensor on the CPU gives a view, so this tests the device too.
            name = self.views[path] = self.let(f"{name}.numpy()")
            self._ndarray(field, array.numpy(), name, limits, [])
            return
        if array.backend.name == "torch":
            name = self._tensor(field, array, name, scans, _size(pattern))
        elif array.backend.name == "TensorFlow":
            name = self.views[path] = self._eager_tensor(field, array, name)
        elif type(value) is np.memmap:
            self.require(self._same_dtype(value, name), *self._shape(field, name))
        elif not isinstance(value, np.generic):  # whose type fixes its dtype and shape
            raise Unsupported
        if scans:
            if array.dtype == "bfloat16":
                name = self.let(f"{self.constant(array.backend.to_numpy)}({name})")
            self._scan(limits, name, pattern, isinstance(value, np.floating))

    def _same_dtype(self, value: Any, name: str) -> str:
        # Built-in dtypes are single objects, except in arrays that were unpickled.
        dtype = self.constant(np.dtype(value.dtype.type))
        return f"({name}.dtype is {dtype} or {name}.dtype == {dtype})"

    def _ndarray(self, field: Field, value: Any, name: str, limits: Limits | None, tests: list[str]) -> None:
        """An array's `tests`, dtype and shape, and its values if it has `limits`.

        Where there is a compiled test, the Python code runs only for arrays that it turns down, such as strided ones.
        """
        pattern, shape = (*self.layout.leading, *field.shape), self._shape(field, name)
        test = _compiled_test(np.dtype(value.dtype.type), pattern, limits)
        if test is not None:
            if _size(pattern) is None:  # named axes must agree across arrays
                self.require(*tests, *shape)
                tests, shape = [], []
            self.lines.append(f"if not {self.constant(test)}({name}):")
        start = len(self.lines)
        self.lines.append(
            f"if not ({' and '.join([*tests, self._same_dtype(value, name), *shape])}): return False"
        )
        if limits is not None:
            is_bfloat16 = dtypes.of_numpy(value.dtype) == "bfloat16"
            self._scan(
                limits,
                self.let(f"{self.constant(NUMPY.to_numpy)}({name})") if is_bfloat16 else name,
                pattern,
                False,
            )
        if test is not None:
            self.lines[start:] = [f"    {line}" for line in self.lines[start:]]

    def _is_worth_a_view(self, array: Array, scans: bool, size: int | None) -> bool:
        """Whether to scan a torch tensor through NumPy."""
        plain = scans and array.dtype != "bfloat16" and not array.holds_graph
        return plain and (compiled.MODULE is not None or not _is_small_and_flat(array, size))

    def _eager_tensor(self, field: Field, array: Array, name: str) -> str:
        """Returns the name of NumPy's view of a TensorFlow tensor."""
        if array.device != "cpu" or array.dtype == "bfloat16" or not hasattr(array.value, "_numpy"):
            raise Unsupported
        # The view alone would not tell a quantised dtype from the integers that it is stored as.
        self.require(
            f"{name}.device == {self.constant(array.value.device)}",
            f"{name}._datatype_enum() == {self.constant(array.value.dtype.as_datatype_enum)}",
        )
        name = self.let(f"{self.constant(np.asarray)}(memoryview({name}))")
        self.require(*self._shape(field, name))
        return name

    def _tensor(self, field: Field, array: Array, name: str, scans: bool, size: int | None) -> str:
        """Returns the name of what to scan: the tensor if it is flat and small, or else NumPy's view of it."""
        tensor, on_cpu = array.value, array.device == "cpu"
        if self._values and not on_cpu:
            if not self.layout.deferred:
                raise Unsupported
            self.leaves_values_unread = True
            self.require(f"not {self.constant(devices.is_capturing)}()")
        viewed = scans and not _is_small_and_flat(array, size) and array.dtype != "bfloat16"
        if self.layout.autograd:
            self.require(f"not {name}.requires_grad")
        tests = [f"{name}.dtype is {self.constant(tensor.dtype)}"]
        tests += [f"{name}.is_cpu" if on_cpu else f"{name}.device == {self.constant(tensor.device)}"]
        self.require(*tests, *self._shape(field, name))
        return self.let(f"{name}.detach().numpy()") if viewed else name

    def _shape(self, field: Field, name: str) -> list[str]:
        """The tests of an array's shape. The first array to show a named axis sets its size."""
        leading = self.layout.leading
        pattern = (*leading, *field.shape)
        if all(isinstance(dim, int) for dim in pattern):
            return [f"{name}.shape == {self.constant(pattern)}" if pattern else f"not {name}.ndim"]
        sizes = []
        for axis, dim in enumerate(pattern):
            if isinstance(dim, int):
                sizes.append(self.constant(dim))
            elif dim is None:
                sizes.append(f"{name}.shape[{axis}]")
            else:
                sizes.append(self._named_size((axis < len(leading), dim), f"{name}.shape[{axis}]"))
        return [f"{name}.shape == ({', '.join(sizes)},)"]

    def _named_size(self, key: tuple[bool, str], own: str) -> str:
        is_new = key not in self._axes
        size = self._axes.setdefault(key, f"n{len(self._axes)}")
        if is_new and self._depth:
            self._unset.append(size)
        if size in self._unset:
            return f"({size} := {own} if {size} is None else {size})"
        return f"({size} := {own})" if is_new else size

    def _python_scalar(self, field: Field, value: Any, name: str) -> None:
        allowed = dtypes.members(field.dtype or ())
        dtype = dtypes.fitting(value, allowed)
        # A value that fits an earlier dtype of a list would be judged in that one, with other rounding.
        bounded = field.min is not None or field.max is not None or field.values is not None
        if dtype is None or type(value) not in (bool, int, float) or (bounded and dtype != allowed[0]):
            raise Unsupported
        stored_as = dict(self.layout.scalars).get(type(value), dtype)
        if type(value) is not bool:
            spans = [_span(type(value), held_in) for held_in in (dtype, stored_as)]
            low, high = max(span[0] for span in spans), min(span[1] for span in spans)
            self.require(f"{self.constant(low)} <= {name} <= {self.constant(high)}")
        if self._values and bounded:
            limits = limits_of(field, dtype)
            # The bounds are numbers of the dtype, so rounding cannot take a value past them.
            self.require(self._in_limits(limits, name))

    def _in_limits(self, limits: Limits, number: str) -> str:
        if limits.allowed is not None:
            passing = frozenset(value.item() for value in limits.allowed if limits.passes(np.asarray(value)))
            return f"{number} in {self.constant(passing)}"
        if limits.low is None or not limits.uniform or not limits.passes(limits.low):
            raise Unsupported
        low, high = map(self.constant, limits.pair)
        return f"{low} <= {number} <= {high}"

    def _scan(self, limits: Limits, name: str, pattern: tuple[Any, ...], is_float: bool) -> None:
        size, whole = _size(pattern), f"{self.constant(limits.passes)}({name})"
        flat = f"{name}.tolist()" if len(pattern) == 1 else f"{name}.ravel().tolist()"
        small = size is not None and 0 < size <= SMALL
        if limits.low is not None and limits.high is not None and not limits.uniform:
            if not (small and limits.by_extremes):
                self.require(whole)
                return
            lows, highs = (np.broadcast_to(b, pattern).ravel().tolist() for b in (limits.low, limits.high))
            self.lines.append(f"{''.join(f'x{at}, ' for at in range(len(lows)))}= {flat}")
            bounds = enumerate(zip(map(self.constant, lows), map(self.constant, highs), strict=True))
            self.require(*(f"{low} <= x{at} <= {high}" for at, (low, high) in bounds))
        elif size == 1:
            self.require(self._in_limits(limits, f"float({name})" if is_float else f"{name}.item()"))
        elif small:
            self.lines += [f"for x in {flat}:", f"    if not {self._in_limits(limits, 'x')}: return False"]
        elif limits.by_extremes:  # `passes`, written out for the common sizes
            low, high = map(self.constant, limits.pair)
            inline = f"{low} <= {name}.item({name}.argmin()) and {name}.item({name}.argmax()) <= {high}"
            self.require(f"({inline} if 0 < {name}.size <= {MEDIUM} else {whole})")
        else:
            self.require(whole)


def _is_small_and_flat(array: Array, size: int | None) -> bool:
    return size is not None and (size == 1 or (size <= SMALL and array.value.ndim == 1))


def _compiled_test(dtype: np.dtype[Any], pattern: tuple[Any, ...], limits: Limits | None) -> Any:
    """None if the module is absent, or has no test for this dtype or these limits."""
    if compiled.MODULE is None or not (limits is None or limits.by_extremes):
        return None
    bounds = [b"", b""]
    if limits is not None and limits.low is not None and limits.high is not None:
        # Bounds for each element repeat along the axes in front of theirs.
        own = pattern[len(pattern) - limits.low.ndim :]
        if _size(own) is None or limits.low.dtype != dtype or not limits.low.size:
            return None
        bounds = [np.broadcast_to(bound, own).tobytes() for bound in (limits.low, limits.high)]
    try:
        return compiled.MODULE.Test(
            dtype, tuple(dim if isinstance(dim, int) else -1 for dim in pattern), *bounds
        )
    except (ValueError, OverflowError):
        return None


def _size(pattern: tuple[Any, ...]) -> int | None:
    return math.prod(pattern) if all(isinstance(dim, int) for dim in pattern) else None


def _span(kind: type, dtype: str) -> tuple[float, float]:
    """A range in which every Python number of this kind is finite and fits the dtype."""
    if dtype in dtypes.INT_RANGE:
        return dtypes.INT_RANGE[dtype]
    if dtype not in dtypes.FLOAT_MAX:
        raise Unsupported
    edge = dtypes.FLOAT_MAX[dtype] if kind is float else _EXACT_INTEGERS[dtype]
    return -edge, edge
