"""Preallocated arrays that a library copies each step into, and what they can take without harm.

A copy casts and broadcasts in silence. Nothing here converts a step: each form of step gets a layout that allows its
harmless dtypes and shapes, so ordinary steps reach the guard as they are.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from specguard.arrays import containers, describe, dtypes
from specguard.checking import Layout, Leading, Order
from specguard.guarding import Guard
from specguard.libraries._spaces import FLAG
from specguard.report import Path, Violation
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed, map_fields, unbounded
from specguard.spec.model import label
from specguard.spec.widening import is_float, retyped

NAME = "the storage"
_MOST_FORMS = 64
#: The faults that need no knowledge of how a subclass stores its steps.
_CERTAIN = ("non_finite", "aliasing", "trajectory")
_FLAGS = ("dones", "terminated", "truncated")


class Conventions(NamedTuple):
    #: Fields of one number that the library reshapes, so that any axes of size 1 will do.
    reshaped: Collection[str] = ()
    #: Fields whose floats the algorithm may take past the bounds of a spec.
    unbounded: Collection[str] = ()
    #: Whether a class of the user's own does the storing, so that the arrays are only a guess at what it takes.
    is_guess: bool = False


def field_of(stored: Any, axes: int = 2) -> Field | None:
    """One step of an array, or of a container of arrays, that has `axes` leading axes. None for anything else."""
    if (inside := containers.children(stored)) is not None:
        fields = {key: field for key, part in inside.items() if (field := field_of(part, axes)) is not None}
        if containers.keyed(stored) is not None:
            return Field(fields=fields, extra="allow") if fields else None
        return Field(items=list(fields.values())) if fields and len(fields) == len(inside) else None
    array = describe(stored)
    if array is None or array.shape is None or len(array.shape) < axes or not _is_number(array.dtype):
        return None
    return Field(array.dtype, shape=array.shape[axes:], device="any")


def leave_idle(guard: Guard, reasons: Mapping[str, str]) -> None:
    """Turn off the rules that a library's conventions break, unless the spec turns them on."""
    old = guard.settings.spec or guard.spec
    assert old is not None
    off = {name: why for name, why in reasons.items() if name not in old.rules}
    if off:
        rules = {**dict.fromkeys(off, False), **old.rules}
        spec = Spec(old.root, name=old.name, dims=old.dims, roles=old.roles, rules=rules, sources=old.sources)
        guard.use(spec, label(old) if guard.settings.spec else NAME)
    for name, why in off.items():
        guard.counters.cover_rule(name, why)


class Slots:
    def __init__(self, stored: Mapping[str, Field], given: Spec | None, conventions: Conventions) -> None:
        """`stored` describes one step of each array. `given` is the user's spec, which may leave any of them out."""
        self.stored, self._given, self._conventions = dict(stored), given, conventions
        self.written: Mapping[str, Field] = (given._sized.fields or {}) if given else {}
        self._by_form: dict[Any, Layout] = {}
        self._by_root: dict[Any, Layout] = {}

    def declared(self, later: Collection[str] = ()) -> Spec:
        """The storage as a spec. It agrees with the user's wherever it holds what that describes.

        `later` are the fields whose arrays may be yet to come.
        """
        if self._given is None:
            return Spec(self.stored)

        def agreeing(path: Path, slot: Field) -> Field:
            own = at(Field(fields=self.written), path)
            if slot.kind != "array" or own is None or own.kind != "array":
                return slot
            holds = any(self._holds(path, slot, dtype) for dtype in dtypes.members(own.dtype or ()))
            shape = own.shape if _is_single(slot.shape) and _is_single(own.shape) else slot.shape
            return Field(own.dtype if holds else slot.dtype, shape=shape)

        fields = {name: field for name, field in self.written.items() if name in later}
        fields |= {name: slot for name, slot in self.stored.items() if name in self.written}
        return Spec(map_fields(Field(fields=fields), agreeing))

    def with_leading(self, record: dict[str, Any], leading: Leading) -> dict[str, Any]:
        """One env's `record` with the axes of size 1 that the copy would give it."""
        if leading not in ((), (1,)):
            return record
        root, changes = Field(fields=self.stored), {}
        for path, leaf in containers.leaves(record):
            slot, shape = at(root, path), getattr(leaf, "shape", None)
            if slot is None or slot.kind != "array":
                continue
            whole: Any = (*leading, *slot.shape)
            if type(leaf) in (bool, int, float) and _is_single(slot.shape):
                field = at(Field(fields=self.written), path) or slot
                dtype = dtypes.fitting(leaf, dtypes.members(field.dtype or ()))
                changes[path] = np.array(leaf, dtypes.on_host(dtype) if dtype else None).reshape(whole)
            elif shape is not None and tuple(shape) != whole and _trimmed(shape) == _trimmed(slot.shape):
                changes[path] = leaf.reshape(whole)
        return containers.replace(record, changes)

    def layout(
        self,
        record: dict[str, Any],
        leading: Leading,
        order: Order = Order.LIVE,
        expected: tuple[str, ...] = (),
        autograd: bool = True,
    ) -> Layout:
        """The layout for an insert of this form. `expected` are fields that it must have, though it may not."""
        leaves = [
            (path, getattr(x, "dtype", None), getattr(x, "shape", None))
            for path, x in containers.leaves(record)
        ]
        form = tuple(leaves), leading, order, expected, autograd
        if (layout := self._by_form.get(form)) is None:
            if len(self._by_form) >= _MOST_FORMS:
                self._by_form = {}
            names = [name for name in {**self.stored, **self.written} if name in record or name in expected]
            fields = {name: self._accepted(name, record, len(leading)) for name in names}
            layout = self._by_form[form] = self._layout(fields, leading, order, autograd, self._doubts)
        return layout

    def stored_layout(self, names: Collection[str], leading: Leading, is_guess: bool = False) -> Layout:
        """The layout of these fields as the arrays hold them."""
        key = tuple(names), leading, is_guess
        if (layout := self._by_form.get(key)) is None:
            fields = {name: self._as_stored(name) for name in names}
            doubts = _is_uncertain if is_guess else None
            layout = self._by_form[key] = self._layout(fields, leading, Order.NONE, False, doubts)
        return layout

    def _layout(
        self,
        fields: dict[str, Field],
        leading: Leading,
        order: Order,
        autograd: bool,
        doubts: Callable[[Violation, Any], bool] | None,
    ) -> Layout:
        root = Field(fields=fields, device=self._given.root.device if self._given else None)
        key = root, leading, order, autograd, doubts
        if key not in self._by_root:
            self._by_root[key] = Layout(leading, lambda _: root, order, autograd=autograd, doubts=doubts)
        return self._by_root[key]

    def _described(self, name: str) -> Field:
        field = self.written.get(name) or self.stored[name]
        return unbounded(field) if name in self._conventions.unbounded and is_float(field) else field

    def _accepted(self, name: str, record: Any, axes: int) -> Field:
        root = Field(fields=self.stored)

        def accepting(path: Path, field: Field) -> Field:
            slot, array = at(root, path), describe(containers.get(record, path))
            if field.kind != "array" or slot is None or slot.kind != "array" or array is None:
                return field
            own = (array.shape or ())[axes:]
            may_differ = name in self._conventions.reshaped or own == slot.shape
            if may_differ and _is_single(own) and _is_single(field.shape) and _is_single(slot.shape):
                field = _with_shape(field, own)
            if name in self.written or not self._holds(path, slot, array.dtype):
                return field
            return changed(field, dtype=array.dtype, **_limits(name, slot, array.dtype))

        return map_fields(self._described(name), accepting, (name,))

    def _as_stored(self, name: str) -> Field:
        root = Field(fields=self.stored)

        def stored(path: Path, field: Field) -> Field:
            slot = at(root, path)
            if field.kind != "array" or slot is None or slot.kind != "array":
                return field
            field = _with_shape(field, slot.shape) if _is_single(field.shape) else field
            return changed(retyped(field, *slot.dtype or ()), device="any")

        return map_fields(self._described(name), stored, (name,))

    def _holds(self, path: Path, slot: Field, dtype: str) -> bool:
        """Whether the array keeps numbers of this dtype well enough, given the bounds of `_limits`."""
        (stored,) = slot.dtype or ()
        if not _is_number(dtype):
            return False
        if path[0] in _FLAGS or dtype not in dtypes.FLOAT_MAX:
            return True
        if stored not in dtypes.FLOAT_MAX:
            return False
        return not _is_observation(path) or dtypes.FLOAT_MAX[dtype] <= dtypes.FLOAT_MAX[stored]

    def _doubts(self, fault: Violation, record: Any) -> bool:
        """Whether a fault against the storage alone may do no harm."""
        if not fault.path or fault.path[0] in self.written:
            return False
        if self._conventions.is_guess:
            return _is_uncertain(fault, record)
        if fault.code == "missing_field":
            return fault.path[0] not in record
        slot, array = at(Field(fields=self.stored), fault.path), describe(containers.get(record, fault.path))
        if fault.code != "dtype" or slot is None or array is None or array.dtype not in dtypes.FLOAT_MAX:
            return False
        if array.device != "cpu" or array.hidden:  # to find out, it would have to wait for the device
            return True
        (stored,), values = slot.dtype or (), array.numpy()
        if stored in dtypes.FLOAT_MAX:
            return bool((np.abs(values) <= dtypes.FLOAT_MAX[stored]).all())
        with np.errstate(all="ignore"):
            return bool((values.astype(stored) == values).all())


def keeps_graphs(record: Any) -> bool:
    """False if tensors with a graph are about to be copied with autograd off, which leaves the graph behind."""
    torch = sys.modules.get("torch")
    if torch is None or torch.is_grad_enabled():
        return True
    return not any(getattr(leaf, "requires_grad", False) for _, leaf in containers.leaves(record))


def _limits(name: str, slot: Field, dtype: str) -> dict[str, Any]:
    """The bounds within which the array keeps numbers of this dtype."""
    (stored,) = slot.dtype or ()
    if dtype == "bool" or (name in _FLAGS and stored == "bool"):
        return {}
    if name in _FLAGS or stored == "bool":
        return {"min": FLAG.min, "max": FLAG.max}
    if stored in dtypes.INT_RANGE:
        (low, high), (least, most) = dtypes.INT_RANGE[stored], dtypes.INT_RANGE[dtype]
        return {"min": low if least < low else None, "max": high if most > high else None}
    top = dtypes.FLOAT_MAX[stored]
    return {"min": -top, "max": top} if dtypes.FLOAT_MAX.get(dtype, 0) > top else {}


def _with_shape(field: Field, shape: tuple[Any, ...]) -> Field:
    """A field of one number, with other axes of size 1."""
    bounds = {key: np.ravel(getattr(field, key)).tolist()[0] for key in ("min", "max")}
    return field if field.shape == shape else changed(field, shape=shape, **bounds)


def _is_uncertain(fault: Violation, record: Any) -> bool:
    return fault.code not in _CERTAIN


def _is_observation(path: Path) -> bool:
    return str(path[0]).endswith(("observations", "states", "obs"))


def _is_number(dtype: str) -> bool:
    return dtype == "bool" or dtype in dtypes.FLOAT_MAX or dtype in dtypes.INT_RANGE


def _is_single(shape: tuple[Any, ...]) -> bool:
    return all(size == 1 for size in shape)


def _trimmed(shape: Any) -> tuple[int, ...]:
    """A shape without the first axes of size 1, which a copy adds by itself."""
    sizes = tuple(shape)
    return next((sizes[at:] for at, size in enumerate(sizes) if size != 1), ())
