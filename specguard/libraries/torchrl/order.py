"""Whether the rows of a storage are in order of time, which neither it nor its saved form records.

A correct program may store the steps of several envs in turn, shuffled steps or n-step returns, and a consuming
buffer writes into the gaps that sampling leaves. So the observations have to tell.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from specguard.checking import Layout, Order
from specguard.checking.history import History
from specguard.checking.steps import Mask, StepReader, Steps, Unreadable
from specguard.spec import Spec

_ROLES = ("observation", "next_observation", "done", "terminated", "truncated")
#: The share of the lasting breaks that must look like one known mistake.
_TELLING = 2 / 3


def of_rows(parts: Iterable[tuple[Any, Layout]], spec: Spec | None, padded: bool) -> Order:
    """The order of a storage's records, given oldest first, each with the layout that it would have in order.

    They are in order if they follow on, or if they fail to in the way of a known mistake.
    """
    if spec is None or not spec.roles or padded:
        return Order.NONE
    roles = {role: path for role, path in spec.roles.items() if role in _ROLES}
    history, links, flat = History(None, {}, (), 0), [], True
    for record, layout in parts:
        if layout.order is Order.NONE:
            return Order.NONE
        flat = len(layout.leading) <= 1
        try:
            now = StepReader(layout.leading).read(record, roles)
        except Unreadable:
            now = None
        if now is not None:
            history = history if layout.follows else History(None, {}, (), 0)
            before, linked, history = history.advance(now, range(now.size[1]))
            links += _links(before, now, linked & ~before.ended)
    if not links:  # only an axis of its own makes time likely
        return Order.NONE if flat else Order.STORED
    follows, stale, swapped, repeats = np.concatenate(links, axis=1)
    lasting = np.flatnonzero(~(follows[2:] | follows[1:-1] | follows[:-2])) + 2
    # A step that repeats the whole step before tells nothing: envs that run alike do that.
    telling = lasting[~(stale & repeats)[lasting]]
    mistaken = telling.size and max(stale[telling].mean(), swapped[telling].mean()) >= _TELLING
    if lasting.size and not mistaken:
        return Order.NONE
    # One axis may hold a run of steps from each env in turn, so a single break there means nothing.
    return Order.STORED_WITH_RESETS if flat else Order.STORED


def _links(before: Steps, now: Steps, inside: Mask) -> list[Mask]:
    """Four rows, with a column for each step inside an episode, stream by stream.

    They say whether it follows on, keeps the observation of the step before, ends where that began, and keeps its
    next observation.
    """
    follows = now.starts_where_ended(before)
    if follows is None:
        return []
    stale = swapped = repeats = np.zeros_like(follows)
    if not follows[inside].all():
        stale = _same(before, "observation", now, "observation")
        repeats = _same(before, "next_observation", now, "next_observation")
        swapped = _same(before, "observation", now, "next_observation")
    return [np.array([mask.T[inside.T] for mask in (follows, stale, swapped, repeats)])]


def _same(earlier: Steps, role: str, later: Steps, later_role: str) -> Mask:
    columns = {("next_observation", path): column for path, column in earlier.parts(role).items()}
    others = {("observation", path): column for path, column in later.parts(later_role).items()}
    same = Steps(others, later.size).starts_where_ended(Steps(columns, earlier.size))
    return np.zeros(later.size, bool) if same is None else same
