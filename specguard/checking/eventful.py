"""A quick test's way through an episode's end: the rules judge only the few streams in which something happens.

In every other stream the step is an ordinary one, of which no rule has anything to say or to remember.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import memory
from specguard.checking.history import History, LastSteps, Patched
from specguard.checking.layout import Layout
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import END_FLAGS, MID, STEP_TYPES, Key, Steps
from specguard.spec import Field


class Eventful:
    """For the `rules` that need roles, by their position among a checker's, and for steps like the `example`."""

    def __init__(
        self, rules: Mapping[int, Rule], root: Field, layout: Layout, example: LastSteps, linked: bool
    ) -> None:
        """`linked` says that each step follows the history's last."""
        self._rules, self._root, self._layout, self._linked = rules, root, layout, linked
        self._count, self._columns = len(example.streams), example.columns
        places = {key: at for at, (key, _, _) in enumerate(example.columns)}
        self._flags = [at for key, at in places.items() if key[0] in END_FLAGS]
        self._types = [at for key, at in places.items() if key[0] in STEP_TYPES]
        #: The place of each array of the observation, and that of its successor if it has one just like it.
        self._pairs = [
            (at, later)
            for (role, path), at in places.items()
            if linked
            and role == "observation"
            and (later := places.get(("next_observation", path))) is not None
            if self._columns[at][2] == self._columns[later][2]
        ]
        self._ids = [(at, at) for key, at in places.items() if linked and key[0] == "episode_id"]
        self._is_alike = all(self._columns[at][1] == self._columns[later][1] for at, later in self._pairs)
        flags = [self._columns[at] for at in self._flags]
        are_plain = all(not key[1] and dtype.kind in "biuf" and size == 1 for key, dtype, size in flags)
        self._may_be_plain = bool(self._pairs and flags) and are_plain and not self._types

    def __call__(self, step: LastSteps, rewards: Mapping[Key, Any], history: History) -> list[Any] | None:
        """The rules' new states. None if they find anything, or if the step needs the full check."""
        last = history.last if self._linked else None
        if not self._is_alike or len(step.streams) != self._count:
            return None
        states, window = [history.states[at] for at in self._rules], None
        is_plain = last is not None and self._may_be_plain and self._parts_just_where_ended(step, last)
        for at, rule in enumerate(self._rules.values()):
            if is_plain and (new := rule.after_plain_ends(states[at])) is not None:
                states[at] = new
                continue
            window = window or self._window(step, rewards, last, history)
            if window is None:
                return None
            states[at] = rule.check(window, states[at])
        return None if window and (window.faults or window.warnings or window.notes) else states

    def _parts_just_where_ended(self, step: LastSteps, last: LastSteps) -> bool:
        """Whether some episodes ended at the last step, and those streams, and no others, start from elsewhere."""
        flags = [np.frombuffer(last.data[at], self._columns[at][1]) for at in self._flags]  # type: ignore[arg-type]
        ended = (np.logical_or.reduce(flags) if flags[1:] else flags[0]).nonzero()[0]
        parted = np.zeros(len(ended), bool)
        for at, later in self._pairs:
            changed = self._changed(step.data[at], last.data[later]) if self._count > 1 else ended
            if changed.tobytes() != ended.tobytes() and not np.isin(changed, ended).all():
                return False
            given, promised = step.rows(at, ended), last.rows(later, ended)
            # Equal numbers may differ in their bytes: zero has two signs, and NaN many forms.
            parted |= ((given != promised) & (given == given)).any(1)
        return bool(len(ended)) and 0 not in parted.tobytes()

    def _changed(self, now: Any, before: Any) -> NDArray[np.intp]:
        if type(now) is Patched and now.base is before:
            return now.rows
        return memory.differing_rows(bytes(now), before, self._count)

    def _window(
        self, step: LastSteps, rewards: Mapping[Key, Any], last: LastSteps | None, history: History
    ) -> Window | None:
        rows = np.zeros(1, np.intp) if self._count == 1 else self._eventful(step, last, history)
        if rows is None or not len(rows):
            return None
        window, size = Window(None, self._root, self._layout), (1, len(rows))
        now, before = (
            {key: side.rows(at, rows)[None] for at, (key, _, _) in enumerate(self._columns)} if side else {}
            for side in (step, last)
        )
        now |= {key: np.asarray(x).reshape(self._count, -1)[rows][None] for key, x in rewards.items()}
        window.now, window.before = Steps(now, size), Steps(before, size)
        window.streams, window.linked = [step.streams[row] for row in rows.tolist()], np.ones(size, bool)
        window.reader.assume(size)
        return window

    def _eventful(self, step: LastSteps, last: LastSteps | None, history: History) -> NDArray[np.intp] | None:
        """The streams that end or begin an episode, do not follow on, or are being watched by a rule."""
        marked, streams = np.zeros(self._count, bool), step.streams
        for at, rule in self._rules.items():
            if (watched := rule.watched_streams(history.states[at])) is None:
                return None
            marked[_positions(watched, streams)] = True
        for side in filter(None, (step, last)):
            for at in (*self._flags, *self._types):
                odd = side.rows(at, slice(None)) != (MID if at in self._types else 0)
                marked[odd.reshape(-1).nonzero()[0] // max(odd.shape[1], 1)] = True
        for at, earlier in (*self._pairs, *self._ids) if last else ():
            marked[self._changed(step.data[at], last.data[earlier])] = True  # type: ignore[union-attr]
        return marked.nonzero()[0]


def _positions(wanted: Any, streams: Sequence[int]) -> list[int]:
    return [streams.index(stream) for stream in wanted if stream in streams]
