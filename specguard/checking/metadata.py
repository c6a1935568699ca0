"""Faults of dtype, device and autograd, none of which reads a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from specguard.arrays import PYTHON, dtypes
from specguard.checking import hints
from specguard.checking.layout import Layout
from specguard.checking.structure import Leaf
from specguard.report import Violation
from specguard.report.text import escape


def faults(leaves: list[Leaf], layout: Layout) -> Iterator[Violation]:
    if all(leaf.rows is None for leaf in leaves):
        return _faults(leaves, layout)
    # Rows may differ in dtype and device. A field gets one fault of each kind.
    parts = [
        Leaf(leaf.path, leaf.field, part, leaf.device)
        for leaf in leaves
        for part in (leaf.rows.samples if leaf.rows else [leaf.array])
    ]
    return iter({(fault.path, fault.code): fault for fault in _faults(parts, layout)}.values())


def _faults(leaves: list[Leaf], layout: Layout) -> Iterator[Violation]:
    for leaf in leaves:
        fault = dtype_fault(leaf, layout)
        if fault is not None:
            yield fault
        if layout.autograd and leaf.array.holds_graph:
            problem = "its autograd graph still attached"
            yield Violation(
                "autograd",
                leaf.path,
                "a detached tensor",
                "requires_grad=True",
                hints.AUTOGRAD,
                None,
                problem,
            )
        if not on_its_device(leaf):
            hint = hints.device(str(leaf.device), mixed=False)
            yield Violation(
                "device", leaf.path, str(leaf.device), leaf.array.device, hint, None, "the wrong device"
            )
    yield from _mixed_devices([leaf for leaf in leaves if leaf.device is None and leaf.array.pinned])


def dtype_fault(leaf: Leaf, layout: Layout) -> Violation | None:
    allowed, array = dtypes.members(leaf.field.dtype or ()), leaf.array
    got, stored_as = escape(array.dtype), None
    if array.backend is PYTHON:
        stored_as = next((name for kind, name in layout.scalars if kind is type(array.value)), None)
        if dtypes.fitting(array.value, allowed) is None:
            stored_as = None
            if isinstance(array.value, int | float) and not abs(array.value) > 10**308:
                got += f" {array.value:.12g}"
        elif stored_as is None or (stored_as in allowed and dtypes.fitting(array.value, [stored_as])):
            return None
        else:
            got += f", stored as {stored_as}"
    elif array.dtype in allowed or (
        array.dtype == "object" and "string" in allowed and 0 in (array.shape or ())
    ):
        return None
    hint = hints.dtype(leaf.field, array, stored_as)
    return Violation("dtype", leaf.path, "|".join(leaf.field.dtype or ()), got, hint, None, "the wrong dtype")


def on_its_device(leaf: Leaf) -> bool:
    got = leaf.array.device
    free = leaf.device in (None, "any") or got == "any" or leaf.array.backend is PYTHON
    return free or leaf.device in (got, got.partition(":")[0])


def _mixed_devices(leaves: list[Leaf]) -> Iterator[Violation]:
    counts = Counter(leaf.array.device for leaf in leaves)
    if len(counts) > 1:
        # In a tie, the tensor that nobody moved is the likelier slip.
        usual = max(counts, key=lambda device: (counts[device], device != "cpu"))
        hint, problem = hints.device(usual, mixed=True), "another device than the rest"
        for leaf in leaves:
            if leaf.array.device != usual:
                yield Violation("device", leaf.path, usual, leaf.array.device, hint, None, problem)
