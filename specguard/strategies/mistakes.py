"""The mistakes of a collection loop, each as a change to a correct run of episodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from specguard.report import Path
from specguard.report.text import unknown
from specguard.spec import Field, Spec
from specguard.spec.field import walk
from specguard.strategies.conforming import Recipe, draw_run
from specguard.strategies.drafts import columns
from specguard.strategies.timelines import Timeline

#: Enough for the rules that weigh evidence.
_EPISODES = 32
_SMALLEST_IMAGE = 16


@dataclass(frozen=True)
class Mistake:
    rule: str
    change: Callable[[Timeline], None] | None
    #: The spec must have one role of each group. The first that it has of the first group is the faulty field.
    needs: tuple[tuple[str, ...], ...] = ()
    #: Roles whose fields would contradict the mistake, so that the spec must not have them.
    excludes: tuple[str, ...] = ()


def chosen(names: Iterable[str], recipe: Recipe) -> list[Mistake]:
    """The named mistakes. Raises `InvalidArgument` if one has no place in such records."""
    recipe.require_free_time()
    names = list(names)
    if not names:
        raise InvalidArgument("mistakes is empty")
    for name in names:
        if name not in _MISTAKES:
            raise InvalidArgument(unknown("mistake to plant", name, _MISTAKES))
        if lack := _what_is_missing(_MISTAKES[name], recipe):
            raise InvalidArgument(f"planting {name} needs {lack}")
    return [_MISTAKES[name] for name in names]


def _what_is_missing(mistake: Mistake, recipe: Recipe) -> str:
    spec = recipe.spec
    for group in mistake.needs:
        if spec.roles.keys().isdisjoint(group):
            return f"the role {' or '.join(group)}"
    if clash := [role for role in mistake.excludes if role in spec.roles]:
        return f"a spec without the role {clash[0]}"
    if not spec.rules.get(mistake.rule, True):
        return f"the rule {mistake.rule}, which the spec turns off"
    sizes = [spec.dims.get(dim) if isinstance(dim, str) else dim for dim in recipe.leading if dim != "time"]
    if 0 in sizes:
        return "leading axes that are not empty"
    if mistake.rule == "same_seed" and all(size == 1 for size in sizes):
        return "several streams, as in leading=('env', 'time')"
    if mistake.rule == "dead_field" and not _images(spec):
        return f"an image of at least {_SMALLEST_IMAGE} x {_SMALLEST_IMAGE}"
    return ""


def draw_mistaken_run(draw: st.DrawFn, recipe: Recipe, mistake: Mistake) -> tuple[Any, Path]:
    """A draft, and the path of the field that is wrong."""
    spec, draft = recipe.spec, draw_run(draw, recipe, _EPISODES, mistake.change)
    if mistake.change is None:
        return draft, _blank_image(draw, draft, spec)
    return draft, next(spec.roles[role] for role in mistake.needs[0] if role in spec.roles)


def _is_image(field: Field) -> bool:
    sides = [size for size in field.shape if isinstance(size, int) and size >= _SMALLEST_IMAGE]
    return len(sides) >= 2 and field.dtype not in (("string",), ("bool",))


def _images(spec: Spec) -> list[Path]:
    """Not those of the next observation, which go with the observation's."""
    later = spec.roles.get("next_observation")
    found = [path for path, field in walk(spec._sized) if _is_image(field)]
    return [path for path in found if not later or path[: len(later)] != later]


def _blank_image(draw: st.DrawFn, draft: Any, spec: Spec) -> Path:
    arrays, path = dict(columns(draft)), draw(st.sampled_from(_images(spec)))
    assume(path in arrays)  # it may be in another branch of a union
    blanked = [path]
    now, later = spec.roles.get("observation"), spec.roles.get("next_observation")
    if now and later and path[: len(now)] == now:
        blanked.append((*later, *path[len(now) :]))
    for column in filter(None, map(arrays.get, blanked)):
        column.values = column.domain.filled(0, column.values.shape)
        assume(column.domain.holds(column.values))
    return path


def _keep_first_observation(run: Timeline) -> None:
    run.state = np.take_along_axis(run.starts, run.episode, 1)


def _advance_observation(run: Timeline) -> None:
    run.state = run.next_state


def _swap_observations(run: Timeline) -> None:
    run.state, run.next_state = run.next_state, run.state


def _store_reset_observation(run: Timeline) -> None:
    run.next_state[:, :-1] = run.state[:, 1:]


def _add_filler_steps(run: Timeline) -> None:
    """Before each episode but the first, a step leads from the last observation to the first, with no reward."""
    streams, later = len(run.state), run.episode > 0
    copies = 1 + ((run.step == 0) & later).ravel()
    filler = np.zeros(copies.sum(), bool)
    filler[(np.cumsum(copies) - 2)[copies == 2]] = True
    filler = filler.reshape(streams, -1)
    run.step = run.step + later
    for name in ("state", "next_state", "episode", "step", "terminated", "truncated", "rewarded"):
        setattr(run, name, getattr(run, name).repeat(copies).reshape(streams, -1))
    for numbers in (run.state, run.next_state, run.step):
        numbers[filler] -= 1
    run.rewarded[filler] = False


def _terminate_at_time_limit(run: Timeline) -> None:
    run.terminated, run.truncated = run.ended, np.zeros_like(run.truncated)


def _drop_end_flags(run: Timeline) -> None:
    """Those of the timeouts, and of every other termination."""
    run.terminated &= np.cumsum(run.terminated, axis=1) % 2 == 0
    run.truncated[:] = False


def _go_on_after_end(run: Timeline) -> None:
    """Each episode that terminates does so three steps before the env is reset."""
    run.terminated = np.any([np.roll(run.terminated, -ahead, axis=1) for ahead in range(4)], axis=0)


def _flag_ends_early(run: Timeline) -> None:
    run.terminated, run.truncated = (np.roll(flag, -1, axis=1) for flag in (run.terminated, run.truncated))


def _share_starts(run: Timeline) -> None:
    run.shares_starts = True


_NOW, _NEXT = ("observation",), ("next_observation",)
_ANY_FLAG, _STEP_TYPES = ("done", "terminated", "truncated"), ("step_type", "next_step_type")
_EVERY_END, _MARKS = ("done", "truncated"), ("episode_id", "first")
_MISTAKES = {
    "stale_observation": Mistake("continuity", _keep_first_observation, (_NOW, _NEXT)),
    "advanced_observation": Mistake("continuity", _advance_observation, (_NOW, _NEXT)),
    "swapped_observations": Mistake("continuity", _swap_observations, (_NOW, _NEXT)),
    "reset_observation": Mistake(
        "auto_reset", _store_reset_observation, (_NEXT, _NOW, _ANY_FLAG), _STEP_TYPES
    ),
    "filler_steps": Mistake(
        "filler_steps", _add_filler_steps, (_NOW, _NEXT, ("reward",), _ANY_FLAG), _STEP_TYPES
    ),
    "time_limit": Mistake("time_limit", _terminate_at_time_limit, (("terminated",),)),
    "unflagged_ends": Mistake(
        "episode_bounds", _drop_end_flags, (_ANY_FLAG, _MARKS, _EVERY_END), _STEP_TYPES
    ),
    "steps_after_end": Mistake(
        "episode_bounds", _go_on_after_end, (("terminated",), ("episode_id",)), _STEP_TYPES
    ),
    "early_ends": Mistake("episode_bounds", _flag_ends_early, (_ANY_FLAG, _NOW, ("reward",)), _STEP_TYPES),
    "dead_field": Mistake("dead_field", None),
    "same_seed": Mistake("same_seed", _share_starts, (_NOW, _ANY_FLAG)),
}
