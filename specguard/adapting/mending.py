"""Applying the allowed adapters to one record, and checking the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from specguard.adapting import casting, shapes
from specguard.adapting.names import Refusal
from specguard.arrays import PYTHON, Array, containers, describe, dtypes
from specguard.arrays.tracing import CHECKED_LATER
from specguard.checking import Engine, metadata
from specguard.checking.limits import limits_of
from specguard.checking.structure import Leaf, Walk
from specguard.checking.values import judged_as, on_host
from specguard.report import Path, Report, Violation
from specguard.report.text import escape
from specguard.spec import Field
from specguard.spec.editing import at

#: The reason that is given when a framework refuses a change, as torch does for a sparse tensor.
_UNSUPPORTED = "its framework cannot do that to this kind of tensor"


class Mended(NamedTuple):
    #: The adapted record; or one for each row, if it was split.
    records: list[Any]
    #: The faults that are left, with the adapters' reasons in their hints.
    report: Report
    #: (path, adapter) for each change.
    changes: list[tuple[Path, str]]
    split: bool = False


def mend(record: Any, engine: Engine, allow: frozenset[str], stored: bool = False) -> Mended:
    """Adapt `record`, which is left as it is. With the `split` adapter there may be several records in return.

    `stored` says that the record has come out of a buffer.
    """
    whole = _Mender(engine, allow, stored).run(record)
    if whole.report.ok or "split" not in allow:
        return whole
    rows = (
        _rows(record, engine)
        if any(fault.code == "batch_axis" for fault in whole.report.violations)
        else None
    )
    if not rows:
        return whole
    results = [_Mender(engine, allow).run(row) for row in rows]
    faults: dict[tuple[str, Path], Violation] = {}
    for number, result in enumerate(results):
        for fault in result.report.violations:
            index = None if fault.index is None else (number, *fault.index)
            faults.setdefault((fault.code, fault.path), dataclasses.replace(fault, index=index))
    changes = [((), "split"), *dict.fromkeys(change for result in results for change in result.changes)]
    report = dataclasses.replace(results[0].report, violations=tuple(faults.values()))
    return Mended([result.records[0] for result in results], report, changes, split=True)


def _rows(record: Any, engine: Engine) -> list[Any] | None:
    """The steps of a batch: every field must have one more axis than a step, of one size."""
    leaves = Walk(engine.spec._sized, record, engine.layout).leaves
    sizes = {
        leaf.array.shape[0]
        if leaf.array.shape and len(leaf.array.shape) > len(leaf.field.shape) and not leaf.rows
        else None
        for leaf in leaves
    }
    if len(sizes) != 1 or (count := sizes.pop()) is None or engine.layout.leading:
        return None
    if containers.kind(record) == "tensordict" and record.batch_dims:
        return list(record.unbind(0))
    batched = dict(_batched(record, (), engine.spec._sized, count, ()))
    return [containers.replace(record, {path: x[row] for path, x in batched.items()}) for row in range(count)]


def _batched(value: Any, path: Path, root: Field, count: int, above: tuple[int, ...]) -> Iterator[Any]:
    """(path, value) for all that has an item for each row: arrays, and undeclared lists such as `infos`."""

    def has_rows(x: Any) -> bool:
        array = describe(x)
        return array is not None and (array.shape or ())[:1] == (count,)

    listed = type(value) is list and len(value) == count and at(root, path) is None
    if has_rows(value) or (listed and not any(map(has_rows, value))):
        yield path, value
    elif id(value) not in above and len(path) < containers.MAX_DEPTH:
        for key, child in (containers.children(value) or {}).items():
            yield from _batched(child, (*path, key), root, count, (*above, id(value)))


class _Mender:
    def __init__(self, engine: Engine, allow: frozenset[str], stored: bool = False) -> None:
        self._engine, self._allow, self._stored = engine, allow, stored
        self._changes: list[tuple[Path, str]] = []
        self._refusals: dict[tuple[Path, str], str] = {}

    def run(self, record: Any) -> Mended:
        report = self._engine.check(record)
        # In a graph, values out of bounds show only when it runs.
        if report.ok and not ("clip" in self._allow and report.unchecked):
            return Mended([record], report, [])
        record = self._structure(record, report)
        leaves = Walk(self._engine.spec._sized, record, self._engine.layout).leaves
        uneven = self._uneven(record, [leaf for leaf in leaves if leaf.rows is not None])
        leaves = [leaf for leaf in leaves if leaf.rows is None]
        before = [leaf.array.value for leaf in leaves]
        for leaf in leaves:
            self._metadata(leaf)
        if self._allow & {"axes", "transpose", "reshape"}:
            self._shapes(leaves)
        for leaf in leaves if self._engine.values else ():
            self._try("clip", "bounds", leaf, _clipped)
        new = {
            leaf.path: leaf.array.value
            for leaf, old in zip(leaves, before, strict=True)
            if leaf.array.value is not old
        }
        try:
            record = containers.replace(record, new | uneven)
        except Exception as error:  # a container with a constructor of its own kind
            reason = f"its container cannot be rebuilt ({escape(type(error).__name__)})"
            self._refusals.update({(fault.path, fault.code): reason for fault in report.violations})
        return Mended([record], self._with_reasons(self._engine.check(record)), self._changes)

    def _uneven(self, record: Any, leaves: list[Leaf]) -> dict[Path, Any]:
        """New values for rows that differ in size. A nested tensor can change its graph, dtype and device."""
        new = {}
        for leaf in leaves:
            given, old = containers.get(record, leaf.path), leaf.array
            is_tensor = getattr(given, "is_nested", False)
            for code in (
                "shape",
                "batch_axis",
                "bounds",
                *(() if is_tensor else ("dtype", "device", "autograd")),
            ):
                self._refusals[leaf.path, code] = (
                    "no adapter does that to rows of different sizes, or to a list"
                )
            if is_tensor:
                leaf.array = dataclasses.replace(old, holds_graph=given.requires_grad)
                self._metadata(leaf)
                if (made := leaf.array).value is not old.value:
                    detaches = (leaf.path, "detach") in self._changes
                    new[leaf.path] = (given.detach() if detaches else given).to(
                        made.value.device, made.value.dtype
                    )
        return new

    def _structure(self, record: Any, report: Report) -> Any:
        edits: dict[Violation, tuple[str, Any]] = {}
        for fault in report.violations:
            if fault.code == "unexpected_field" and "drop_extra" in self._allow:
                edits[fault] = "drop_extra", containers.REMOVE
            elif fault.code == "structure" and "cast" in self._allow:
                value, field = containers.get(record, fault.path), at(self._engine.spec._sized, fault.path)
                try:
                    if field and field.dtype and type(value) in (list, tuple):
                        edits[fault] = "cast", casting.from_list(value, field)
                except (Refusal, ValueError, TypeError) as reason:
                    self._refusals[fault.path, fault.code] = str(reason)
        return self._edit(record, list(edits.items()))

    def _edit(self, record: Any, edits: list[tuple[Violation, tuple[str, Any]]]) -> Any:
        """Rebuild the record once for all edits. If a container refuses, find the edits to blame by halves."""
        try:
            record = containers.replace(record, {fault.path: value for fault, (_, value) in edits})
        except (ValueError, TypeError) as reason:
            if len(edits) > 1:
                half = len(edits) // 2
                return self._edit(self._edit(record, edits[:half]), edits[half:])
            self._refusals[edits[0][0].path, edits[0][0].code] = str(reason)
        else:
            self._changes += [(fault.path, adapter) for fault, (adapter, _) in edits]
        return record

    def _metadata(self, leaf: Leaf) -> None:
        if self._engine.layout.autograd and leaf.array.holds_graph:
            self._try("detach", "autograd", leaf, lambda leaf: leaf.array.value.detach())
        if metadata.dtype_fault(leaf, self._engine.layout) is not None:
            self._try("cast", "dtype", leaf, lambda leaf: casting.cast(leaf.array, leaf.field, self._stored))
        if not metadata.on_its_device(leaf):
            self._try("device", "device", leaf, _moved)
        elif leaf.device is None and "device" in self._allow:
            self._refusals[leaf.path, "device"] = "the spec names no device to move it to"

    def _shapes(self, leaves: list[Leaf]) -> None:
        chosen, refusals = shapes.choose(leaves, self._engine.layout.leading, self._allow)
        for path, reason in refusals.items():
            self._refusals[path, "shape"] = self._refusals[path, "batch_axis"] = reason
        # Mending some shapes and not others would only blur the fault.
        for leaf in leaves if not refusals else ():
            if (reading := chosen.get(leaf.path)) is None:
                continue
            if leaf.array.backend is PYTHON:  # it needs a dtype before it can have axes
                dtype = judged_as(leaf)
                if dtype is None:
                    continue
                leaf.array = _described(np.asarray(PYTHON.cast(leaf.array.value, dtype)))
            try:
                leaf.array = _described(reading.apply(leaf.array, leaf.array.value))
            except RuntimeError:
                self._refusals[leaf.path, "shape"] = self._refusals[leaf.path, "batch_axis"] = _UNSUPPORTED
                continue
            self._changes += [(leaf.path, adapter) for adapter in reading.adapters]

    def _try(self, adapter: str, code: str, leaf: Leaf, change: Callable[[Leaf], Any]) -> None:
        if adapter not in self._allow:
            return
        try:
            value = change(leaf)
        except Refusal as reason:
            self._refusals[leaf.path, code] = str(reason)
            return
        except RuntimeError:
            self._refusals[leaf.path, code] = _UNSUPPORTED
            return
        if value is not leaf.array.value:
            leaf.array = _described(value)
            self._changes.append((leaf.path, adapter))

    def _with_reasons(self, report: Report) -> Report:
        faults = tuple(
            dataclasses.replace(fault, hint=f"{fault.hint}\nNot adapted: {reason}.")
            if (reason := self._refusals.get((fault.path, fault.code)))
            else fault
            for fault in report.violations
        )
        return dataclasses.replace(report, violations=faults) if faults else report


def _described(value: Any) -> Array:
    array = describe(value)
    assert array is not None
    return array


def _moved(leaf: Leaf) -> Any:
    try:
        return leaf.array.backend.move(leaf.array.value, str(leaf.device))
    except Exception as error:  # each framework has its own errors for a device that is not there
        raise Refusal(
            f"it cannot be moved to {leaf.device}: {escape(str(error).partition(chr(10))[0])}"
        ) from None


def _clipped(leaf: Leaf) -> Any:
    array, field, dtype = leaf.array, leaf.field, judged_as(leaf)
    right = dtype in dtypes.members(field.dtype or ()) and dtype != "bool"
    if dtype is None or not right or (field.min is None and field.max is None):
        return array.value
    limits = limits_of(field, dtype)
    if limits.low is None or limits.high is None or (array.hidden and array.hidden not in CHECKED_LATER):
        return array.value
    if not limits.uniform and (array.shape or ())[-len(field.shape) :] != field.shape:
        return array.value
    if not array.hidden:
        values = on_host(leaf, dtype)
        if not limits.outside(values).any():
            return array.value
        if limits.non_finite(values).any():
            raise Refusal("clipping would hide the NaN or infinity beside it")
    return array.backend.clip(array.value, limits.low, limits.high)
