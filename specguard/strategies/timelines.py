"""The plan of a run of episodes: which state each step starts from and reaches, and where episodes end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Episodes that terminate are clearly shorter than those that are cut off.
_SHORTEST, _LONGEST, _TIME_LIMIT = 8, 14, 20


@dataclass
class Timeline:
    """Each array is [stream, time]. States are numbered within their stream, in the order in which they came."""

    state: NDArray[Any]
    next_state: NDArray[Any]
    episode: NDArray[Any]
    step: NDArray[Any]
    terminated: NDArray[Any]
    truncated: NDArray[Any]
    rewarded: NDArray[Any]
    #: [stream, episode]: the state from which each episode starts.
    starts: NDArray[Any]
    #: Whether an episode starts from the same observation in every stream.
    shares_starts: bool = False

    @classmethod
    def planned(cls, random: np.random.Generator, streams: int, episodes: int) -> Timeline:
        """Every other episode runs into a time limit. Each stream has the same lengths, in an order of its own."""
        lengths = random.integers(_SHORTEST, _LONGEST + 1, episodes)
        lengths[::2] = _TIME_LIMIT
        orders = np.array([random.permutation(lengths) for _ in range(streams)], int).reshape(
            streams, episodes
        )
        shape = (streams, int(lengths.sum()))
        episode = np.tile(np.arange(episodes), streams).repeat(orders.ravel()).reshape(shape)
        first_rows = np.cumsum(orders, axis=1) - orders
        step = np.arange(shape[1]) - np.take_along_axis(first_rows, episode, 1)
        length = np.take_along_axis(orders, episode, 1)
        last, cut = step == length - 1, length == _TIME_LIMIT
        state = np.arange(shape[1]) + episode  # an episode has one more state than steps
        starts = first_rows + np.arange(episodes)
        return cls(state, state + 1, episode, step, last & ~cut, last & cut, np.ones(shape, bool), starts)

    @property
    def length(self) -> int:
        return int(self.state.shape[1])

    @property
    def ended(self) -> NDArray[Any]:
        return self.terminated | self.truncated
