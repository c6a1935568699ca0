"""An observation that the env overwrites between `act` and the insert.

The insert alone cannot show it: a loop that rightly copies each observation into one tensor of its own looks the same.
So for the first few steps, the library's `Transition` class reports each observation that it is given, and the insert
is compared with a copy taken then.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any, NamedTuple

from specguard.arrays import containers, memory
from specguard.arrays.devices import is_capturing
from specguard.checking import Layout, rules
from specguard.guarding import Guard
from specguard.report import Path, Report, Violation

_FIELD = "observations"
#: The inserts that are compared, each at the cost of waiting for the device; and how many must differ.
_INSERTS, _NEEDED = 8, 2
#: A program may go on acting and never insert, as in an evaluation.
_MOST_ASSIGNMENTS, _MOST_COPIES = 64, 4
_HINT = (
    "The env writes its next observation into the one that the policy acted on, so action t is stored with "
    "observation t+1.\nFix: have the env return a new TensorDict of new tensors from step() and get_observations():\n"
    '    return TensorDict({"policy": self.obs_buf.clone()}, batch_size=[self.num_envs])'
)


class _Copy(NamedTuple):
    observation: Any
    path: Path
    tensor: Any
    values: Any


class _Assignments:
    """Stands on a class while it has watchers. With no `__get__`, reading finds the object's own attribute."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self.watchers: weakref.WeakSet[Overwriting] = weakref.WeakSet()

    def __set__(self, transition: Any, value: Any) -> None:
        vars(transition)[_FIELD] = value
        if value is not None and not sys.modules["torch"].compiler.is_compiling() and not is_capturing():
            for watcher in list(self.watchers):
                watcher.assigned(transition, value)
            self.leave_if_unwatched()

    def __delete__(self, transition: Any) -> None:
        del vars(transition)[_FIELD]

    def leave_if_unwatched(self) -> None:
        if not list(self.watchers) and vars(self._cls).get(_FIELD) is self:
            delattr(self._cls, _FIELD)


class Overwriting:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.is_watching = guard.runs(rules.ReusedArray.name)
        self._hook: _Assignments | None = None
        self._inserts = self._assignments = 0
        #: By the id of a transition, the tensors of the observation that it was given last.
        self._copies: dict[int, list[_Copy]] = {}
        #: The observation of the insert before.
        self._previous: Any = None
        self._changes: dict[Path, int] = {}

    def assigned(self, transition: Any, observation: Any) -> None:
        self._assignments += 1
        if self._assignments > _MOST_ASSIGNMENTS:
            self._stop()
        elif id(transition) in self._copies or len(self._copies) < _MOST_COPIES:
            self._copies[id(transition)] = [
                _Copy(observation, path, leaf, leaf.detach().clone())
                for path, leaf in containers.leaves(observation, (_FIELD,))
                if _is_tensor(leaf)
            ]

    def check(self, transition: Any, record: dict[str, Any], layout: Layout) -> None:
        """Call this before each insert, for as long as `is_watching`."""
        copies, self._copies = [copy for copies in self._copies.values() for copy in copies], {}
        observation = getattr(transition, _FIELD, None)
        is_reused, self._previous = observation is self._previous, observation
        self._inserts += 1
        if self._hook is None:
            self._start(type(transition))
        for path in _changed(observation, copies, is_reused):
            self._changes[path] = self._changes.get(path, 0) + 1
        paths = [path for path, count in self._changes.items() if count >= _NEEDED]
        if paths or self._inserts >= _INSERTS:
            self._stop()
        if paths:
            expected, actual = "the observation that the policy acted on", "what was written over it since"
            problem, rule = "been overwritten between act and the insert", rules.ReusedArray.name
            found = (
                Violation("aliasing", path, expected, actual, _HINT, None, problem, rule) for path in paths
            )
            self._guard.apply_policy(Report(warnings=tuple(found)), record, layout)

    def _start(self, cls: type) -> None:
        own = next((base for base in cls.__mro__ if base.__module__.partition(".")[0] == "rsl_rl"), None)
        hook = vars(own).get(_FIELD) if own else None
        if own is None or (hasattr(cls, _FIELD) and not isinstance(hook, _Assignments)):
            self._stop()
            reason = "overwritten observations are not looked for: the steps come in a class of their own"
            self._guard.counters.note(rules.ReusedArray.name, reason)
            return
        self._hook = hook or _Assignments(own)
        self._hook.watchers.add(self)
        setattr(own, _FIELD, self._hook)
        weakref.finalize(self, self._hook.leave_if_unwatched)

    def _stop(self) -> None:
        self.is_watching, self._copies, self._previous = False, {}, None
        if self._hook is not None:
            self._hook.watchers.discard(self)
            self._hook.leave_if_unwatched()


def _changed(observation: Any, copies: list[_Copy], is_reused: bool) -> list[Path]:
    """The parts of the observation that differ from their copies. NaN that was there before is no change.

    An env that reuses one TensorDict may put new tensors in it. In a new one, that is the program's own doing.
    """

    def was(copy: _Copy, path: Path, leaf: Any) -> bool:
        if not _is_tensor(leaf) or (leaf.shape, leaf.device) != (copy.values.shape, copy.values.device):
            return False
        is_replaced = is_reused and copy.observation is observation and copy.path == path
        return is_replaced or memory.region(leaf) == memory.region(copy.tensor)

    return [
        path
        for path, leaf in containers.leaves(observation, (_FIELD,))
        if any(
            was(copy, path, leaf) and ((leaf != copy.values) & (copy.values == copy.values)).any()
            for copy in copies
        )
    ]


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, sys.modules["torch"].Tensor) and memory.region(leaf) is not None
