"""An episode's id must not leave a stream and come back.

A collector that writes a run of steps from each env in turn is fine. Single steps in turn are not.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from specguard.checking.evidence import excerpt as evidence
from specguard.checking.layout import Order
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Finding, Rule, Window, how_many

#: Open episodes remembered per stream, which is the most envs whose interleaving is noticed.
_REMEMBERED = 1024
#: By stream, the episodes that were left open, and whether each had run for a single step; by stream, how many
#: single steps in a row have come back to such an episode; and the streams whose id changed at their last step.
State = tuple[Mapping[int, Mapping[Any, bool]], Mapping[int, int], frozenset[int]]


class EpisodeIds(Rule):
    name = "episode_ids"
    needs = ("episode_id",)
    reviews = across_steps = True
    problem = "episodes that are interleaved"
    hint = (
        "Flattening [time, env] into one axis mixes the envs' steps, so slices span episodes.\n"
        "Fix: keep the env axis, or put it first before flattening."
    )
    start: ClassVar[State] = ({}, {}, frozenset[int]())

    def check(self, window: Window, state: State) -> State:
        previous, current = window.before.scalar("episode_id"), window.now.scalar("episode_id")
        if previous is None or current is None:
            return state
        changed = window.linked & (previous != current)
        starts_run, bad = changed | ~window.linked, np.zeros(window.now.size, bool)
        left_open, streaks = dict[int, dict[Any, bool]](), dict(state[1])
        for time, column in np.argwhere(changed).tolist():
            stream = window.streams[column]
            if stream not in left_open:
                left_open[stream] = dict(state[0].get(stream, {}))
            left = left_open[stream]
            single = bool(starts_run[time - 1, column]) if time else stream in state[2]
            if not window.before.ended[time, column]:
                left[previous[time, column]] = single
                if len(left) > _REMEMBERED:
                    del left[next(iter(left))]
            was_single = left.pop(current[time, column], None)
            streak = streaks[stream] = streaks.get(stream, 0) + 1 if was_single and single else 0
            bad[time, column] = was_single is not None if window.order is Order.SEQUENCE else streak >= 2
        window.report(self, "episode_id", bad, "each episode in one run", "an id that came back")
        started = (window.streams[column] for column in np.flatnonzero(starts_run[-1]).tolist())
        return {**state[0], **left_open}, streaks, state[2].difference(window.streams).union(started)

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        if code.steps.scalar("episode_id") is None:
            return state
        if not code.before:
            return f"({state}[0], {{}}, {state}[2].union(streams))"
        code.require(f"{code.now['episode_id', ()]} == {code.before['episode_id', ()]}")
        return f"({state}[0], {state}[1], {state}[2].difference(streams))"

    def watched_streams(self, state: State) -> frozenset[int]:
        return state[2]

    def after_gap(self, state: State) -> State:
        return state[0], {}, state[2]

    def after_emptying(self, state: State) -> State:
        return self.start

    def review(self, excerpt: evidence.Excerpt) -> Iterator[Finding]:
        """Envs that take turns harm only a buffer that samples slices, so this is only a note."""
        if (ids := excerpt.value("episode_id")) is None or excerpt.size[0] < 12:
            return
        changed = excerpt.linked & (ids != evidence.previous(ids)) & ~evidence.previous(excerpt.ended)
        if changed.mean() > 0.5 and len(np.unique(ids)) < np.count_nonzero(changed) / 2:
            actual = f"another id at {how_many(changed)} of {excerpt.rows:,}"
            yield self.finding(
                excerpt.roles["episode_id"], None, "each episode in one run", actual, is_note=True
            )
