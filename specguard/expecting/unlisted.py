"""Looking for NaN in the parts of a record that a learned spec does not describe."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from specguard.arrays import Array, containers, describe, devices, dtypes, ragged
from specguard.arrays.devices import Later
from specguard.checking import hints, witnesses
from specguard.checking.quick import QuickTest
from specguard.checking.rules import Rule, Window
from specguard.report import OK, Path, Report, Violation
from specguard.spec import Field, Spec
from specguard.spec.field import child

#: An env's diagnostics, which no learner reads, may rightly hold NaN.
INFO = ("info", "infos")
#: The containers and objects that one record may have before the rest counts as unchecked.
_MOST_PARTS = 20_000
#: How many plain objects deep it looks. Further down lie the program's own parts, not the step's.
_DEEPEST_OBJECT = 2
_NOT_NUMBERS = (str, bytes, int, enum.Enum, range, type(None))


def is_info(path: Path) -> bool:
    return bool(path) and path[-1] in INFO


def attributes(x: Any) -> dict[str, Any] | None:
    """The attributes of a plain object, such as a hand-written `Transition`. None for anything else."""
    cls = type(x)
    if callable(x) or (hasattr(cls, "step") and hasattr(cls, "reset")) or cls.__module__ == "builtins":
        return None
    slots = (name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__")
    try:
        return {**getattr(x, "__dict__", {}), **{name: getattr(x, name, None) for name in slots}} or None
    except Exception:  # an object that cannot be read is counted as unchecked
        return None


def has_numbers(value: Any, depth: int = 0) -> bool:
    """Whether there is an array, a number or a text near the top of `value`."""
    array = describe(value)
    if array is not None and array.dtype != "object":
        return True
    inside = _parts(value, array, 0)[0] if depth < 5 and value is not None else None
    return any(has_numbers(part, depth + 1) for part in itertools.islice((inside or {}).values(), 50))


def find_nan(
    record: Any,
    root: Field | None,
    skipped: frozenset[Path] = frozenset(),
    later: list[Later[Report]] | None = None,
) -> Report:
    """The NaN outside the float arrays that `root` declares, which are the engine's to check.

    With `later`, the verdicts on arrays on an accelerator are added to that, and nothing waits for the device.
    """
    pending = [] if later is None else later
    faults, unchecked = dict[Path, Violation](), dict[Path, str]()
    queue = collections.deque[tuple[Any, Field | None, Path, Path, int]]([(record, root, (), (), 0)])
    seen: dict[int, Any] = {}
    while queue:
        value, field, path, shown, depth = queue.popleft()
        if isinstance(value, _NOT_NUMBERS) or id(value) in seen or path in skipped or is_info(path):
            continue
        array = describe(value)
        if array is not None and array.dtype != "object":
            if array.dtype.startswith(("void", "record")) and not array.hidden:  # a structured array
                columns = array.numpy()
                for key in columns.dtype.names or ():
                    queue.append((columns[key], None, (*path, key), (*shown, key), depth))
            elif not _is_declared(array, field) and ("float" in array.dtype or "complex" in array.dtype):
                locate: ragged.Locator = tuple
                if array.backend is ragged.BACKEND:
                    rows = ragged.read(value)
                    array, locate = (rows.flat, rows.locator()) if rows else (array, locate)
                place = functools.partial(_nan_report, shown, path[len(shown) :], locate)
                if array.hidden:
                    unchecked[shown] = array.hidden
                elif on := devices.reductions(array):
                    pending += (
                        [witnesses.find_nan(array, on).then(place)] if 0 not in (array.shape or ()) else []
                    )
                elif np.isnan(values := array.numpy()).any():
                    index = tuple(np.argwhere(np.isnan(values))[0].tolist())
                    faults.setdefault(shown, place(index).violations[0])
            continue
        seen[id(value)] = value
        inside, depth = _parts(value, array, depth)
        if inside is None or len(seen) > _MOST_PARTS or len(path) >= containers.MAX_DEPTH:
            unchecked[shown] = "objects whose numbers could not be read"
            continue
        group = field if field is not None and _has_form(field, value, inside) else None
        for key, part in inside.items():
            declared = group and child(group, key)
            # The items of a list are one field, with an index.
            named = shown == path and (isinstance(key, str) or declared is not None)
            if type(part) is not float or part != part:
                queue.append((part, declared, (*path, key), (*path, key) if named else shown, depth))
    for report in devices.settle(pending) if later is None else ():
        faults = {**{fault.path: fault for fault in report.violations}, **faults}
    return Report(tuple(faults.values()), (), tuple(unchecked.items()))


def _nan_report(path: Path, outer: Path, locate: ragged.Locator, index: tuple[int, ...] | None) -> Report:
    return OK if index is None else Report((_nan_at(path, (*outer, *locate(index))),))


def _is_declared(array: Array, field: Field | None) -> bool:
    """Whether the engine reads this array's values."""
    allowed = dtypes.members(field.dtype or ()) if field is not None else ()
    if array.dtype == "Python float":
        return dtypes.fitting(array.value, allowed) is not None
    return (
        bool(allowed)
        and "string" not in allowed
        and (array.dtype in allowed or array.dtype in dtypes.FLOAT_MAX)
    )


def _has_form(field: Field, value: Any, inside: Mapping[Any, Any]) -> bool:
    """Whether the engine, too, goes into this container."""
    if field.items is not None:
        return isinstance(value, tuple | list) and len(inside) == len(field.items)
    return containers.keyed(value) is not None


def _parts(value: Any, array: Array | None, depth: int) -> tuple[Mapping[Any, Any] | None, int]:
    if array is not None:
        return dict(enumerate(array.numpy().flat)), depth
    if isinstance(value, collections.deque | set | frozenset):
        return dict(enumerate(value)), depth
    if (inside := containers.children(value)) is not None:
        return inside, depth
    return attributes(value) if depth < _DEEPEST_OBJECT else None, depth + 1


def _nan_at(path: Path, index: tuple[Any, ...]) -> Violation:
    numbers = tuple(at for at in index if isinstance(at, int))
    return Violation("non_finite", path, "finite values", "nan", hints.NON_FINITE, numbers, "NaN or infinity")


class UnlistedNan(Rule):
    """A written spec says what may be left unchecked. A learned one does not, so all the rest is searched."""

    name = "unlisted_nan"

    def __init__(self, spec: Spec, opaque: frozenset[Path]) -> None:
        super().__init__(spec, None)
        self._opaque = opaque

    def check(self, window: Window, state: None) -> None:
        report = find_nan(window.record, window.root, window.layout.ignore - self._opaque, window.later)
        window.faults += report.violations
        window.unchecked += report.unchecked

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        skipped, searches = code.layout.ignore - self._opaque, False
        for path in itertools.filterfalse(is_info, code.open_ended):
            keys = (containers.keyed(code.nodes[path][1]) or {}).keys()
            if path in code.mappings:
                code.require(f"{code.mappings[path]}.keys() == {code.constant(frozenset(keys))}")
            places = ((*path, key) for key in keys if key not in INFO)
            searches |= any(place not in code.nodes and place not in skipped for place in places)
        if searches:
            arguments = f"record, {code.constant(code.root)}, {code.constant(skipped)}"
            code.require(f"{code.constant(find_nan)}({arguments}) == {code.constant(Report())}")
        return state
