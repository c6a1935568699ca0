"""A test of traced values that runs on the device. Like the fast path it can only accept: the host judges the rest.

Each function gives one traced boolean, or a plain one where the answer is known while tracing.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from specguard.arrays import containers, describe, dtypes
from specguard.arrays.callbacks import Tracing
from specguard.checking.engine import Engine
from specguard.checking.levels import Levels
from specguard.checking.limits import Limits, limits_of
from specguard.checking.plan import Plan
from specguard.checking.rules.done_flags import DoneFlags
from specguard.checking.rules.terminal_discount import TerminalDiscount
from specguard.checking.structure import Leaf, Walk
from specguard.checking.values import judged_as
from specguard.report import Path, Violation

#: The rules that have a test here. Any other that checks steps by written roles needs the host on every run.
RULES = (DoneFlags.name, TerminalDiscount.name)
_AS_THEY_ARE = Levels()


def any_of(flags: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, flags, False)


def suspect(
    tracing: Tracing, plan: Plan, record: Any, levels: Levels = _AS_THEY_ARE, original: Any = None
) -> Any:
    """Whether the plan may find a fault in `record`, or the adapters refuse to make it of `original`."""
    names = {rule.name for rule in plan.rules.values() if rule.needs}
    if names.difference(RULES):
        return True
    flags = [
        suspect_values(tracing, plan.engine, record, levels),
        *_contradicting_flags(tracing.numpy, plan, names, record, levels),
    ]
    if original is not None and original is not record:
        for path, new in containers.leaves(record):
            if (old := containers.get(original, path)) is not new:
                flags += _losses(tracing.numpy, old, new)
    return any_of(flags)


def suspect_values(tracing: Tracing, engine: Engine, record: Any, levels: Levels = _AS_THEY_ARE) -> Any:
    """Whether a traced array may be outside its field's limits. The others have been read while tracing."""
    leaves = Walk(engine.spec._sized, record, engine.layout).leaves if engine.values else ()
    traced = (leaf for leaf in leaves if leaf.array.hidden)
    return any_of(mask.any() for leaf in traced for mask in _signs_of_faults(tracing.numpy, leaf, levels))


def _is_ignored(levels: Levels, code: str, path: Path, rule: str | None = None) -> bool:
    """What is ignored is not tested, or the host would be called on every step."""
    return levels.ignores(Violation(code, path, "", "", rule=rule))


def _signs_of_faults(xp: Any, leaf: Leaf, levels: Levels) -> Iterator[Any]:
    if (dtype := judged_as(leaf)) is None:
        return
    limits, x = limits_of(leaf.field, dtype), leaf.array.value
    if limits.no_nan and not _is_ignored(levels, "non_finite", leaf.path):
        # Infinity times 0 is NaN, and a sum is quicker than a reduction of booleans.
        yield xp.isnan((x * 0).sum() if limits.finite else x)
    if _is_ignored(levels, "bounds", leaf.path):
        return
    x = x.astype(dtypes.on_host(dtype)) if dtype == "bfloat16" else x  # as the limits hold it
    for mask in _outside(xp, limits, x, dtypes.FLOAT_MAX.get(dtype) if limits.finite else math.inf):
        yield mask & xp.isfinite(x) if limits.finite else mask


def _outside(xp: Any, limits: Limits, x: Any, edge: float | None) -> Iterator[Any]:
    """`edge` is the bound that stands for none."""
    low, high = limits.low, limits.high
    if low is not None and high is not None and x.shape[x.ndim - low.ndim :] == low.shape:
        if edge is None or (low.astype(float) > -edge).any():
            yield x < xp.broadcast_to(low, x.shape)
        if edge is None or (high.astype(float) < edge).any():
            yield x > xp.broadcast_to(high, x.shape)
        if limits.impossible is not None:
            yield xp.broadcast_to(limits.impossible, x.shape)
    if limits.allowed is not None:
        yield ~xp.isin(x, limits.allowed) & (x == x)


def _contradicting_flags(xp: Any, plan: Plan, names: set[str], record: Any, levels: Levels) -> Iterator[Any]:
    rank = len(plan.engine.layout.leading)

    def flag(role: str) -> Any:
        array = describe(containers.get(record, plan.roles[role])) if role in plan.roles else None
        if array is None or array.shape is None or math.prod(size or 0 for size in array.shape[rank:]) != 1:
            return None
        return xp.reshape(xp.asarray(array.value), array.shape[:rank]).astype(bool)

    def runs(name: str, role: str) -> bool:
        return name in names and not _is_ignored(levels, "trajectory", plan.roles[role], name)

    roles = ("done", "terminated", "truncated", "discount") if names else ()
    flags = [flag(role) for role in roles]
    if any(role in plan.roles and each is None for role, each in zip(roles, flags, strict=True)):
        yield True  # flags for each agent are left to the host
        return
    if len({each.shape for each in flags if each is not None}) != 1:
        return
    done, terminated, truncated, discounted = flags
    causes = [each for each in (terminated, truncated) if each is not None]
    if runs(DoneFlags.name, "done") and done is not None and causes:
        ended = causes[0] | causes[-1]
        yield (ended != done if len(causes) == 2 else ended & ~done).any()
    if runs(TerminalDiscount.name, "discount") and terminated is not None and discounted is not None:
        yield (terminated & discounted).any()


def _losses(xp: Any, old: Any, new: Any) -> Iterator[Any]:
    """Whether an adapter may have lost a value: by a cast, or by clipping an infinity."""
    before, after = describe(old), describe(new)
    if before is None or after is None or not before.hidden:
        return
    if before.dtype in dtypes.FLOAT_MAX:
        yield (xp.isinf(old).sum() != xp.isinf(new).sum())
    if before.dtype == after.dtype:
        return
    cast = old.astype(new.dtype)
    if before.dtype in dtypes.FLOAT_MAX and after.dtype in dtypes.FLOAT_MAX:  # rounding is no loss
        yield (xp.isfinite(old) != xp.isfinite(cast)).any()
        return
    yield ((cast.astype(old.dtype) != old) | ((cast < 0) != (old < 0))).any()
    # A conversion from floats saturates, so the way back may hide that the greatest integer was passed.
    for whole, real in ((before, cast), (after, old)):
        if whole.dtype in dtypes.INT_RANGE and xp.issubdtype(real.dtype, xp.floating):
            yield (real >= float(dtypes.INT_RANGE[whole.dtype][1] + 1)).any()
