"""Actions that are stored a step early or late.

The change in the observation is fitted, by least squares, on the observation and one action: that of the step before,
the step's own, or that of the step after. The step's own should explain it best.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.auditing.rows import Rows
from specguard.auditing.rules.base import About, Finding, Ids, SourceRule, is_rich
from specguard.report.text import dotted

_MOST_ELEMENTS, _MOST_STEPS, _LEAST_STEPS = 24, 4_000, 200
#: By how much, in the logarithm of the residual, a neighbour's action must explain the change better. The next
#: step's needs the larger lead where the actions look like a policy's, since those reveal the next observation.
_LEAD, _SURE_LEAD = 0.5, 3.0
#: Past this lead, its size says no more.
_GREAT_LEAD = np.log(100)
_HINT = (
    "The learner pairs each observation with an action that was taken at another step.\n"
    "A real actuator's delay looks the same, and so does a format that stores each action with its result.\n"
    "Fix: unless it is one of those, move the actions by one step within each episode:\n  {}"
)


class ActionLag(SourceRule):
    name = "action_lag"
    needs = ("observation", "action")

    def __init__(self, about: About) -> None:
        super().__init__(about)
        #: Some steps, as [step, element]: the observation, the next one, and the actions before, at and after it.
        self._steps: list[NDArray[Any]] = []
        self._sizes = (0, 0)
        self._first_actions_are_zero = True

    def why_idle(self) -> str | None:
        enough = sum(map(len, self._steps)) >= max(_LEAST_STEPS, 8 * sum(self._sizes))
        return super().why_idle() or (None if enough else "too few steps with real-valued observations")

    def take(self, rows: Rows, ids: Ids) -> None:
        roles, room = self.about.roles, _MOST_STEPS - sum(map(len, self._steps))
        if room <= 0 or len(rows := rows[: 2 * _MOST_STEPS]) < 3:
            return
        states = {path: x for path, x in rows.below(roles.get("observation")).items() if is_rich(x)}
        actions = rows.below(roles.get("action"))
        if not (states and actions):
            return
        state, action = (_side_by_side(list(part.values())) for part in (states, actions))
        at = np.flatnonzero(rows.follows & ~rows.is_last)[:room]
        after = {
            (*roles.get("next_observation", ("",)), *path[len(roles["observation"]) :]): x
            for path, x in states.items()
        }
        has_next = all(
            path in rows.values and rows.values[path].shape == x.shape for path, x in after.items()
        )
        reached = _side_by_side([rows.values[path] for path in after]) if has_next else state
        pairs = (state, 0), (reached, not has_next), (action, -1), (action, 0), (action, 1)
        steps = np.hstack([x.take(at + shift, axis=0) for x, shift in pairs])
        if not self._steps or self._sizes == (state.shape[1], action.shape[1]):
            is_finite = np.isfinite(steps)
            self._steps.append(steps if is_finite.all() else steps[is_finite.all(axis=1)])
            self._sizes = state.shape[1], action.shape[1]
            self._first_actions_are_zero &= not action[rows.starts[rows.step[rows.starts] == 0]].any()

    def merge(self, later: Any) -> None:
        if sum(map(len, self._steps)) < _MOST_STEPS and (not self._steps or self._sizes == later._sizes):
            self._steps, self._sizes = self._steps + later._steps, later._sizes
            self._first_actions_are_zero &= later._first_actions_are_zero

    def findings(self) -> Iterator[Finding]:
        if self.why_idle():
            return
        steps = np.asfortranarray(np.concatenate(self._steps), np.float64)  # NumPy is slow along a short axis
        state, reached, *actions = np.split(steps, np.cumsum(np.repeat(self._sizes, 2)), axis=1)
        change = reached - state
        size = np.abs(change) / (np.abs(change).mean(axis=0) + 1e-30)
        usual = size.max(axis=1) < 10  # a reset with no flag would outweigh all other steps
        if not usual.all():
            state, change, actions = state[usual], change[usual], [action[usual] for action in actions]
        if len(state) < _LEAST_STEPS / 2 or not change.std(axis=0).any():
            return
        before, own, after = (np.log(_unexplained(change, state, action)) for action in actions)
        # A policy works the next action out from the next observation, and so gives that away.
        is_policy = _unexplained(actions[1], state).mean() < 0.5
        early, late = _lead(own, after), _lead(own, before)
        if is_policy:  # its own action then says little that the observation does not, so any other may lead
            early, late = min(early, (own - after).mean()), min(late, (own - before).mean())
        name = dotted(self.about.roles["action"])
        if late > _LEAD and late > early:
            which, lead, fix = "before", late, f"{name}[1:] = {name}[:-1]"
        elif early > (_SURE_LEAD if is_policy else _LEAD):
            which, lead, fix = "after", early, f"{name}[:-1] = {name}[1:]"
        else:
            return
        closer = f"fits {np.exp(lead):,.1f}".removesuffix(".0") if lead < _GREAT_LEAD else "fits over 100"
        actual = f"another: that of the step {which} {closer} times as well, in {len(state):,} steps"
        expected, problem = "the action that changed the observation", "actions that are stored a step off"
        violation = self.violation(self.about.roles["action"], problem, expected, actual, _HINT.format(fix))
        # Where each episode begins with a filler action, actions are stored with their results on purpose.
        yield Finding(
            violation, level="notes" if which == "after" and self._first_actions_are_zero else "warnings"
        )


def _lead(own: NDArray[Any], other: NDArray[Any]) -> float:
    """An action moves only some elements, so the best third counts, less whatever the own action explains better."""
    leads = np.sort(own - other)
    third = -(-len(leads) // 3)
    return float(leads[-third:].mean() + min(leads[:third].mean(), 0))


def _side_by_side(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    parts = [x[:, :_MOST_ELEMENTS] for x in arrays]
    return np.hstack(parts)[:, :_MOST_ELEMENTS] if parts[1:] else parts[0]


def _unexplained(target: NDArray[Any], *inputs: NDArray[Any]) -> NDArray[Any]:
    """For each element of `target` that varies, the share of its variance that a linear fit leaves."""
    x, y = (_standardised(array) for array in (np.hstack(inputs), target))
    residual = y - x @ np.linalg.solve(x.T @ x + 1e-8 * len(x) * np.eye(x.shape[1]), x.T @ y)
    return np.asarray(np.maximum(residual.var(axis=0), 1e-6)) if y.shape[1] else np.ones(1)


def _standardised(x: NDArray[Any]) -> NDArray[Any]:
    spread = x.std(axis=0)
    varies = np.isfinite(spread) & (spread > 1e-9 * (np.abs(x).max(axis=0) + 1e-9))
    return np.asarray((x - x.mean(axis=0))[:, varies] / spread[varies])
