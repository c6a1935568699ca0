"""From the names that a file gives its arrays to the structure that a spec gives them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from specguard.report import Path
from specguard.report.text import dotted
from specguard.sources.base import SourceError
from specguard.spec import Field, Spec
from specguard.spec.field import children, walk

Value = TypeVar("Value")


def spec_paths(stored: Iterable[Path], root: Field | None, flat: bool) -> dict[Path, Path]:
    """The spec's path for each stored one. Names nest at `/` and `.` where the spec does.

    In a `flat` format, which has no groups of its own, a name that the spec does not know nests at `/`.
    """
    names = list(stored)
    if root is not None and root.kind == "array" and len(names) == 1:
        return {names[0]: ()}
    declared = [path for path, _ in walk(root) if path] if root else []
    exact = set(declared)
    # Where two fields share a spelling, a name that is spelled just so wins.
    declared.sort(key=len, reverse=True)
    spellings = {mark.join(map(str, path)): path for path in declared for mark in "./"}
    paths = {name: name if name in exact else _nested(name, spellings, flat) for name in names}
    # Nesting must not put one array in the place of another, or inside it.
    counts: dict[Path, int] = {}
    for path in paths.values():
        for length in range(1, len(path) + 1):
            counts[path[:length]] = counts.get(path[:length], 0) + 1
    crowded = {path for path in paths.values() if counts.get(path, 0) > 1}
    return {
        name: name if any(path[:length] in crowded for length in range(1, len(path) + 1)) else path
        for name, path in paths.items()
    }


def _nested(name: Path, spellings: Mapping[str, Path], flat: bool) -> Path:
    text = "/".join(map(str, name))
    if text in spellings:
        return spellings[text]
    for cut in range(len(text) - 1, 0, -1):
        if text[cut] in "./" and text[:cut] in spellings:
            return (*spellings[text[:cut]], *text[cut + 1 :].split("/"))
    return tuple(text.split("/")) if flat else name


def below(home: Path, values: Mapping[Path, Value]) -> dict[Path, Value]:
    return {path[len(home) :]: value for path, value in values.items() if path[: len(home)] == home}


def named_in_order(values: dict[Path, Value], spec: Spec | None) -> dict[Path, Value]:
    """A tuple or namedtuple is saved without names, so its values take those of the spec's fields."""
    names = [] if spec is None else list(spec.fields)
    if not names or {path[:1] for path in values} != {(position,) for position in range(len(names))}:
        return values
    return {(names[int(path[0])], *path[1:]): value for path, value in values.items()}


class _Branch(dict[Any, Any]):
    """A level that `assemble` made, as opposed to a value that happens to be a dict."""


def assemble(values: Mapping[Path, Any], root: Field | None) -> Any:
    """One record from values by path."""
    if () in values:
        return values[()]
    tree = _Branch()
    for path, value in values.items():
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, _Branch())
            if not isinstance(branch, _Branch):
                raise SourceError(f"{dotted(path)} lies inside something that is an array itself")
        branch[path[-1]] = value
    return _finished(tree, root)


def _finished(branch: Any, field: Field | None) -> Any:
    if not isinstance(branch, _Branch):
        return branch
    inner = {} if field is None else children(field)
    done = {key: _finished(value, inner.get(key)) for key, value in branch.items()}
    if field is not None and field.items is not None and done.keys() <= inner.keys():
        return tuple(done.get(position) for position in inner)
    if done and done.keys() == set(range(len(done))):
        return tuple(done[position] for position in range(len(done)))
    return {str(key): value for key, value in done.items()}
