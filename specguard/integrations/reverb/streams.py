"""One writer for each env, when the `split` adapter takes a batch apart."""

from __future__ import annotations

import collections
import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from specguard.arrays import containers
from specguard.spec import Spec
from specguard.trajectory.steps import LAST


def ends_episode(step: Any, spec: Spec) -> bool:
    """Whether the spec's roles mark this step as the last row of its episode."""
    if "step_type" in spec.roles:
        return bool(np.any(np.asarray(containers.get(step, spec.roles["step_type"])) == LAST))
    flags = (spec.roles[role] for role in ("done", "terminated", "truncated") if role in spec.roles)
    return any(np.any(containers.get(step, path)) for path in flags)


class Streams:
    """The writers of every env but the first, which keeps the user's own. All advance in step."""

    def __init__(self, make: Callable[[], Any], memory: int) -> None:
        self._make, self._memory = make, memory
        self.others: list[Any] = []
        #: Calls to repeat on each new writer.
        self.configuration: list[Callable[[Any], Any]] = []
        #: Per stream, the episode number of each recent step, then that of the step to come.
        self._episodes: list[collections.deque[int]] = []
        self._told = False

    def open(self, count: int) -> None:
        if self._episodes and count != len(self._episodes):
            raise ValueError(
                f"this writer has {len(self._episodes)} streams, one for each env, and got {count} rows"
            )
        if not self._episodes:
            self.others = [self._make() for _ in range(count - 1)]
            self._episodes = [collections.deque([0], self._memory + 1) for _ in range(count)]
            for writer in self.others:
                for configure in self.configuration:
                    configure(writer)

    def advance(self, ends: Iterable[bool]) -> None:
        for episodes, ended in zip(self._episodes, ends, strict=True):
            episodes.append(episodes[-1] + ended)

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
