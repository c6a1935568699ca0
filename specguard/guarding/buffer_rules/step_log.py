"""A fingerprint of each step that went in, and where it lies in its episode. It takes 29 bytes a step."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: The fingerprint of a field that a step does not have.
NONE = 0
ENDS, BEGINS = 1, 2
_COLUMNS = ("observation", "action", "successor", "episode", "position")
_ROW = np.dtype([*((name, "u4") for name in _COLUMNS), ("marks", "u1")])
_MOST_STREAMS = 2**14
_ALWAYS_KEPT = 2**16
#: Steps are kept until they are this many times as old as the oldest that any sample has had.
_MARGIN = 2


def fingerprints(steps: NDArray[Any]) -> NDArray[np.uint32]:
    """One for each step of a `table`. A buffer may change the dtype and the shape, so neither counts."""
    with np.errstate(all="ignore"):
        flat = np.ascontiguousarray(steps.reshape(-1, steps.shape[-1]), np.float32) + np.float32(0)  # no -0.0
    found = [zlib.crc32(row.data) or 1 for row in flat]
    return np.array(found, np.uint32).reshape(steps.shape[:-1])


class Insert(NamedTuple):
    """The steps of one record. Each array is [time, stream]."""

    observation: NDArray[Any]
    action: NDArray[Any]
    successor: NDArray[Any]
    episode_id: NDArray[Any]
    marks: NDArray[Any]
    streams: Sequence[Hashable]
    #: Whether each stream goes on from the record before.
    follows: bool


class Link(enum.IntEnum):
    """What one observation is to another."""

    NEXT = enum.auto()
    #: The first ends its episode or the second begins one, and a flag says so. Anything may come then.
    FLAGGED = enum.auto()
    SAME = enum.auto()
    LATER = enum.auto()
    EARLIER = enum.auto()
    ELSEWHERE = enum.auto()
    UNKNOWN = enum.auto()


class _Last(NamedTuple):
    episode: int
    position: int
    episode_id: int
    successor: int
    marks: int


class StepLog:
    """Steps are numbered from the oldest that is kept, in the order in which they came."""

    def __init__(self) -> None:
        self.steps: NDArray[Any] = np.zeros(0, _ROW)
        self._room: NDArray[Any] = self.steps
        #: The observations' fingerprints in rising order, and the step of each. Equal ones are oldest first.
        self._keys: NDArray[Any] = np.zeros(0, np.uint32)
        self._places: NDArray[Any] = np.zeros(0, np.int32)
        self._last: dict[Hashable, _Last] = {}
        #: The latest step of each open episode, by its successor. It tells envs apart that insert in turn.
        self._open: dict[int, _Last] = {}
        self._episodes = self._oldest_sampled = self._added = self._linked = 0
        self.has_forgotten = False
        #: With neither successors nor ids, the steps of several envs may lie mixed in one stream.
        self._knows_envs = False

    def add(self, insert: Insert) -> None:
        columns = (insert.observation, insert.action, insert.successor, insert.episode_id, insert.marks)
        new: list[tuple[int, ...]] = []
        for row in np.stack(columns, axis=-1).tolist():
            for stream, (observation, action, successor, name, marks) in zip(
                insert.streams, row, strict=True
            ):
                last = self._last.get(stream) if insert.follows or len(new) >= len(row) else None
                episode, position = self._place(last, observation, name, marks)
                if last is None and successor == name == NONE:  # nothing shows what it goes on from
                    marks |= BEGINS
                _put(self._last, stream, step := _Last(episode, position, name, successor, marks))
                self._knows_envs |= not successor == name == NONE
                if name != NONE:
                    _put(self._last, name, step)
                if successor != NONE and not marks & ENDS:
                    _put(self._open, successor, step)
                new.append((observation, action, successor, episode, position, marks))
        size, total = len(self.steps), len(self.steps) + len(new)
        if total > len(self._room):
            self._room = np.concatenate([self.steps, np.zeros(len(new) + max(size // 8, 1024), _ROW)])
        self._room[size:total] = new
        self.steps, self._added = self._room[:total], self._added + len(new)

    def _place(self, last: _Last | None, observation: int, name: int, marks: int) -> tuple[int, int]:
        """The episode of a new step, and its position there."""
        for before in (last, self._open.pop(observation, None), self._last.get(name)):
            if before is None or before.episode_id != name or marks & BEGINS:
                continue
            if before.successor in (observation, NONE) and not before.marks & ENDS:
                self._linked += 1
                return before.episode, before.position + 1
        self._episodes += 1
        return self._episodes % 2**31, 0

    @property
    def is_ordered(self) -> bool:
        """Whether most steps have followed on from another."""
        return 2 * self._linked > self._added

    @property
    def is_distinct(self) -> bool:
        """Whether an observation mostly belongs to one step alone, which those of a small grid do not."""
        recent = self.steps["observation"][-1024:]
        return 2 * len(np.unique(recent)) > len(recent)

    def links(self, firsts: NDArray[Any], seconds: NDArray[Any]) -> NDArray[Any]:
        """The `Link` from each known observation to the one beside it. Of several, it is the most harmless."""
        first, at = self.steps[self.find(firsts)], self.find(seconds)
        second = self.steps[at]
        is_next = (first["successor"] == seconds) | ((at >= 0) & (_order(first) + 1 == _order(second)))
        links, known = np.where(is_next, Link.NEXT, 0), dict[tuple[int, int], Link]()
        for row in np.flatnonzero(~is_next):
            pair = int(firsts[row]), int(seconds[row])
            links[row] = known[pair] = known.get(pair) or self._link(*pair)
        return links

    def _link(self, observation: int, other: int) -> Link:
        at, other_at = self.find_all(observation), self.find_all(other)
        if (self.steps["successor"][at[-64:]] == other).any():  # spares reading every visit to a common state
            return Link.NEXT
        first, second = self.steps[at], self.steps[other_at]
        if (first["successor"] == other).any() or np.isin(_order(first) + 1, _order(second)).any():
            return Link.NEXT
        if (first["marks"] & ENDS).any() or (second["marks"] & BEGINS).any():
            return Link.FLAGGED
        if observation == other:
            return Link.SAME
        # An episode's final observation is only ever a successor.
        finals = self.steps[self.steps["successor"] == other] if not len(second) else second[:0]
        places = np.sort(np.concatenate([_order(second), _order(finals) + 1]))
        if not len(places):
            return Link.UNKNOWN
        if not self._knows_envs and other_at[-1] > at[0]:
            return Link.LATER
        after = places[np.minimum(np.searchsorted(places, _order(first)), len(places) - 1)]
        if ((after > _order(first)) & (after >> 32 == first["episode"])).any():
            return Link.LATER
        return Link.EARLIER if np.isin(first["episode"], places >> 32).any() else Link.ELSEWHERE

    def has_pair(self, observations: NDArray[Any], actions: NDArray[Any]) -> NDArray[Any]:
        """Whether each known observation went in with the action beside it."""
        found, known = self.steps["action"][self.find(observations)] == actions, dict[Any, bool]()
        for row in np.flatnonzero(~found):
            if (pair := (int(observations[row]), int(actions[row]))) not in known:
                known[pair] = bool((self.steps["action"][self.find_all(pair[0])] == pair[1]).any())
            found[row] = known[pair]
        return found

    def find(self, observations: NDArray[Any]) -> NDArray[Any]:
        """The latest step with each of these observations, or -1."""
        self._index()
        found = np.full(observations.shape, -1)
        if len(self._keys):
            at = np.searchsorted(self._keys, observations, "right") - 1
            found = np.where(self._keys[at] == observations, self._places[at], -1)
        recent = self.steps["observation"][len(self._keys) :]
        if len(recent):
            order = np.argsort(recent, kind="stable")
            at = order[np.searchsorted(recent[order], observations, "right") - 1]
            found = np.where(recent[at] == observations, at + len(self._keys), found)
        return found

    def find_all(self, observation: int) -> NDArray[Any]:
        key = np.uint32(observation)
        start, stop = (int(np.searchsorted(self._keys, key, side)) for side in ("left", "right"))
        recent = np.flatnonzero(self.steps["observation"][len(self._keys) :] == key) + len(self._keys)
        return np.concatenate([self._places[start:stop], recent])

    def _index(self) -> None:
        """Merge the recent steps into the sorted ones, once there are enough to be worth it."""
        start = len(self._keys)
        if len(self.steps) - start > 1024:
            order = np.argsort(self.steps["observation"][start:], kind="stable")
            keys = self.steps["observation"][start:][order]
            at = np.searchsorted(self._keys, keys, "right")
            self._keys, self._places = (
                np.insert(self._keys, at, keys),
                np.insert(self._places, at, order + start),
            )

    def sampled(self, oldest: int) -> None:
        """A sample has had this step. Steps far older than any sampled one have left the buffer, and are dropped."""
        self._oldest_sampled = max(self._oldest_sampled, len(self.steps) - oldest)
        kept = max(_MARGIN * self._oldest_sampled, _ALWAYS_KEPT)
        if len(self.steps) > kept + kept // 4:
            self.steps = self._room = self.steps[-kept:].copy()
            self._keys, self._places, self.has_forgotten = (
                self._keys[:0].copy(),
                self._places[:0].copy(),
                True,
            )


def _order(steps: NDArray[Any]) -> NDArray[Any]:
    """One number for a step's episode and its position there."""
    return steps["episode"].astype(np.int64) << 32 | steps["position"]


def _put(table: dict[Any, _Last], key: Hashable, step: _Last) -> None:
    table[key] = step
    if len(table) > _MOST_STREAMS:
        for old in list(table)[: _MOST_STREAMS // 2]:
            del table[old]
