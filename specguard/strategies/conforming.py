"""Records that conform to a spec."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from specguard.conversion import as_spec
from specguard.report import Path
from specguard.report.text import dotted
from specguard.spec import Field, Spec, spelling
from specguard.spec.field import is_blank, walk
from specguard.spec.spelling import Dim
from specguard.strategies.domains import CHARACTERS, Numbers, domain_of, draw_array
from specguard.strategies.drafts import Column, can_make, finished, framework_named
from specguard.strategies.episodes import arrange
from specguard.strategies.formats import spelled_out
from specguard.strategies.timeline_values import write_timeline
from specguard.strategies.timelines import Timeline

_LEADING_SIZES = st.integers(1, 4)
_OWN_SIZES = st.sampled_from([1, 2, 3, 5, 0])
_STREAM_SIZES = st.integers(2, 4)
_MEMBERS = st.sampled_from(["agent_0", "agent_1", "agent_2", "*", "a.b", "0", "each"])
_FILLED_SIZES = st.sampled_from([2, 3, 5])


def records(
    spec: Any, leading: Any = (), *, framework: str = "numpy", episodes: int | None = None
) -> st.SearchStrategy[Any]:
    """Generate data that fits a spec, with edge values such as the bounds, `-0.0` and empty axes.

    Args:
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes to put in front of each field's own shape, as in `check`. If the spec has roles, the
            steps along the axis named `"time"` form one episode.
        framework: `"numpy"`, `"torch"` or `"tensorflow"`.
        episodes: A number of whole episodes to draw along `"time"` instead, with observations that move a
            little at each step.

    Returns:
        A Hypothesis strategy for dicts and tuples of arrays.

    Raises:
        hypothesis.errors.InvalidArgument: `framework` is unknown, or `episodes` is below 1 or has no axis
            named `"time"` to itself.
        SpecError: The spec cannot be read, or `leading` is no list of axes.

    Example:
        >>> from hypothesis import given
        >>> spec = specguard.Spec({"obs": "float32[4]"})
        >>> @given(specguard.strategies.records(spec, leading=("batch",)))
        ... def test_clipping_keeps_a_batch_valid(batch):
        ...     specguard.testing.assert_conforms({"obs": batch["obs"].clip(-5, 5)}, spec, ("batch",))
        >>> test_clipping_keeps_a_batch_valid()
    """
    recipe = Recipe.of(spec, leading, framework)
    if episodes is None:
        return _records(recipe)
    if not isinstance(episodes, int) or episodes < 1:
        raise InvalidArgument(f"episodes must be 1 or more, not {episodes!r}")
    recipe.require_free_time()
    return _runs(recipe, episodes)


@st.composite
def _records(draw: st.DrawFn, recipe: Recipe) -> Any:
    return finished(draw_draft(draw, recipe), recipe.framework)


@st.composite
def _runs(draw: st.DrawFn, recipe: Recipe, episodes: int) -> Any:
    return finished(draw_run(draw, recipe, episodes), recipe.framework)


@dataclasses.dataclass(frozen=True)
class Recipe:
    spec: Spec
    leading: tuple[Dim, ...]
    framework: str
    #: The length of a run of steps that must all be told apart, and so never share one value throughout.
    run: int | None = None
    #: Whether the run's steps, from the second on, hold the extremes of each field.
    extreme: bool = False

    @classmethod
    def of(cls, spec: Any, leading: Any, framework: str) -> Recipe:
        axes = () if leading is None else spelling.shape(leading)
        spec, framework = as_spec(spec), framework_named(framework)
        # What takes long to load is loaded here, where it does not count towards the time of a draw.
        for dtype in {name for _, field in walk(spec.root) for name in spelled_out(field.dtype)}:
            if can_make(dtype, framework) and dtype == "string":
                CHARACTERS.validate()
        return cls(spec, axes, framework)

    def require_free_time(self) -> None:
        """A run of episodes is as long as they are, so nothing else may set the size of `time`."""
        if self.leading.count("time") != 1:
            raise InvalidArgument("a run of episodes needs one leading axis named 'time'")
        if "time" in self.spec.dims or any("time" in field.shape for _, field in walk(self.spec.root)):
            raise InvalidArgument(
                "a run of episodes sets the size of 'time', so the spec must not use that name"
            )


def draw_draft(draw: st.DrawFn, recipe: Recipe) -> Any:
    drafter = _Drafter(draw, recipe)
    draft = drafter.node(recipe.spec._sized, (), None)
    arrange(draw, draft, recipe.spec, recipe.leading)
    return draft


def draw_run(
    draw: st.DrawFn, recipe: Recipe, episodes: int, change: Callable[[Timeline], None] | None = None
) -> Any:
    """A draft with several episodes in each stream. `change` may first spoil the plan of them."""
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    # The other axes get their sizes first, since the plan needs them and then gives the size of `time`.
    named = dict(recipe.spec.dims)
    sizes = [_size(draw, dim, _STREAM_SIZES, named) for dim in recipe.leading if dim != "time"]
    timeline = Timeline.planned(random, math.prod(sizes), episodes)
    if change is not None:
        change(timeline)
    axis = recipe.leading.index("time")
    sizes.insert(axis, timeline.length)
    drafter = _Drafter(draw, dataclasses.replace(recipe, run=timeline.length), tuple(sizes), named)
    draft = drafter.node(recipe.spec._sized, (), None)
    write_timeline(timeline, draft, recipe.spec, random, axis, len(sizes))
    return draft


def _size(draw: st.DrawFn, dim: Dim, sizes: st.SearchStrategy[int], named: dict[str, int]) -> int:
    """The size of an axis. That of a named one is drawn once, and kept in `named`."""
    if not isinstance(dim, str):
        return draw(sizes) if dim is None else dim
    if dim not in named:
        named[dim] = draw(sizes)
    return named[dim]


def fresh_name(taken: Mapping[str, Any]) -> str:
    return next(name for count in range(len(taken) + 1) if (name := "extra" + "_" * count) not in taken)


class _Drafter:
    def __init__(
        self,
        draw: st.DrawFn,
        recipe: Recipe,
        lead: tuple[int, ...] = (),
        named: Mapping[str, int] | None = None,
    ) -> None:
        """A run of episodes brings its own leading sizes, and has no empty axis unless the spec asks for one."""
        self._draw, self._recipe = draw, recipe
        self._sizes = dict(named or recipe.spec.dims)
        self._own_sizes = _FILLED_SIZES if lead else _OWN_SIZES
        self._dtypes: dict[tuple[str, ...], str] = {}
        self._team: list[str] | None = None
        if lead or recipe.run is not None:
            self._lead = lead or (recipe.run or 0,)
        else:
            self._lead = tuple(_size(draw, dim, _LEADING_SIZES, self._sizes) for dim in recipe.leading)

    def _rarely(self) -> bool:
        # A buffer stores one layout, and is not at fault for dropping what the spec leaves open.
        return self._recipe.run is None and self._draw(st.integers(0, 3)) == 3

    def node(self, field: Field, path: Path, device: str | None) -> Any:
        device = field.device or device
        if field.optional and self._rarely():
            return None
        if field.items is not None:
            return tuple(self.node(item, (*path, at), device) for at, item in enumerate(field.items))
        if field.one_of is not None:
            name = self._draw(st.sampled_from(list(field.one_of)))
            return {name: self.node(field.one_of[name], (*path, name), device)}
        if field.fields is None:
            return self._column(field, path, device)
        if is_blank(field) and path and self._rarely():
            return self._draw(st.sampled_from([(), None]))
        group = {
            name: self.node(child, (*path, name), device)
            for name, child in field.fields.items()
            if not (child.optional and self._rarely())
        }
        if field.each is not None:
            for name in self._members():
                if name not in field.fields:
                    group[name] = self.node(field.each, (*path, name), device)
        if field.extra == "allow" and self._rarely():
            group[fresh_name(field.fields)] = self._column(Field("float32", finite=False), path, device)
        return group

    def _members(self) -> list[str]:
        """The keys of an `each`. Mostly they are the same throughout a record, as agents are."""
        if self._recipe.run is not None:
            return ["agent_0", "agent_1"]
        if self._team is None or self._rarely():
            self._team = self._draw(st.lists(_MEMBERS, max_size=3, unique=True))
        return self._team

    def _column(self, field: Field, path: Path, device: str | None) -> Column:
        names = [name for name in spelled_out(field.dtype) if can_make(name, self._recipe.framework)]
        if self._recipe.run is not None and "float" in (field.dtype or ()):
            names = [name for name in names if name != "bfloat16"]  # few who write `float` have it in mind
        if not names:
            raise InvalidArgument(f"{dotted(path)}: bfloat16 in NumPy needs `pip install ml_dtypes`")
        domains = {name: domain for name in names if not (domain := domain_of(field, name)).is_empty}
        if not domains:
            raise InvalidArgument(f"{dotted(path)}: no finite value fits the field")
        # One choice for like fields, so that an observation and its successor can be equal.
        if (options := tuple(domains)) not in self._dtypes:
            self._dtypes[options] = self._draw(st.sampled_from(options))
        dtype = self._dtypes[options]
        shape = (*self._lead, *(_size(self._draw, dim, self._own_sizes, self._sizes) for dim in field.shape))
        values = draw_array(self._draw, domains[dtype], shape, varied=self._recipe.run is not None)
        if self._recipe.extreme and isinstance(domain := domains[dtype], Numbers):
            for step, ends in zip(range(1, len(values)), domain.extremes(), strict=False):
                values[step, ...] = ends
        return Column(field, domains[dtype], dtype, values, device)
