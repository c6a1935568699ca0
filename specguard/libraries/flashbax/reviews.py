"""The rules across steps, for steps that a compiled program adds.

The host never sees such steps go in. But the state keeps them in order, so twice, as the buffer first fills, the
program shows the host the first steps of the first few envs.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.arrays.callbacks import Run, Tracing
from specguard.checking import Checker, Layout, Order, Pace, rules, screen
from specguard.checking.rules.base import TOO_FEW_STEPS
from specguard.guarding import Guard, traced
from specguard.libraries.flashbax import states
from specguard.libraries.flashbax.axes import Axes
from specguard.report import Path, Report
from specguard.report.results import merge

#: A review comes after so many steps of each env, or sooner if the buffer or the bytes are used up by then.
_FIRST, _LAST = 128, 1024
_MOST_ENVS, _MOST_BYTES, _FEWEST_STEPS = 16, 2**24, 12


def schedule(
    guard: Guard,
    tracer: Tracing,
    axes: Axes,
    ignore: frozenset[Path],
    old: Any,
    new: Any,
    sizes: tuple[int, int],
) -> None:
    """Add the reviews to the program. `sizes` are the envs and the steps of the call that makes `new` of `old`."""
    spec, (envs, steps) = guard.spec, sizes
    if spec is None or not guard.settings.values:
        return
    if axes.of_items and axes.has_batch and axes.has_time:
        # What `scan` has stacked has time first. The other way round, the steps are found not to be in order.
        envs, steps = steps, envs
    # Items lie in one row, env after env.
    width = envs if axes.of_items else 1
    capacity = states.size(new.experience)[1] // max(width, 1)
    shown, length = _size_to_show(new.experience, envs, capacity)
    order = Order.GUESSED if axes.of_items else Order.STORED_WITH_RESETS
    layout = Layout(("env", "time"), order=order, ignore=ignore)
    coverage = Checker(spec, rules.TRAJECTORY, pace=Pace.STORED).coverage(layout)
    on_host, reviewed = traced.guards_for_runs(guard), set[bool]()

    def cover(idle: dict[str, str], running: tuple[str, ...] = ()) -> None:
        known = guard.counters.coverage
        for name, why in (dict.fromkeys(running) | idle).items():
            if why is None or known is None or name not in known.rules:
                guard.counters.cover_rule(name, why)

    def part(path: Path, x: Any) -> Any:
        if path[0] == 1:
            return x
        if axes.of_items:
            x = x[0, : length * width].reshape(length, width, *x.shape[2:]).swapaxes(0, 1)
        return x[:shown, :length]

    def look(values: Any, run: Run) -> None:
        experience, start = values[0], int(values[1]) // width
        # The call may have wrapped round, and written over the first steps.
        first, last = max(start + steps - capacity, 0), min(start + steps, length)
        if (last == length) in reviewed or last - first < _FEWEST_STEPS:
            return
        reviewed.add(last == length)
        record = containers.map_leaves(experience, lambda _, x: x[:, first:last] if _has_steps(x) else x)
        # A call with a sequence for each env may well hold a whole episode, which follows nothing.
        starts = (np.arange(first, last) - start) % steps == 0 if steps > 1 and not axes.of_items else None
        checker = Checker(spec, rules.TRAJECTORY, pace=Pace.STORED)
        verdict = checker.check(record, layout, starts=starts)
        checker.commit(verdict.history)
        found = merge([verdict.report, checker.finish(layout).report])
        after = checker.coverage(layout)
        cover(after.idle, after.rules)
        faults, warnings, notes = (
            tuple(
                each
                for each in level
                if each.rule and not (each.rule in screen.RULES and each in found.violations)
            )
            for level in (found.violations, found.warnings, found.notes)
        )
        title = f"the first {last:,} steps in {guard.policy.subject} show the signs of a mistake"
        on_host(run).apply_policy(
            Report(faults, warnings, notes=notes), record, layout, written=True, title=title
        )

    if length < _FEWEST_STEPS or not coverage.rules or not envs * steps:
        return cover(coverage.idle)
    position = old.current_index // width
    crosses = ((position < mark) & (position + steps >= mark) for mark in {min(_FIRST, length), length})
    if tracer.glance(screen.any_of(crosses) & ~old.is_full, (new.experience, old.current_index), part, look):
        cover(coverage.idle | dict.fromkeys(coverage.rules, TOO_FEW_STEPS))


def _has_steps(x: Any) -> bool:
    return (array := describe(x)) is not None and len(array.shape or ()) >= 2


def _size_to_show(experience: Any, envs: int, capacity: int) -> tuple[int, int]:
    """How many envs, and how many steps of each, are shown."""
    import jax

    step = sum(math.prod(x.shape[2:]) * x.dtype.itemsize for x in jax.tree.leaves(experience))
    affordable = _MOST_BYTES // max(step, 1)
    length = min(_LAST, capacity, affordable)
    return max(min(envs, _MOST_ENVS, affordable // max(length, 1)), 1), length
