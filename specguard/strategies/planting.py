"""Records with one planted fault.

For each code, a planter lists the places where that fault cannot be taken for another. Each place comes with a
function that plants the fault there.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from specguard.report import Path
from specguard.report.text import unknown
from specguard.spec import Field
from specguard.spec.field import child, is_blank
from specguard.strategies import episodes
from specguard.strategies.conforming import Recipe, draw_draft, fresh_name
from specguard.strategies.domains import draw_index
from specguard.strategies.drafts import Column, columns, finished
from specguard.strategies.formats import COMPLEX_PARTS, FLOATS, INTEGERS, snapped, spelled_out
from specguard.strategies.mistakes import Mistake, chosen, draw_mistaken_run


class FaultyRecord(NamedTuple):
    data: Any
    code: str
    path: Path


class FaultyRun(FaultyRecord):
    """Still a triple, so that it unpacks as any other."""

    rule: str


def faulty_records(
    spec: Any,
    leading: Any = (),
    *,
    framework: str = "numpy",
    codes: Iterable[str] | str | None = None,
    mistakes: Iterable[str] | str | None = None,
) -> st.SearchStrategy[FaultyRecord]:
    """Generate data with exactly one fault, together with the finding that it must cause.

    Args:
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes to put in front of each field's own shape, as in `check`.
        framework: `"numpy"`, `"torch"` or `"tensorflow"`.
        codes: The kinds of fault to plant, such as `"dtype"`. By default any that the spec has room for.
        mistakes: Mistakes of a collection loop to plant instead, such as `"filler_steps"`. The data is then a
            run of episodes along `"time"`, and the finding may be only a warning.

    Returns:
        A Hypothesis strategy for named tuples `(data, code, path)`. With `mistakes`, each also has the
        attribute `rule`, the name of the rule that should find it.

    Raises:
        hypothesis.errors.InvalidArgument: A code, mistake or framework is unknown, both `codes` and `mistakes`
            are given, or the spec lacks the roles that a mistake needs.
        SpecError: The spec cannot be read, or `leading` is no list of axes.

    Example:
        >>> from hypothesis import given
        >>> spec = specguard.Spec({"obs": "float32[4]", "action": "int64"})
        >>> @given(specguard.strategies.faulty_records(spec, codes=["dtype", "non_finite"]))
        ... def test_the_fault_is_found(fault):
        ...     specguard.testing.assert_violates(fault.data, spec, fault.code, fault.path)
        >>> test_the_fault_is_found()
    """
    if mistakes is not None:
        if codes is not None:
            raise InvalidArgument("pass codes or mistakes, not both")
        recipe = Recipe.of(spec, leading, framework)
        return _faulty_runs(recipe, chosen([mistakes] if isinstance(mistakes, str) else mistakes, recipe))
    wanted = list(_PLANTERS if codes is None else [codes] if isinstance(codes, str) else codes)
    for code in wanted:
        if code not in _PLANTERS:
            raise InvalidArgument(unknown("code to plant", code, _PLANTERS))
    return _faulty_records(Recipe.of(spec, leading, framework), wanted)


@st.composite
def _faulty_records(draw: st.DrawFn, recipe: Recipe, codes: list[str]) -> FaultyRecord:
    site = _Site(draw, recipe, draw_draft(draw, recipe))
    places = {code: found for code in codes if (found := list(_PLANTERS[code](site)))}
    assume(places)
    code = draw(st.sampled_from(list(places)))
    path, plant = places[code][draw(st.integers(0, len(places[code]) - 1))]
    plant()
    return FaultyRecord(finished(site.draft, recipe.framework), code, path)


@st.composite
def _faulty_runs(draw: st.DrawFn, recipe: Recipe, mistakes: list[Mistake]) -> FaultyRun:
    mistake = draw(st.sampled_from(mistakes))
    draft, path = draw_mistaken_run(draw, recipe, mistake)
    run = FaultyRun(finished(draft, recipe.framework), "trajectory", path)
    run.rule = mistake.rule
    return run


Places = Iterator[tuple[Path, Callable[[], None]]]
_REMOVED = object()


class _Site:
    """A conforming draft, and the ways of spoiling it."""

    def __init__(self, draw: st.DrawFn, recipe: Recipe, draft: Any) -> None:
        self.draw, self.recipe, self.draft = draw, recipe, draft
        self.nodes = list(_nodes(recipe.spec._sized, draft, ()))
        self.arrays = [(path, node) for path, _, node in self.nodes if isinstance(node, Column)]

    def free_arrays(self) -> list[tuple[Path, Column]]:
        """Those with values that no trajectory rule reads, so that a wrong one is a single fault."""
        roles = self.recipe.spec.roles
        read = {*episodes.FLAGS, "discount"}
        if "time" in self.recipe.leading:
            read = roles.keys() - {"action", "reward"}
        tied = [roles[role] for role in read & roles.keys()]
        return [
            (path, column)
            for path, column in self.arrays
            if column.values.size and not any(path[: len(top)] == top for top in tied)
        ]

    def putting(self, path: Path, value: Any) -> tuple[Path, Callable[[], None]]:
        return path, lambda: setattr(self, "draft", _with(self.draft, path, value))

    def changing(self, path: Path, column: Column, **changes: Any) -> tuple[Path, Callable[[], None]]:
        return self.putting(path, dataclasses.replace(column, **changes))

    def overwrite(self, column: Column, options: Callable[[Any, Any], list[Any]]) -> None:
        """Put one of `options(shape, index)` into one element."""
        index = draw_index(self.draw, column.values.shape)
        values = options(column.values.shape, index)
        assume(values)
        column.values[index] = self.draw(st.sampled_from(values))


def _nodes(field: Field, node: Any, path: Path) -> Iterator[tuple[Path, Field, Any]]:
    yield path, field, node
    for key in range(len(node)) if isinstance(node, tuple) else node if isinstance(node, dict) else ():
        if (inner := child(field, key)) is not None:
            yield from _nodes(inner, node[key], (*path, key))


def _with(node: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    key = path[0]
    if isinstance(node, tuple):
        return tuple(_with(item, path[1:], value) if at == key else item for at, item in enumerate(node))
    changed = {**node, key: _with(node.get(key), path[1:], value)}
    return {name: inner for name, inner in changed.items() if inner is not _REMOVED}


def _longer(column: Column, axis: int) -> Any:
    size = column.values.shape[axis]
    return column.values.take([*range(size), size - 1], axis)


def _dtype(site: _Site) -> Places:
    def plant(column: Column) -> None:
        allowed = spelled_out(column.field.dtype)
        options = [name for name in ("float64", "float32", "int64", "int32") if _survives(column, name)]
        # No bound applies to these, so they are a single fault whatever the values were.
        options += ["bool", "complex64", "complex128", "string"]
        options = [name for name in options if name not in allowed][:2]
        assume(options)
        dtype = site.draw(st.sampled_from(options))
        if dtype in FLOATS or dtype in INTEGERS:
            column.values = column.values.astype(dtype)
        else:
            column.values = np.zeros(column.values.shape, str if dtype == "string" else dtype)
        column.dtype = dtype

    return ((path, functools.partial(plant, column)) for path, column in site.arrays)


def _survives(column: Column, dtype: str) -> bool:
    """Whether the values stay the same in `dtype`, and so within their bounds."""
    if column.dtype in FLOATS:
        given = [limit for limit in (column.field.min, column.field.max, column.field.values) if limit]
        if dtype not in FLOATS or not all(np.array_equal(snapped(x, column.dtype), x) for x in given):
            return False
    elif column.dtype not in (*INTEGERS, "bool"):
        return False
    with np.errstate(all="ignore"):
        return bool(column.values.astype(dtype).tolist() == column.values.tolist())


def _shape(site: _Site) -> Places:
    rank = len(site.recipe.leading)
    for path, column in site.arrays:
        for axis, dim in enumerate(column.field.shape, rank):
            if isinstance(dim, int) and dim:
                yield site.changing(path, column, values=_longer(column, axis))
                yield site.changing(path, column, values=column.values.take(range(dim - 1), axis))
        # Where it is all there is, [1] for a scalar could as well be a batch of one.
        if not column.field.shape and (rank or len(site.arrays) > 1):
            yield site.changing(path, column, values=column.values[..., None])


def _batch_axis(site: _Site) -> Places:
    def batch_all() -> None:
        size = site.draw(st.integers(1, 3))
        for _, column in columns(site.draft):
            column.values = np.stack([column.values] * size)

    leading = site.recipe.leading
    for path, column in site.arrays:
        if not leading or any(isinstance(dim, int) and dim > 1 for dim in column.field.shape):
            yield path, batch_all
        for axis, dim in enumerate(leading):
            # It takes two fields that agree to show which is the odd one.
            telling = isinstance(dim, int) or (dim is not None and len(site.arrays) > 2)
            if telling and column.values.shape[axis]:
                yield site.changing(path, column, values=_longer(column, axis))


def _missing_field(site: _Site) -> Places:
    for path, field, node in site.nodes:
        for name, inner in (field.fields or {}).items() if node is not None else ():
            if not inner.optional:
                yield site.putting((*path, name), _REMOVED)


def _unexpected_field(site: _Site) -> Places:
    for path, field, node in site.nodes:
        if (
            field.fields is not None
            and field.extra == "forbid"
            and field.each is None
            and isinstance(node, dict)
        ):
            yield site.putting((*path, fresh_name(field.fields)), 0.0)


def _structure(site: _Site) -> Places:
    for path, field, node in site.nodes:
        if node is None:
            continue
        yield site.putting(path, {"value": node} if field.kind == "array" else 0.0)
        if not field.optional and not is_blank(field):
            yield site.putting(path, None)
        if field.kind == "tuple":
            yield site.putting(path, (*node, 0.0))
        elif field.kind == "union":
            yield site.putting(path, {})
            yield site.putting(path, {**node, fresh_name(field.one_of or {}): 0.0})


def _non_finite(site: _Site) -> Places:
    for path, column in site.free_arrays():
        if column.field.finite and (column.dtype in FLOATS or column.dtype in COMPLEX_PARTS):
            bad = [math.nan, math.inf, -math.inf] if column.field.finite is True else [math.nan]
            yield path, functools.partial(site.overwrite, column, lambda *_, bad=bad: bad)


def _bounds(site: _Site) -> Places:
    for path, column in site.free_arrays():
        shape = column.values.shape
        if column.domain.forbidden_values(shape, (0,) * len(shape)):
            yield path, functools.partial(site.overwrite, column, column.domain.forbidden_values)


def _autograd(site: _Site) -> Places:
    for path, column in site.arrays if site.recipe.framework == "torch" else ():
        if column.dtype in FLOATS:
            yield site.changing(path, column, with_graph=True)


def _device(site: _Site) -> Places:
    tensors = [(path, column) for path, column in site.arrays if column.dtype != "string"]
    unplaced = sum(column.device is None for _, column in tensors)
    for path, column in tensors if site.recipe.framework == "torch" else ():
        if column.device not in (None, "any", "meta") or (column.device is None and unplaced > 2):
            yield site.changing(path, column, device="meta")


def _trajectory(site: _Site) -> Places:
    spec = site.recipe.spec
    singles = episodes.single_valued(site.draft, spec, len(site.recipe.leading))
    if len({spec.roles[role] for role in episodes.FLAGS if role in singles}) == 3:
        done = singles["done"]
        flipped = done.values.copy()
        flipped.reshape(-1)[-1:] = flipped.reshape(-1)[-1:] == 0
        if flipped.size and done.domain.holds(flipped) and spec.rules.get("done_flags", True):
            yield site.changing(spec.roles["done"], done, values=flipped)


_PLANTERS: dict[str, Callable[[_Site], Places]] = {
    "dtype": _dtype,
    "shape": _shape,
    "bounds": _bounds,
    "non_finite": _non_finite,
    "batch_axis": _batch_axis,
    "missing_field": _missing_field,
    "unexpected_field": _unexpected_field,
    "structure": _structure,
    "autograd": _autograd,
    "device": _device,
    "trajectory": _trajectory,
}
