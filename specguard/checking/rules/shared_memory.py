"""An observation and its successor must not be one array.

Other fields may rightly share memory, as `done` and `terminated` do. So may these two: on a last step, or where
the environment hands out the same array for the same state. Such cases wait for the array to change.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from specguard.arrays import containers, describe, devices, memory
from specguard.checking import fast
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import END_FLAGS
from specguard.report import Path, Violation
from specguard.report.text import dotted
from specguard.spec import Spec, roles

#: A part of an observation, such as a goal, may rightly be shared and be rewritten now and then. It is a fault
#: once it has changed this many times within an episode, with no more than `_QUIET` inserts in between.
_CHANGES, _QUIET = 3, 8
_PLAIN_PAIRS = {
    ((name,), later)
    for name in ("obs", "observation", "observations", "state", "states")
    for later in ((f"next_{name}",), (f"{name}_next",), (f"new_{name}",), ("next", name))
}
#: Of the step before: the arrays of its next observation, which are held so that no other array gets their
#: address; for each region that it shared, its fingerprint, changes and quiet inserts; and whether it ended an episode,
#: or the flags that say so if they are on an accelerator.
State = tuple[tuple[Any, ...], Mapping[memory.Region | None, tuple[Any, int, int]], Any]


class SharedMemory(Rule):
    name = "shared_memory"
    problem = "shared memory"
    hint = (
        "The array was updated in place, so the step has lost its earlier observation.\n"
        "Fix: copy the observation before stepping, or have the environment return a new array.\n"
        "An `obs = next_obs` that comes before the insert looks the same: move it after the insert.\n"
        "If this is intended, put `rules: {shared_memory: false}` in the spec, or add shared_memory to `ignore`."
    )
    start: ClassVar[State] = ((), {}, False)

    def __init__(self, spec: Spec, buffer: weakref.ref[Any] | None) -> None:
        super().__init__(spec, buffer)
        pair = ("observation", "next_observation")
        known = (found for found in (spec.roles, roles.by_name(spec.root)) if found.keys() >= set(pair))
        self._first, self._second = map(next(known, dict.fromkeys(pair, ())).__getitem__, pair)
        #: Where the pair is a guess from less plain names, a finding only warns.
        self._is_sure = spec.roles.keys() >= set(pair) or (self._first, self._second) in _PLAIN_PAIRS
        self._end_flags = [spec.roles.get(role, (role,)) for role in END_FLAGS]

    def why_idle(self) -> str | None:
        return None if self._first else "no fields are named as an observation and its successor"

    def check(self, window: Window, state: State) -> State:
        previous, suspects, after_end = state
        following = dict(containers.leaves(containers.get(window.record, self._second)))
        held = tuple(x for x in following.values() if memory.region(x) and memory.is_whole(x))
        flags = [containers.get(window.record, path) for path in self._end_flags]
        leaves = containers.leaves(containers.get(window.record, self._first))
        arrays = {path: leaf for path, leaf in leaves if describe(leaf) is not None}
        shared = {path: x for path, x in arrays.items() if _is_same(x, following.get(path))}
        is_unread = window.layout.deferred and any(devices.reductions(describe(x)) for x in shared.values())
        # A part that is rightly shared, such as a goal, would make every insert wait for the device.
        if not shared or (is_unread and len(shared) < len(arrays)) or devices.is_capturing():
            return held, {}, _kept_flags(flags)
        if any(map(_is_set, flags)):
            return held, {}, True
        wholly, watched, culprits = len(shared) == len(arrays), {}, []
        for path, x in shared.items():
            region, fingerprint = memory.region(x), memory.marks(x)[0][1]
            old, changes, quiet = suspects.get(region, (fingerprint, 0, 0))
            changes, quiet = (
                (changes + 1, 0) if old != fingerprint else (changes * (quiet < _QUIET), quiet + 1)
            )
            watched[region] = fingerprint, changes, quiet
            if old != fingerprint and (wholly or changes >= _CHANGES):
                culprits.append(() if wholly else path)
        # An agent that walks into a wall gets the same array back, also straight after a reset.
        excused = _has_ended(after_end) or next(iter(watched)) in map(memory.region, previous)
        if wholly and not (culprits or excused) and all(map(memory.is_own_block, shared.values())):
            culprits, held = [()], ()  # or a write in spite of the fault would excuse the next one
        for path in dict.fromkeys(culprits):
            got, place = f"the memory of {dotted((*self._first, *path))}", (*self._second, *path)
            (window.faults if self._is_sure else window.warnings).append(
                Violation(
                    "aliasing", place, "an array of its own", got, self.hint, None, self.problem, self.name
                )
            )
        return held, watched, False

    def is_shared(self, record: Any, path: Path) -> bool:
        """Whether the array at `path` is in both the observation and its successor."""
        places = [place for place in (self._first, self._second) if place and path[: len(place)] == place]
        pair = [
            containers.get(record, (*side, *path[len(p) :]))
            for p in places
            for side in (self._first, self._second)
        ]
        return bool(pair) and _is_same(*pair[:2])

    def allow_for(self, state: State, other: State) -> State:
        return (
            (*state[0], *other[0]),
            state[1],
            state[2] is True or other[2] is True or (*(state[2] or ()), *(other[2] or ())) or False,
        )

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        firsts, seconds = (_arrays_below(code, path) for path in (self._first, self._second))
        if paths := [path for path in firsts if path in seconds]:
            code.require(*(_apart_test(code, *firsts[path], *seconds[path]) for path in paths))
        elif all(values := [code.value(self._first), code.value(self._second)]):
            code.require(f"({values[0]} is None or {values[1]} is None)")
        held = (_if_whole(name, example) for name, example in seconds.values() if memory.region(example))
        flags = filter(None, (_set_test(code, path) for path in self._end_flags))
        return f"({fast.tuple_of(held)}, {code.constant({})}, {' or '.join([*flags, 'False'])})"


def _is_same(a: Any, b: Any) -> bool:
    region = memory.region(a)
    return region is not None and region == memory.region(b) and _strides(a) == _strides(b)


def _strides(x: Any) -> tuple[int, ...]:
    return x.strides if hasattr(x, "strides") else x.stride()


def _is_set(flag: Any) -> bool:
    array = None if flag is None else describe(flag)
    if array is None or array.hidden:
        return False
    on = devices.reductions(array)
    return bool(on.fetch([(on.plain(flag) != 0).all()])[0] if on else array.numpy().all())


def _kept_flags(flags: list[Any]) -> Any:
    """Whether any flag is set. Those on an accelerator are only copied, since they are seldom needed."""
    kept = []
    for flag in flags:
        if on := devices.reductions(describe(flag)):
            kept.append(on.copy(flag))
        elif _is_set(flag):
            return True
    return tuple(kept) or False


def _has_ended(kept: Any) -> bool:
    return any(map(_is_set, kept)) if type(kept) is tuple else bool(kept)


def _apart_test(code: QuickTest, name: str, example: Any, other: str, like: Any) -> str:
    if isinstance(example, np.ndarray) and isinstance(like, np.ndarray):
        start = f"{code.constant(memory.address)}({{}})".format
        return f"({name} is not {other} and {name}.base is {other}.base is None or {start(name)} != {start(other)})"
    if hasattr(example, "data_ptr") and hasattr(like, "data_ptr"):
        return f"{name}.data_ptr() != {other}.data_ptr()"
    if all(isinstance(x, np.ndarray) or hasattr(x, "data_ptr") for x in (example, like)):
        raise fast.Unsupported
    return "True"  # one of them cannot be written in place


def _arrays_below(code: QuickTest, place: Path) -> dict[Path, tuple[str, Any]]:
    below = ((path, node) for path, node in code.nodes.items() if path[: len(place)] == place)
    return {path[len(place) :]: node for path, node in below if describe(node[1]) is not None}


def _if_whole(name: str, example: Any) -> str:
    """`memory.is_whole`, as source. A row of a larger array is not held, since that would keep all of it alive."""
    if isinstance(example, np.ndarray):
        return (
            f"({name} if {name}.base is None or getattr({name}.base, 'nbytes', 0) <= {name}.nbytes else None)"
        )
    return f"({name} if {name}.untyped_storage().nbytes() <= {name}.nbytes else None)"


def _set_test(code: QuickTest, path: Path) -> str | None:
    """`_is_set`, as source, for the commonest kinds of flag without a call."""
    value, example = code.value(path), code.nodes.get(path, ("", None))[1]
    if isinstance(example, int | float | np.generic):
        return f"(not not {value})"
    if isinstance(example, np.ndarray) and example.dtype == bool:
        return f"(0 not in {value}.tobytes())"
    if hasattr(example, "tolist") or path in code.views:
        return f"all({code.views.get(path, value)}.ravel().tolist())"
    return value and f"({value} is not None and {code.constant(_is_set)}({value}))"
