"""Arrays that share memory which they should not."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from specguard.arrays import containers, describe, memory
from specguard.report import Path, Violation
from specguard.report.text import dotted
from specguard.spec import Spec
from specguard.spec.editing import at

_USUAL_PAIRS: tuple[tuple[Path, Path], ...] = tuple(
    ((name,), later)
    for name in ("obs", "observation", "observations", "state", "states")
    for later in ((f"next_{name}",), (f"{name}_next",), (f"new_{name}",), ("next", name))
)
_SHARED = (
    "The array was updated in place, so the step has lost its earlier observation.\n"
    "Fix: copy the observation before stepping, or have the environment return a new array.\n"
    "If this is intended, put `rules: {shared_memory: false}` in the spec."
)
_REUSED = (
    "This buffer keeps the array itself, so each change to it overwrites steps already stored.\n"
    "Fix: insert a copy, or have the environment return a new array each step."
)
#: Inserts to look back over, which covers an environment that alternates between a few arrays.
_LOOK_BACK = 3
_MOST_SEARCHED = 50_000


class SharedMemory:
    """An observation and its successor that are one array.

    Other fields may rightly share memory, as `done` and `terminated` do. So may these two, on a last step or
    where the environment hands out the same array for the same state: such cases wait for the array to change.
    """

    def __init__(self, spec: Spec) -> None:
        roles, root = spec.roles, spec.root
        pairs = [(roles.get("observation"), roles.get("next_observation")), *_USUAL_PAIRS]
        found = next(((a, b) for a, b in pairs if a and b and at(root, a) and at(root, b)), None)
        self._pair = found if spec.rules.get("shared_memory", True) else None
        self._ends = [roles.get(role, (role,)) for role in ("done", "terminated", "truncated")]
        self._previous: Any = None
        self._suspect: Any = None
        #: The insert before, unless it was suspect.
        self._clean: Any = None
        #: Whether the spec has such a pair at all.
        self.applies = self._pair is not None

    def check(self, record: Any) -> Violation | None:
        """Judge one record on its own."""
        arrays, _ = self._shared(record)
        return self._violation() if arrays and all(map(memory.is_own_block, arrays)) else None

    def observe(self, record: Any) -> Violation | None:
        """Judge the next insert, in the light of the one before."""
        previous, suspect, clean = self._previous, self._suspect, self._clean
        (arrays, self._previous), self._suspect = self._shared(record), None
        self._clean = None if arrays else record
        if not arrays:
            return None
        regions = [memory.region(array) for array in arrays]
        self._suspect = (regions, [memory.fingerprint(array) for array in arrays])
        if suspect is not None and suspect[0] == regions and suspect[1] != self._suspect[1]:
            return self._violation()
        stayed = regions[0] in [memory.region(leaf) for _, leaf in containers.leaves(previous)]
        # After a reset the array is new, and an agent that walks into a wall gets the same one back.
        if not (stayed or self._is_last(clean)) and all(map(memory.is_own_block, arrays)):
            self._previous = None  # or the same insert would pass when tried again
            return self._violation()
        return None

    def apart(self, record: Any) -> bool:
        """In place of `observe`, for a record that a quick test clears."""
        if self._pair is None:
            return True
        observation, following = self._both(record)
        owners = (
            type(observation) is type(following) is np.ndarray and observation.base is following.base is None
        )
        if observation is following or not (owners or memory.surely_apart(observation, following)):
            return False
        self._previous, self._suspect, self._clean = following, None, record
        return True

    def _both(self, record: Any) -> tuple[Any, Any]:
        assert self._pair is not None
        first, second = self._pair
        if type(record) is dict and len(first) == len(second) == 1:
            return record.get(first[0]), record.get(second[0])
        return containers.get(record, first), containers.get(record, second)

    def _shared(self, record: Any) -> tuple[list[Any], Any]:
        """The observation's arrays if all of them are the next observation's too, and the next observation."""
        observation, following = self._both(record)
        if observation is not following and memory.surely_apart(observation, following):
            return [], following
        others = dict(containers.leaves(following))
        arrays = {path: leaf for path, leaf in containers.leaves(observation) if describe(leaf) is not None}
        for path, leaf in arrays.items():
            region, other = memory.region(leaf), others.get(path)
            if region is None or region != memory.region(other) or _strides(leaf) != _strides(other):
                return [], following
        return [] if self._is_last(record) else list(arrays.values()), following

    def _is_last(self, record: Any) -> bool:
        ends = (describe(containers.get(record, path)) for path in self._ends)
        return any(end is not None and not end.hidden and end.numpy().all() for end in ends)

    def _violation(self) -> Violation:
        assert self._pair is not None
        got = f"the memory of {dotted(self._pair[0])}"
        return Violation(
            "aliasing", self._pair[1], "an array of its own", got, _SHARED, None, "shared memory"
        )


def _strides(x: Any) -> Any:
    return x.strides if hasattr(x, "strides") else x.stride()


class ReusedArrays:
    """Arrays that a buffer holds by reference, and that come back changed."""

    def __init__(self) -> None:
        #: The paths whose arrays the buffer keeps; None until that is known.
        self.kept: set[Path] | None = None
        self._recent: collections.deque[dict[memory.Region, tuple[Any, Any]]] = collections.deque(
            maxlen=_LOOK_BACK
        )

    def probe(self, buffer: Any, record: Any) -> None:
        """Learn which arrays of a record that was just inserted the buffer has kept."""
        regions = {path: region for path, _, region in _mutable(record)}
        if regions:
            held = set(filter(None, map(memory.region, _held_by(buffer))))
            self.kept = {path for path, region in regions.items() if any(map(region.holds, held))}

    def observe(self, record: Any) -> list[Violation]:
        faults, arrays, recent = [], {}, tuple(self._recent)  # other threads may insert meanwhile
        for path, leaf, region in _mutable(record, self.kept):
            mark = memory.fingerprint(leaf)
            # Holding the array keeps its address from going to another.
            arrays[region] = (leaf, mark)
            if self.kept and any(region in seen and seen[region][1] != mark for seen in recent):
                got = "an earlier insert's array, changed since"
                faults.append(
                    Violation("aliasing", path, "a new array", got, _REUSED, None, "a reused array")
                )
        self._recent.append(arrays)
        return sorted(faults, key=str) if faults else faults


def _mutable(record: Any, paths: Iterable[Path] | None = None) -> Iterator[tuple[Path, Any, memory.Region]]:
    found = containers.leaves(record) if paths is None else ((p, containers.get(record, p)) for p in paths)
    for path, leaf in found:
        if (region := memory.region(leaf)) is not None:
            yield path, leaf, region


def _held_by(buffer: Any) -> Iterator[Any]:
    """The arrays in a buffer's collections, newest first. One kept in an attribute is no stored step."""
    queue = collections.deque(
        (item, isinstance(buffer, collections.deque | list)) for item in _inside(buffer)
    )
    seen = {id(buffer): buffer}
    while queue and len(seen) < _MOST_SEARCHED:
        item, stored = queue.popleft()
        if id(item) in seen or isinstance(item, type | str | bytes | int | float):
            continue
        if memory.region(item) is not None:
            if stored:
                yield item
        elif not (
            hasattr(type(item), "step") and hasattr(type(item), "reset")
        ):  # not an env and its own arrays
            seen[id(item)] = item
            collection = isinstance(item, collections.deque | list) or _holds_objects(item)
            numbered = isinstance(item, dict) and not isinstance(next(iter(item), ""), str)
            queue.extend((inner, stored or collection or numbered) for inner in _inside(item))


def _holds_objects(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def _inside(x: Any) -> Iterable[Any]:
    try:
        if isinstance(x, collections.deque | list | tuple) or _holds_objects(x):
            # A ring buffer's newest step may be anywhere, but a young one's is at one end.
            items = [*itertools.islice(reversed(x), 2000), *itertools.islice(x, 2000)]
            return [*items, *getattr(x, "__dict__", {}).values()]
        if isinstance(x, dict):
            return list(itertools.islice(reversed(x.values()), 2000))
        named = containers.keyed(x)
        if named is not None:
            return list(named.values())
        if callable(x) or type(x).__name__ == "module":
            return ()
        slots = [
            getattr(x, name, None) for name in getattr(type(x), "__slots__", ()) if not name.startswith("__")
        ]
        return [*getattr(x, "__dict__", {}).values(), *slots]
    except Exception:  # an object that cannot be looked into holds nothing that we can see
        return ()
