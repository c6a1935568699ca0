"""Parallel envs that have one seed go through the same start states, and so explore as little as one env."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.checking.evidence.excerpt import Excerpt, following, previous
from specguard.checking.rules.base import ONE_STREAM, Finding, Rule
from specguard.checking.steps import Mask
from specguard.report.text import listing

_UNLIKELY = math.log(1e-5)
_MOST_STREAMS, _MOST_EPISODES = 16, 64


class SameSeed(Rule):
    name = "same_seed"
    checks, reviews, across_steps = False, True, True
    across_streams = True
    needs = ("observation",)
    problem = "parallel envs that go through the same start states"
    hint = (
        "The envs have one seed, so together they see no more start states than one would.\n"
        "Fix: give each its own, unless they are meant to share their starts:\n"
        "  env.reset(seed=seed + index)"
    )

    def why_nothing_shows(self, excerpt: Excerpt) -> str | None:
        return ONE_STREAM if excerpt.size[1] < 2 else None

    def review(self, excerpt: Excerpt) -> Iterator[Finding]:
        # Later on, the envs are at different episodes, and there is no telling which.
        if excerpt.size[1] < 2 or not excerpt.is_start or excerpt.observation is None or not excerpt.in_order:
            return
        for starts in _start_rows(excerpt):
            streams = range(min(excerpt.size[1], _MOST_STREAMS))
            states = [excerpt.observation[starts[:, at], at][:_MOST_EPISODES] for at in streams]
            leaders = {
                at: leader
                for at in streams
                for leader in reversed(range(at))
                if _agree(states[leader], states[at]) and not _share_one_world(excerpt, leader, at)
            }
            chance = sum(_log_chance(states[leader][: len(states[at])]) for at, leader in leaders.items())
            if chance < _UNLIKELY - math.log(math.comb(len(streams), 2)):
                envs = sorted({*leaders, *leaders.values()})
                episodes = min(len(states[at]) for at in envs)
                actual = f"the same first {episodes:,} in envs {listing(map(str, envs), 8)}"
                where = starts & np.isin(np.arange(excerpt.size[1]), list(leaders))
                yield self.finding(
                    excerpt.roles["observation"], where, "start states of each env's own", actual
                )
                return


def _start_rows(excerpt: Excerpt) -> Iterator[Mask]:
    """The rows that hold start states: those that begin an episode or, with filler steps, those after them."""
    starts = previous(excerpt.ended) | excerpt.new_episode | excerpt.breaks
    starts[0] = True
    yield starts
    if (unbroken := excerpt.ended & following(excerpt.follows_on)).any():
        starts = previous(unbroken, 2)
        starts[0] = True
        yield starts


def _agree(a: NDArray[Any], b: NDArray[Any]) -> bool:
    size = min(len(a), len(b))
    return size > 1 and bool((a[:size] == b[:size]).all())


def _share_one_world(excerpt: Excerpt, a: int, b: int) -> bool:
    """Agents in one env see the same all the time, whatever each of them does."""
    if (excerpt.observation[:, a] != excerpt.observation[:, b]).any():
        return False
    actions = excerpt.fingerprint(excerpt.roles["action"]) if "action" in excerpt.roles else None
    return actions is None or bool((actions[:, a] != actions[:, b]).any())


def _log_chance(states: NDArray[Any]) -> float:
    """How likely another env is to draw these very states, going by how often they repeat among themselves."""
    repeats = sum(math.comb(count, 2) for count in np.unique(states, return_counts=True)[1].tolist())
    return len(states) * math.log((repeats + 1) / (math.comb(len(states), 2) + 1))
