"""Records that conform to a spec."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from specguard.conversion import as_spec
from specguard.report import Path
from specguard.report.text import dotted
from specguard.spec import Field, Spec, spelling
from specguard.spec.field import walk
from specguard.spec.spelling import Dim
from specguard.strategies import episodes
from specguard.strategies.domains import CHARACTERS, Numbers, domain_of, draw_array
from specguard.strategies.drafts import Column, can_make, finished, framework_named
from specguard.strategies.formats import spelled_out

_LEADING_SIZES = st.integers(1, 4)
_OWN_SIZES = st.sampled_from([1, 2, 3, 5, 0])


def records(spec: Any, leading: Any = (), *, framework: str = "numpy") -> st.SearchStrategy[Any]:
    """Records that conform to `spec`, with `leading` axes in front of every field.

    `framework` is "numpy", "torch" or "tensorflow". Along an axis named `time`, the steps form one episode.
    """
    return _records(Recipe.of(spec, leading, framework))


@st.composite
def _records(draw: st.DrawFn, recipe: Recipe) -> Any:
    return finished(draw_draft(draw, recipe), recipe.framework)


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


def draw_draft(draw: st.DrawFn, recipe: Recipe) -> Any:
    drafter = _Drafter(draw, recipe)
    draft = drafter.node(recipe.spec._sized, (), None)
    episodes.arrange(draw, draft, recipe.spec, recipe.leading)
    return draft


def fresh_name(taken: Mapping[str, Any]) -> str:
    return next(name for count in range(len(taken) + 1) if (name := "extra" + "_" * count) not in taken)


class _Drafter:
    def __init__(self, draw: st.DrawFn, recipe: Recipe) -> None:
        self._draw, self._recipe = draw, recipe
        self._sizes = dict(recipe.spec.dims)
        self._dtypes: dict[tuple[str, ...], str] = {}
        if recipe.run is not None:
            self._lead: tuple[int, ...] = (recipe.run,)
        else:
            self._lead = tuple(self._size(dim, _LEADING_SIZES) for dim in recipe.leading)

    def _size(self, dim: Dim, sizes: st.SearchStrategy[int]) -> int:
        if not isinstance(dim, str):
            return self._draw(sizes) if dim is None else dim
        if dim not in self._sizes:
            self._sizes[dim] = self._draw(sizes)
        return self._sizes[dim]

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
        if not field.fields and path and self._rarely():
            return self._draw(st.sampled_from([(), None]))
        group = {
            name: self.node(child, (*path, name), device)
            for name, child in field.fields.items()
            if not (child.optional and self._rarely())
        }
        if field.extra == "allow" and self._rarely():
            group[fresh_name(field.fields)] = self._column(Field("float32", finite=False), path, device)
        return group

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
        shape = (*self._lead, *(self._size(dim, _OWN_SIZES) for dim in field.shape))
        values = draw_array(self._draw, domains[dtype], shape, varied=self._recipe.run is not None)
        if self._recipe.extreme and isinstance(domain := domains[dtype], Numbers):
            for step, ends in zip(range(1, len(values)), domain.extremes(), strict=False):
                values[step, ...] = ends
        return Column(field, domains[dtype], dtype, values, device)
