"""A field that never carries anything: a blank image, an empty array, a number that never changes."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from specguard.checking.evidence.excerpt import Excerpt, previous
from specguard.checking.evidence.pieces import below
from specguard.checking.rules.base import TOO_FEW_STEPS, Finding, Rule
from specguard.report import Path
from specguard.report.text import dotted, listing

#: The steps that it takes for a warning, and for a note.
_DEAD, _CONSTANT = 100, 200
#: The episodes that must each have one observation of their own.
_EPISODES = 6
_IMAGES = re.compile("pixel|image|img|rgb|cam|frame|depth|screen")
#: What programs fill with a placeholder when they have no use for it.
_OPTIONAL = re.compile(r"info|hidden|rnn|lstm|recurrent|memory|extra|mask|policy|(\b|_)[hc]x?(\b|_)")


class DeadField(Rule):
    name = "dead_field"
    checks, reviews = False, True
    problem = "an image that is always blank"
    hint = (
        "The agent sees nothing. The renderer may be off, or values from 0 to 1 were cast to integers.\n"
        "Fix: look at one frame as the env returns it, and scale before any cast:\n"
        "  frame = (frame * 255).astype(np.uint8)"
    )

    def why_nothing_shows(self, excerpt: Excerpt) -> str | None:
        return TOO_FEW_STEPS if excerpt.rows < _DEAD else None

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        if excerpt.rows < _DEAD:
            return
        observed = below(excerpt.paths("present"), excerpt.roles.get("observation")).values()
        successors = below(excerpt.paths("present"), excerpt.roles.get("next_observation")).values()
        dead = [*self._blank(excerpt, [*observed, *successors]), *self._empty(excerpt)]
        # The next observation only repeats what is said of the observation.
        repeated = any(finding.violation.path in observed for finding in dead)
        yield from (finding for finding in dead if not (repeated and finding.violation.path in successors))
        yield from self._stale(excerpt)
        if excerpt.rows >= _CONSTANT:
            yield from self._constant(excerpt, [*observed])

    def _blank(self, excerpt: Excerpt, observed: list[Path]) -> Iterator[Finding]:
        shapes = dict(excerpt.cut.arrays)
        for path in excerpt.paths("blank"):
            name = dotted(path).lower()
            # A small grid within an observation may be a map of things that this task lacks.
            is_seen = path in observed and (
                path in excerpt.roles.values() or sorted(shapes[path] or ())[-2] >= 16
            )
            if not (is_seen or _IMAGES.search(name)) or _OPTIONAL.search(name) or "goal" in name:
                continue
            present = excerpt.column("present", path)
            steps = present & (excerpt.column("blank", path) | ~present).all(axis=0)
            # One colour that changes is a signal.
            if np.count_nonzero(steps) >= _DEAD and len(np.unique(excerpt.column("hash", path)[steps])) == 1:
                envs = np.flatnonzero(steps.any(axis=0))
                which = f" of env {listing(map(str, envs))}" if len(envs) < excerpt.size[1] else ""
                actual = f"one colour in all {np.count_nonzero(steps):,} steps{which}"
                yield self.finding(path, steps, "a picture", actual)

    def _empty(self, excerpt: Excerpt) -> Iterator[Finding]:
        for path in excerpt.paths("size"):
            present = excerpt.column("present", path)
            if np.count_nonzero(present) >= _DEAD and not excerpt.column("size", path).any():
                hint = "Nothing fills it.\nFix: look at the slice or the list that it is made from, or leave it out."
                actual = f"no element in all {np.count_nonzero(present):,} steps"
                is_note = bool(_OPTIONAL.search(dotted(path).lower()))
                yield self.finding(
                    path, present, "values", actual, hint, "an array that is always empty", is_note
                )

    def _stale(self, excerpt: Excerpt) -> Iterator[Finding]:
        """The observation changes only at a reset. Where there is a next observation, `continuity` says so."""
        if excerpt.has_next or excerpt.observation is None or not excerpt.cut.ordered:
            return
        actions = excerpt.fingerprint(excerpt.roles["action"]) if "action" in excerpt.roles else None
        inside = ~excerpt.starts & ~excerpt.ended
        if actions is None or np.count_nonzero(inside) < _DEAD:
            return
        is_still = (excerpt.observation == previous(excerpt.observation))[inside].all()
        # An agent that is stuck repeats its action, and a bandit has one observation or few.
        acts = (actions != previous(actions))[inside].mean() > 0.2
        starts = excerpt.observation[excerpt.starts]
        if is_still and acts and len(np.unique(starts)) >= max(_EPISODES, 0.8 * len(starts)):
            hint = (
                "The agent acts on each episode's first observation until that episode ends.\n"
                f"Fix: after each insert,\n  {excerpt.variable('observation')} = next_obs\n"
                "A task whose observation is a fixed context for the whole episode looks the same."
            )
            actual = f"one value throughout each of {len(starts):,} episodes"
            problem = "an observation that changes only at a reset"
            path = excerpt.roles["observation"]
            yield self.finding(path, inside, "a new observation after each step", actual, hint, problem)

    def _constant(self, excerpt: Excerpt, observed: list[Path]) -> Iterator[Finding]:
        """Only notes: one-hot features, contacts, goals and sparse rewards are like this."""
        steps, ranges = f"in {'the first ' * excerpt.is_start}{excerpt.rows:,} steps", excerpt.ranges()
        for path in (*observed, excerpt.roles.get("action")):
            if path is None or path not in ranges:
                continue
            low, high = ranges[path]
            if len(still := np.flatnonzero(low == high)):
                which = (
                    "one value" if len(still) == len(low) else f"one value at [{listing(map(str, still))}]"
                )
                problem = "elements that never change"
                yield self.finding(path, None, "values that vary", f"{which} {steps}", _USUAL, problem, True)
        reward = excerpt.roles.get("reward")
        if reward is not None and reward in ranges and not np.any(ranges[reward]):
            yield self.finding(
                reward, None, "some reward", f"0 {steps}", _USUAL, "a long run with no reward", True
            )


_USUAL = "That is usual for one-hot features, contacts, goals and sparse rewards."
