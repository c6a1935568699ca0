"""A last step's next observation must not come from the following episode.

That the two observations are equal proves little. In an environment with few states they can be by chance,
and in Gymnasium's next-step mode they always are, because a filler step leads from the last observation to the
first. So a match counts for as much as the observations seen so far make it unlikely.
"""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from specguard.checking import fast
from specguard.checking.evidence import ends as evidence
from specguard.checking.evidence.chance import stands_out
from specguard.checking.evidence.excerpt import Excerpt, following, previous
from specguard.checking.quick import QuickTest
from specguard.checking.rules.base import Finding, Rule, Window, how_many
from specguard.checking.steps import END_FLAGS, STEP_TYPES, Steps, comparable

#: Observations remembered, to learn whether the environment repeats its states.
_REMEMBERED = 256
#: After this many observations without a repeat, one match is enough.
_VARIED = 8
#: Matches at every episode end before a weak case gets its warning.
_WARN_AFTER = 20
#: The share of those that must have a reward after them, or the jump before them.
_TELLING = 0.6


@dataclasses.dataclass
class _Ends:
    """What the episode ends so far have shown."""

    #: Telling matches in a row, and whether any end had none.
    streak: int = 0
    ever_clean: bool = False
    #: Among few states: ends that matched, those that no filler step explains, and whether the state moved.
    matches: int = 0
    telling: int = 0
    moved: bool = False
    #: Whether it is too late for a warning, because one was given or an end did not match.
    settled: bool = False

    def add_weak_match(self, telling: bool, moved: bool) -> bool:
        """Whether it is time to warn. No single match among few states tells, but in next-step mode few seem to."""
        self.matches, self.telling, self.moved = self.matches + 1, self.telling + telling, self.moved or moved
        self.settled = self.moved and self.matches >= _WARN_AFTER and self.telling >= _TELLING * self.matches
        return self.settled


#: The checksums of the first observations, or None once one has come twice.
Seen = frozenset[int] | None


class AutoReset(Rule):
    name = "auto_reset"
    needs = ("observation", "next_observation")
    reviews = across_steps = True
    problem = "the next episode's first observation in place of the last one"
    hint = (
        "An environment that resets by itself returns the new episode's observation on the last step.\n"
        "Fix: store the final observation from info (`final_obs` or `terminal_observation`)."
    )
    start = (frozenset[int](), _Ends())

    def why_idle(self) -> str | None:
        knows_ends = not self.spec.roles.keys().isdisjoint((*END_FLAGS, *STEP_TYPES))
        return super().why_idle() or (None if knows_ends else "the spec lacks a role that they need")

    def check(self, window: Window, state: tuple[Seen, _Ends]) -> tuple[Seen, _Ends]:
        now, same = window.now, window.follows_on
        if same is None or _has_step_types(now):
            return state
        seen, ends, done = state[0], dataclasses.replace(state[1]), 0
        strong, weak = np.zeros(now.size, bool), np.zeros(now.size, bool)
        for time, stream in np.argwhere(window.linked & window.before.ended_for_all()).tolist():
            seen, done = _remember_steps(seen, now, done, time + 1), time + 1
            if not same[time, stream]:
                ends.streak, ends.ever_clean, ends.settled = 0, True, True
                continue
            # The leap to a start state lies in the last step. With a filler step, it lies in that.
            last, following = (steps.distance(time, stream) for steps in (window.before, now))
            # A filler step has no reward, unless the user's code adds one to every step.
            rewarded = _is_rewarded(now, time, stream) and not following > 4 * last
            telling = rewarded or last > 2 * following
            rich = seen is not None and now.is_rich(time, stream)
            if not (rich or ends.settled):
                weak[time, stream] = ends.add_weak_match(telling, last > 0)
            if not telling:
                ends.streak, ends.ever_clean = 0, True
                continue
            ends.streak += 1
            needed = 6 if ends.ever_clean else 3 if not rewarded else 1 if len(seen or ()) >= _VARIED else 2
            strong[time, stream] = rich and ends.streak >= needed
        expected, actual = "the episode's last observation", "the following step's observation"
        window.report(self, "next_observation", strong, expected, actual, back=1)
        actual += f", {_WARN_AFTER} times running"
        window.report(self, "next_observation", weak, expected, actual, weak=True, back=1)
        return _remember_steps(seen, now, done, now.size[0]), ends

    def write_quick_test(self, code: QuickTest, state: str) -> str:
        if _has_step_types(code.steps) or not comparable(code.steps, code.steps):
            return state
        code.require_same_episode()
        parts = fast.tuple_of(code.now["observation", path] for path in code.steps.parts("observation"))
        more = f"({code.constant(_remember)}({state}[0], {parts}, {code.steps.size[1]}), {state}[1])"
        return f"({state} if {state}[0] is None or len({state}[0]) >= {_REMEMBERED} else {more})"

    def after_plain_ends(self, state: tuple[Seen, _Ends]) -> tuple[Seen, _Ends] | None:
        ends = state[1]
        is_as_before = ends.ever_clean and ends.settled and not ends.streak
        return state if is_as_before and (state[0] is None or len(state[0]) >= _REMEMBERED) else None

    def watched_streams(self, state: tuple[Seen, _Ends]) -> tuple[()] | None:
        is_full = state[0] is None or len(state[0]) >= _REMEMBERED
        return () if is_full or not self.spec.roles.keys().isdisjoint(STEP_TYPES) else None

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        if not (excerpt.has_next and excerpt.in_order):
            return
        path, name = excerpt.roles["next_observation"], excerpt.variable("next_observation")
        fix = (
            "Fix: insert before you reset. If the env resets by itself, take the last observation from info:\n"
            f'  {name} = info["final_obs"]  # or "final_observation", or "terminal_observation"'
        )
        expected = "the episode's last observation"
        # Some loops fetch the last observation for one kind of end, and forget the other.
        for among in (None, excerpt.flag("truncated")):
            ends = evidence.unbroken_ends(excerpt, among)
            if (
                ends is None
                or not stands_out(excerpt.resets, ends)
                or evidence.are_fillers(excerpt, previous(ends))
                or evidence.resets_come_after(excerpt, ends)
            ):
                continue
            harm = "Wherever the learner bootstraps from it, as at a time limit, it learns a leap that never happened."
            actual = f"the following step's {excerpt.name('observation')}, at {how_many(ends, 'episode end')}"
            harm += "\nIf these ends are all terminations, at which it does not, no harm is done."
            is_note = among is None and _keeps_it_at_time_limits(excerpt)
            yield self.finding(path, ends, expected, actual, f"{harm}\n{fix}", is_note=is_note)
            return
        steps = evidence.unflagged_resets(excerpt)
        if steps is not None and not evidence.have_no_reward(excerpt, steps):
            harm = (
                "The env is reset at its time limit, and the learner takes that leap for the effect of an action.\n"
                "A task that truly starts over at this interval, within one episode, looks the same."
            )
            actual = (
                f"a leap to a start state every {excerpt.age[steps][0]:,} steps, {how_many(steps, 'time')}"
            )
            yield self.finding(path, steps, expected, actual, f"{harm}\n{fix}")


def _keeps_it_at_time_limits(excerpt: Excerpt) -> bool:
    """Many loops fetch the last observation only where it is needed: at the ends that are no terminations."""
    parted, truncated = following(excerpt.breaks), excerpt.flag("truncated")
    if truncated is not None and (limits := truncated & following(excerpt.linked)).any():
        return bool(parted[limits].all())
    unflagged = parted & ~excerpt.ended
    return bool(unflagged.any() and excerpt.age[unflagged].min() >= excerpt.age.max())


def _has_step_types(steps: Steps) -> bool:
    """With them, the step from LAST to FIRST is a row of its own, and rightly follows on."""
    return any(steps.scalar(role) is not None for role in STEP_TYPES)


def _remember_steps(seen: Seen, steps: Steps, start: int, stop: int) -> Seen:
    for time in range(start, stop):
        if seen is None or len(seen) >= _REMEMBERED:
            break
        rows = [part[time, :_REMEMBERED] for part in steps.parts("observation").values()]
        seen = _remember(seen, [row.tobytes() for row in rows], len(rows[0]))
    return seen


def _remember(seen: frozenset[int], parts: Sequence[bytes], streams: int) -> Seen:
    """`seen` with the observation of each stream. `parts` holds the bytes of the observation's arrays."""
    more = set(seen)
    for stream in range(min(streams, _REMEMBERED - len(seen))):
        checksum = 0
        for part in parts:
            size = len(part) // streams
            checksum = zlib.crc32(part[stream * size : (stream + 1) * size], checksum)
        if checksum in more:
            return None
        more.add(checksum)
    return frozenset(more)


def _is_rewarded(steps: Steps, time: int, stream: int) -> bool:
    return any(part[time, stream].any() for part in steps.parts("reward").values())
