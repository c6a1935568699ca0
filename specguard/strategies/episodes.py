"""Making the fields that have roles agree with each other, as those of a real episode do."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from numpy.typing import NDArray

from specguard.report import Path
from specguard.spec import Spec
from specguard.spec.spelling import Dim
from specguard.strategies.drafts import Column, columns

FLAGS = ("terminated", "truncated", "done")
FIRST, MID, LAST = 0, 1, 2


def arrange(draw: st.DrawFn, draft: Any, spec: Spec, leading: tuple[Dim, ...]) -> None:
    """Rewrite the draft in place. Along `time` it becomes one episode, which may end at its last step."""
    if not spec.roles:
        return
    singles = single_valued(draft, spec, len(leading))
    if "time" in leading and all(column.values.size for column in singles.values()):
        axis = leading.index("time")
        for role in FLAGS:
            for column in playing(draft, spec, role).values():
                _along(column, axis)[:-1] = 0
        for column in playing(draft, spec, "episode_id").values():
            _along(column, axis)[1:] = _along(column, axis)[:1]
        _order_step_types(draw, singles, axis)
        _chain(playing(draft, spec, "observation"), playing(draft, spec, "next_observation"), axis)
    _settle_flags({role: playing(draft, spec, role) for role in (*FLAGS, "discount")}, len(leading))
    # Bounds such as `min: 1` on a flag can forbid the values that were just written.
    assume(all(c.domain.holds(c.values) for role in spec.roles for c in playing(draft, spec, role).values()))


def single_valued(draft: Any, spec: Spec, rank: int) -> dict[str, Column]:
    """The roles whose field is present with one number per step."""
    found = {role: playing(draft, spec, role).get(()) for role in spec.roles}
    return {
        role: column
        for role, column in found.items()
        if column is not None and column.dtype != "string" and math.prod(column.values.shape[rank:]) == 1
    }


def playing(draft: Any, spec: Spec, role: str) -> dict[Path, Column]:
    """The arrays of the field that has this role, by their paths inside it."""
    top = spec.roles.get(role)
    return {path[len(top) :]: column for path, column in columns(draft) if top and path[: len(top)] == top}


def _along(column: Column, axis: int) -> NDArray[Any]:
    """A view with time in front."""
    return np.moveaxis(column.values, axis, 0)


def _order_step_types(draw: st.DrawFn, singles: dict[str, Column], axis: int) -> None:
    for role, start in (("step_type", FIRST), ("next_step_type", MID)):
        if role in singles:
            types = _along(singles[role], axis)
            types[:], types[:1] = MID, start
    last = singles.get("next_step_type") or singles.get("step_type")
    if last is not None and draw(st.booleans()):
        _along(last, axis)[-1:] = LAST


def _chain(observations: dict[Path, Column], successors: dict[Path, Column], axis: int) -> None:
    for path, observation in observations.items():
        successor = successors.get(path)
        if successor is None or successor.values.size != observation.values.size:
            continue
        if "string" in (observation.dtype, successor.dtype) and observation.dtype != successor.dtype:
            continue
        now, later = _along(observation, axis), _along(successor, axis)
        # Through both dtypes and back, so that each holds the very same numbers.
        with np.errstate(all="ignore"):
            later[:-1] = now[1:].reshape(later[:-1].shape)
            now[1:] = later[:-1].reshape(now[1:].shape)


def _settle_flags(parts: dict[str, dict[Path, Column]], rank: int) -> None:
    """Agents whose flags differ in their keys or sizes end together, which is right however they are matched."""
    shapes = [{path: c.values.shape for path, c in own.items()} for own in parts.values() if own]
    is_aligned = all(own == shapes[0] for own in shapes)
    # Each array as [step, agent].
    raised = {
        (role, path): column.values.reshape(math.prod(column.values.shape[:rank]), -1) != 0
        for role, own in parts.items()
        for path, column in own.items()
        if column.values.size
    }
    if not is_aligned:
        first = {role: flags[:, :1] for (role, _), flags in raised.items()}
        raised = {(role, path): first[role] for role, path in raised}

    def flags_of(role: str, path: Path) -> Any:
        return raised.get((role, path)) if is_aligned else first.get(role)

    for role, path in raised:
        flags, values = raised[role, path], parts[role][path].values
        terminated, truncated = flags_of("terminated", path), flags_of("truncated", path)
        causes = [own for own in (terminated, truncated) if own is not None]
        shape = len(flags), values.size // len(flags)
        if role == "discount":
            if terminated is not None:
                values.flat[np.broadcast_to(terminated, shape).reshape(-1)] = 0
        elif role == "done" and causes:
            values.flat[:] = np.broadcast_to(causes[0] | (causes[1] if causes[1:] else flags), shape).reshape(
                -1
            )
        elif not is_aligned and (shape[1] > 1 or path):
            values.flat[:] = np.broadcast_to(flags, shape).reshape(-1)
