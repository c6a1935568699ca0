"""The latest steps of a few streams, as the rules review them. Every array is [time, stream]."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays.devices import weights
from specguard.checking.evidence.chance import stands_out
from specguard.checking.evidence.cuts import Cut
from specguard.checking.evidence.pieces import Piece, below, observation_paths
from specguard.checking.layout import Layout
from specguard.checking.steps import END_FLAGS, LAST, STEP_TYPES, Mask
from specguard.report import Path
from specguard.report.text import dotted
from specguard.spec.roles import Roles

#: The steps are in order if this share of them start where the one before ended.
_IN_ORDER = 0.7
#: An observation leaps if it moves this many times as far as it does in three steps out of four.
_LEAP = 4


def previous(x: NDArray[Any], steps: int = 1) -> NDArray[Any]:
    """At each step, what `x` holds that many steps earlier, or later if `steps` is negative. Zero beyond the ends."""
    if not steps:
        return x
    result = np.zeros_like(x)
    if steps > 0:
        result[steps:] = x[:-steps]
    else:
        result[:steps] = x[-steps:]
    return result


def following(x: NDArray[Any]) -> NDArray[Any]:
    return previous(x, -1)


def median(x: NDArray[Any]) -> Any:
    """NumPy's own imports `numpy.ma`, which takes longer than a review."""
    middle = (x.size - 1) // 2, x.size // 2
    return np.partition(x, middle, axis=None)[[*middle]].mean()


def runs(counts: Mask, interrupts: Mask) -> NDArray[Any]:
    """At each step, how many steps have counted since the last that interrupted."""
    total = np.cumsum(counts, axis=0)
    return np.asarray(total - np.maximum.accumulate(np.where(interrupts, total, 0), axis=0))


class Excerpt:
    def __init__(
        self,
        pieces: Sequence[Piece],
        cut: Cut,
        roles: Roles,
        written: frozenset[str],
        layout: Layout,
        is_start: bool,
        turns: int = 1,
    ) -> None:
        """`written` are the roles that the user has given. `is_start` says that no step came before these.

        `turns` deals the steps of a single stream out to that many, for envs that take turns.
        """
        self._pieces, self.cut, self.roles, self.written = pieces, cut, roles, written
        self.layout, self.order, self.is_start, self.turns = layout, layout.order, is_start, turns
        self._columns: dict[tuple[str, Path], NDArray[Any] | None] = {}
        self.size = sum(len(piece.columns["linked", ()]) for piece in pieces) // turns, cut.streams * turns
        self.rows = self.size[0] * self.size[1]

    def in_turns(self, turns: int) -> Excerpt:
        return Excerpt(self._pieces, self.cut, self.roles, self.written, self.layout, self.is_start, turns)

    # The columns.

    def column(self, kind: str, path: Path = ()) -> Any:
        """None if there is none of that kind for the path."""
        if (kind, path) not in self._columns:
            parts = [piece.columns[kind, path] for piece in self._pieces if (kind, path) in piece.columns]
            x = np.concatenate(parts) if len(parts) == len(self._pieces) else None
            self._columns[kind, path] = (
                x if x is None else x[: self.size[0] * self.turns].reshape(self.size + x.shape[2:])
            )
        return self._columns[kind, path]

    def paths(self, kind: str) -> list[Path]:
        return [path for own, path in self._pieces[0].columns if own == kind]

    def ranges(self) -> dict[Path, tuple[NDArray[Any], NDArray[Any]]]:
        """For each small array, the least and the greatest value of each element."""
        found: dict[Path, Any] = {}
        for piece in self._pieces:
            for path, (low, high) in piece.ranges.items():
                old = found.get(path, (low, high))
                found[path] = np.minimum(old[0], low), np.maximum(old[1], high)
        return found

    def value(self, role: str) -> Any:
        """The role's values, if it has one for each step."""
        return self.column("value", self.roles[role]) if role in self.roles else None

    def fingerprint(self, place: Path) -> Any:
        """A number that is equal for equal values of the field at `place`; None if it has no array."""
        return self._combine(list(below(self.paths("hash"), place).values()))

    def _combine(self, paths: list[Path]) -> Any:
        parts = [
            self.column("hash", path) * weight
            for path, weight in zip(paths, weights(len(paths)), strict=True)
        ]
        return functools.reduce(np.add, parts) if parts else None

    def name(self, role: str) -> str:
        """What the user calls the field that has this role."""
        return dotted(self.roles[role]) if role in self.roles else role

    def variable(self, role: str) -> str:
        """The same for a line of code, where a name such as `step[0]` would make no sense."""
        return self.name(role) if self.name(role).isidentifier() else role.replace("observation", "obs")

    def confirmed_roles(self) -> Roles:
        """The roles, less those that would make a fault of these steps if they were written in a spec."""
        doubted = {"discount", "step_type", "next_step_type", "episode_id"}
        for role in (*END_FLAGS, "first"):
            flag = self.flag(role)
            if flag is None or (flag != (self.value(role) != 0)).any():
                doubted.add(role)
        if len(self.roles.keys() & END_FLAGS) > 1:
            doubted.add("done")
        # A written continuity raises at three breaks in a row, and auto_reset where an end has no break.
        inside = self.linked & ~previous(self.ended)
        unbroken = (
            self.has_next and (previous(self.ended) & self.follows_on).any() and not self.has_few_states
        )
        if unbroken or runs(inside & self.breaks, inside & self.follows_on).max() >= 3:
            doubted.add("next_observation")
        return {role: path for role, path in self.roles.items() if role not in doubted}

    # The observations.

    @cached_property
    def _sides(self) -> dict[str, list[Path]]:
        return observation_paths(self.paths("hash"), self.roles)

    @property
    def has_next(self) -> bool:
        """Whether each step holds its next observation. If not, that is taken from the step that follows."""
        return "next_observation" in self._sides

    @cached_property
    def observation(self) -> Any:
        """The observations' fingerprints; None if there are none."""
        return self._combine(self._sides.get("observation", []))

    @cached_property
    def next_observation(self) -> Any:
        return (
            self._combine(self._sides["next_observation"]) if self.has_next else following(self.observation)
        )

    @cached_property
    def has_few_states(self) -> bool:
        first = self.observation[:2048, 0]
        return len(set(first.tolist())) < len(first) / 2

    @cached_property
    def linked(self) -> Mask:
        """Whether each step came straight after the one before, as far as is known."""
        linked = self.column("linked").copy()
        # A run goes on across a gap, as when a rollout buffer is emptied.
        if self.has_next and self.cut.ordered:
            linked |= self.observation == previous(self.next_observation)
        if self.observation is not None:
            present = self.column("present", self._sides["observation"][0])
            linked &= present & previous(present)
        linked[0] = False
        return np.asarray(linked)

    @cached_property
    def follows_on(self) -> Mask:
        """Whether each step starts where the one before ended."""
        return (
            self.linked & (self.observation == previous(self.next_observation))
            if self.has_next
            else self.linked
        )

    @cached_property
    def breaks(self) -> Mask:
        return self.linked & ~self.follows_on

    @cached_property
    def in_order(self) -> bool:
        inside = self.linked & ~previous(self.ended)
        return bool(inside.any() and self.follows_on[inside].mean() >= _IN_ORDER)

    @cached_property
    def elements(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Some elements of each observation and of its successor, as [time, stream, element]."""
        given, promised = self.column("observation"), self.column("next_observation")
        if given is None or (promised is not None and promised.shape != given.shape):
            return None
        return given, np.concatenate([given[1:], given[-1:]]) if promised is None else promised

    @cached_property
    def leaps(self) -> Mask:
        """Whether the observation moves much further in each step than it usually does."""
        moves = [] if self.elements is None else [np.abs(self.elements[1] - self.elements[0])]
        if (distance := self.column("distance")) is not None:
            moves.append(distance[..., None])
        leaps = np.zeros(self.size, bool)
        for move in moves:
            rows = np.sort(_some(move), axis=0)
            usual = rows[len(rows) * 3 // 4]
            far = np.flatnonzero(move > np.where(usual > 0, _LEAP * usual, np.inf))
            leaps.reshape(-1)[far // move.shape[2]] = True  # `any` is slow along a short axis
        if self.elements is not None and self.elements[0].shape[2] == 1 and self.has_few_states:
            # A state's number says nothing of distance, but on a grid the same few differences come all the time.
            difference = (self.elements[1] - self.elements[0])[..., 0]
            values, counts = np.unique(difference, return_counts=True)
            if counts[counts > 0.02 * self.rows].sum() > 0.9 * self.rows:
                leaps |= np.isin(difference, values[counts <= max(0.002 * self.rows, 1)])
        return leaps

    def all_leaps_at(self, steps: Mask) -> bool:
        """Whether most of the observation leaps at these steps, and not only a goal or a clock within it."""
        if self.elements is None or self.has_few_states:
            return True
        moves = np.abs(self.elements[1] - self.elements[0])
        there, elsewhere = moves[steps].mean(axis=0), _some(moves[~steps][None]).mean(axis=0)
        return bool(np.count_nonzero(there > 2 * elsewhere) > np.count_nonzero(there + elsewhere) / 2)

    @cached_property
    def resets(self) -> Mask:
        """Whether each step looks like a reset: it leaps, or it returns from afar to where the stream began."""
        return self.leaps | self.returns

    @cached_property
    def returns(self) -> Mask:
        """Whether each step leads from afar to where the stream began, if that is known."""
        if self.observation is None or not self.is_start:
            return np.zeros(self.size, bool)
        first = self.observation[0]
        returns = (self.next_observation == first) & (self.observation != first)
        if self.elements is not None and not self.has_few_states:
            spread = _some(self.elements[0]).std(axis=0)
            scale = np.where(spread > 0, 1 / spread, 0)
            given, promised = (np.abs(x - self.elements[0][0]) @ scale for x in self.elements)
            returns |= (promised < 0.3 * median(given)) & (given > 3 * promised)
        return np.asarray(returns)

    # The episodes.

    @cached_property
    def marks(self) -> dict[Path, Mask]:
        """For each field with two values, the steps at which it has the rarer."""
        marks = {}
        for path in self.paths("value"):
            x = self.column("value", path)
            low, high = x == x.min(), x == x.max()
            if not low.all() and (low | high).all():
                marks[path] = low if np.count_nonzero(low) < np.count_nonzero(high) else high
        return marks

    def is_marked(self, steps: Mask) -> bool:
        """Whether a field with no role sets these steps apart, so that a learner could treat them as it should."""
        known = self.roles.values()
        free = (
            marked for path, marked in self.marks.items() if not any(below([path], place) for place in known)
        )
        return any(marked[steps].mean() >= 0.9 for marked in free)

    def flag(self, role: str) -> Mask | None:
        """A guessed flag must have two values at most. It may be a mask, which is 0 at an episode's end."""
        x = self.value(role)
        if x is None:
            return None
        is_set = np.asarray(x != 0)
        if role not in self.written:
            if len(values := x[is_set]) and (values != values[0]).any() and not np.isnan(values).all():
                return None
            if role != "first" and self._is_mask(is_set):
                return ~is_set
        # Some loops reset as soon as one agent has ended.
        some = self.column("some", self.roles[role]) if self.has_next else None
        return is_set if some is None else np.asarray(is_set | (some & following(self.breaks)))

    def _is_mask(self, is_set: Mask) -> bool:
        """Episodes of one step are common in card games, so the observations decide where they can."""
        if is_set.all() or not is_set.any():
            return False
        is_usual = bool(is_set[0].all() and is_set.mean() > 0.5)
        if self.has_next and (parted := following(self.breaks)).any():
            if not parted[is_set].any() and parted[~is_set].mean() > 0.8:
                return True
            return is_usual and bool(parted[~is_set].mean() > parted[is_set].mean())
        return is_usual and bool(is_set.mean() > 0.8)

    @cached_property
    def end_flags(self) -> dict[Path, Mask]:
        """The flags that have a role; or else a field that is marked just where episodes seem to end."""
        flags = {self.roles[role]: flag for role in END_FLAGS if (flag := self.flag(role)) is not None}
        if flags or not self.has_next:
            return flags
        repeats, mirrors = (
            x == previous(self.observation) for x in (self.observation, self.next_observation)
        )
        parted = following(self.breaks & ~repeats & ~mirrors)
        known = [self.roles.get(role) for role in ("action", "reward", "first")]
        for signs in (parted, self.resets, following(self.resets)):
            for path, marked in self.marks.items():
                if path not in known and stands_out(signs, marked):
                    return {path: marked}
        return {}

    @property
    def has_step_types(self) -> bool:
        """With them, the step from LAST to FIRST is a row of its own, and the learner knows it."""
        return any(self.value(role) is not None for role in STEP_TYPES)

    @cached_property
    def ended(self) -> Mask:
        """Whether each step is marked as the last of its episode."""
        ended = functools.reduce(np.logical_or, self.end_flags.values(), np.zeros(self.size, bool))
        if (types := self.value("step_type")) is not None:
            ended = ended | (types == LAST)
        if self.has_next:  # a last step may have None for its next observation
            ended = ended | ~self.column("present", self._sides["next_observation"][0])
        return np.asarray(ended)

    @cached_property
    def new_episode(self) -> Mask:
        """Whether the episode's id, the `first` flag or the step's index says that a new episode begins."""
        new = np.zeros(self.size, bool)
        if (ids := self.value("episode_id")) is not None:
            new |= ids != previous(ids)
        if (first := self.flag("first")) is not None:
            new |= first
        elif (index := self.value("step_index")) is not None:
            new |= (index == 0) & (previous(index) > 0)
        return new

    @cached_property
    def starts(self) -> Mask:
        """Whether each step is the first of an episode, or the first after a gap."""
        return np.asarray(~self.follows_on | previous(self.ended) | self.new_episode)

    @cached_property
    def age(self) -> NDArray[Any]:
        """The length of each step's episode so far."""
        return runs(np.ones(self.size, bool), self.starts) + 1


def _some(x: NDArray[Any]) -> NDArray[Any]:
    """At most some thousands of the steps of [time, stream, element], as [step, element]."""
    rows = x.reshape(-1, x.shape[2])
    return rows[:: len(rows) // 1024 | 1]
