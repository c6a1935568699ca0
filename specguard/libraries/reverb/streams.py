"""One writer for each env, when the `split` adapter takes a batch apart."""

from __future__ import annotations

import collections
import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.checking.steps import FIRST, LAST
from specguard.guarding import Guard
from specguard.report import Report, ValidationError, Violation
from specguard.report.text import plural
from specguard.spec import Spec


def ends_episode(step: Any, spec: Spec) -> bool:
    """Whether the spec's roles mark this step as the last row of its episode."""
    for role, mark in (("step_type", LAST), ("next_step_type", FIRST)):
        if role in spec.roles:
            return bool(np.any(np.asarray(containers.get(step, spec.roles[role])) == mark))
    flags = (spec.roles[role] for role in ("done", "terminated", "truncated") if role in spec.roles)
    return any(np.any(containers.get(step, path)) for path in flags)


def require_same_envs(guard: Guard, before: int, now: int) -> None:
    """Refuse, under every policy, a change in the number of envs: there is no telling which row continues which."""
    if before in (0, now):
        return
    hint = "Each row continues the sequence of one env.\nFix: use a writer or observer for each batch size."
    expected, actual = (plural(count, "env") for count in (before, now))
    fault = Violation("batch_axis", (), expected, actual, hint, None, "another number of envs than before")
    title = f"insert {guard.counters.number('insert'):,} into {guard.policy.subject} does not follow the last"
    guard.counters.count_faults([fault])
    guard.counters.count("rejected insert")
    raise ValidationError(Report((fault,)), title, "Nothing was written.")


class Streams:
    """The writers of every env but the first, which keeps the user's own. All advance in step."""

    def __init__(self, make: Callable[[], Any], memory: int) -> None:
        self._make, self._memory = make, memory
        self.others: list[Any] = []
        #: Calls to repeat on each new writer.
        self.configuration: list[Callable[[Any], Any]] = []
        #: Per stream, the episode number of each recent step, then that of the step to come.
        self._episodes: list[collections.deque[int]] = []
        #: Per stream, whether a part of the open step has marked the end of an episode.
        self._ending: list[bool] = []
        self._told = False

    @property
    def count(self) -> int:
        """The number of envs, or 0 before the first step."""
        return len(self._episodes)

    def open(self, count: int) -> None:
        if self._episodes:
            return
        self.others = [self._make() for _ in range(count - 1)]
        self._episodes = [collections.deque([0], self._memory + 1) for _ in range(count)]
        self._ending = [False] * count
        for writer in self.others:
            for configure in self.configuration:
                configure(writer)

    def advance(self, ends: Iterable[bool], partial: bool) -> list[bool]:
        """Note a step, or a part of one. Returns, per stream, whether this closed an episode."""
        ended = [earlier or now for earlier, now in zip(self._ending, ends, strict=True)]
        none = [False] * self.count
        self._ending = ended if partial else none
        if partial:
            return none
        for episodes, end in zip(self._episodes, ended, strict=True):
            episodes.append(episodes[-1] + end)
        return ended

    def in_one_episode(self, stream: int, ages: Iterable[int]) -> bool:
        """Whether the steps of these ages, 0 for the newest, lie in one episode of the stream."""
        episodes = self._episodes[stream]
        whole = len({episodes[max(-2 - age, -len(episodes))] for age in ages}) <= 1
        if not whole and not self._told:
            self._told = True
            logging.getLogger("specguard").warning(
                "specguard: the 'split' adapter leaves out an env's item where it would span two episodes"
            )
        return whole
