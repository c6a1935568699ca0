"""A quick test's way through an episode's end: the rules judge the few streams in which something happens.

In every other stream the step is an ordinary one, of which no rule has anything to say or to remember.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking.history import History, LastSteps
from specguard.checking.layout import Layout
from specguard.checking.rules.base import Rule, Window
from specguard.checking.steps import END_FLAGS, MID, STEP_TYPES, Key, Steps
from specguard.spec import Field

_Rows = Mapping[Key, NDArray[Any]]


class Eventful:
    """For the rules that need roles, by their position among a checker's."""

    def __init__(self, rules: Mapping[int, Rule], root: Field, layout: Layout, across_steps: bool) -> None:
        self._rules, self._root, self._layout, self._across_steps = rules, root, layout, across_steps

    def __call__(self, step: LastSteps, rewards: _Rows, history: History) -> list[Any] | None:
        """The rules' new states. None if they find anything, or if the step needs the full check."""
        states, count = [history.states[at] for at in self._rules], len(step.streams)
        now = {**step.arrays(), **{key: np.asarray(x).reshape(count, -1) for key, x in rewards.items()}}
        before = history.last.arrays() if self._across_steps and history.last else {}
        streams: Sequence[int] = step.streams
        if count > 1:
            marked = _with_events(now, before)
            for rule, state in zip(self._rules.values(), states, strict=True):
                if (watched := rule.watched_streams(state)) is None:
                    return None
                if watched:
                    marked[[streams.index(stream) for stream in watched if stream in streams]] = True
            rows = marked.nonzero()[0]
            if not len(rows):
                return None
            now, before = ({key: x[rows] for key, x in side.items()} for side in (now, before))
            streams = [streams[row] for row in rows.tolist()]
        window, size = Window(None, self._root, self._layout), (1, len(streams))
        window.now, window.before = (
            Steps({key: x[None] for key, x in side.items()}, size) for side in (now, before)
        )
        window.streams, window.linked = streams, np.ones(size, bool)
        window.reader.assume(size)
        states = [rule.check(window, state) for rule, state in zip(self._rules.values(), states, strict=True)]
        return None if window.faults or window.warnings or window.notes else states


def _with_events(now: _Rows, before: _Rows) -> NDArray[np.bool_]:
    """Whether each stream ends or begins an episode, or does not start where its last step ended."""
    marked = np.zeros(len(next(iter(now.values()))), bool)

    def mark(odd: NDArray[Any]) -> None:
        marked[odd.reshape(-1).nonzero()[0] // max(odd.shape[1], 1)] = True

    for side in (now, before):
        for (role, _), x in side.items():
            if role in END_FLAGS:
                mark(x)
            elif role in STEP_TYPES:
                mark(x != MID)
    for (role, path), x in now.items():
        earlier = before.get(("next_observation" if role == "observation" else role, path))
        if role in ("observation", "episode_id") and earlier is not None and earlier.shape == x.shape:
            mark(x != earlier)
    return marked
