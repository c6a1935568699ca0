"""Reading and rebuilding the containers that records come in."""

from __future__ import annotations

import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from specguard.arrays import pytrees, stacks
from specguard.report.text import Path

#: Deeper than any spec. Walks stop here, which also ends them on a container that holds itself.
MAX_DEPTH = 34
_TEXT = frozenset({str})


class _Remove:
    """Given to `replace` in place of a value, to take the key out."""


REMOVE = _Remove()


@functools.lru_cache(maxsize=512)
def _kind(cls: type) -> str | None:
    names = {(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__}
    if ("tensordict", "TensorDictBase") in names:
        return "tensordict"
    if getattr(cls, "_is_tensorclass", False):
        return None if getattr(cls, "_is_non_tensor", False) else "tensorclass"
    if ("tianshou", "Batch") in names:
        return "batch"
    if issubclass(cls, Mapping):
        return "mapping"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if issubclass(cls, types.SimpleNamespace):
        return "namespace"
    return "pytree" if pytrees.is_registered(cls) else None


def kind(x: Any) -> str | None:
    """Which sort of keyed container `x` is, if any."""
    return _kind(x.__class__)  # not type(x): TensorFlow wraps tuples and dicts in proxies


def keyed(x: Any) -> Mapping[str, Any] | None:
    """The children of a keyed container by name, or None for anything else. Keys come as text."""
    try:
        items = x if type(x) is dict else _items(x)
        if items is None or _TEXT.issuperset(map(type, items)):
            return items
        named = {str(key): value for key, value in items.items()}
        return named if len(named) == len(items) else None
    except Exception:  # a container that cannot be read is reported as not being one
        return None


def _items(x: Any) -> dict[Any, Any] | None:
    match kind(x):
        case "mapping":
            return dict(x.items())
        case "tensordict" if stacks.is_lazy(x):
            return stacks.entries(x, _unwrapped)
        case "tensordict":
            return {
                key: value if type(value).__name__ == "Tensor" else _unwrapped(value)
                for key, value in x.items()
            }
        case "tensorclass":
            return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
        case "namedtuple":
            return dict(zip(x._fields, x, strict=True))
        case "dataclass":
            return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
        case "batch" | "namespace":
            return vars(x)
        case "pytree":
            return pytrees.children(x)
    return None


def _unwrapped(value: Any) -> Any:
    """What a TensorDict entry holds, where that is no tensor: one value, or an object array of them."""
    if not getattr(type(value), "_is_non_tensor", False):
        return value
    if not value.batch_size:
        return value.data
    import numpy as np

    cells = np.empty(tuple(value.batch_size), object)
    if type(value).__name__ == "NonTensorData":  # one value for the whole batch
        cells.fill(value.data)
    else:
        for index in np.ndindex(cells.shape):
            cells[index] = value[index].data
    return cells


def children(x: Any) -> Mapping[Any, Any] | None:
    """The children of any container: by name, or by position for a plain tuple or list."""
    named = keyed(x)
    if named is None and isinstance(x, tuple | list):
        return dict(enumerate(x))
    return named


def get(x: Any, path: Path) -> Any:
    """The value at `path`, or None."""
    for key in path:
        if isinstance(key, int):
            x = x[key] if isinstance(x, tuple | list) and key < len(x) else None
        elif type(x) is dict and key in x:
            x = x[key]
        elif kind(x) == "tensordict":  # spares listing all of its entries
            x = stacks.entry(x, key, _unwrapped) if stacks.is_lazy(x) else _unwrapped(x.get(key, None))
        else:
            x = (keyed(x) or {}).get(key)
    return x


def leaves(x: Any, path: Path = (), _above: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Everything in `x` that is not itself a container, with its path."""
    inside = None if len(path) >= MAX_DEPTH or id(x) in _above else children(x)
    if inside is None:
        yield path, x
        return
    for key, child in inside.items():
        yield from leaves(child, (*path, key), (*_above, id(x)))


def map_leaves(x: Any, function: Callable[[Path, Any], Any]) -> Any:
    """`x` with `function(path, leaf)` for each leaf. Containers with no change are not rebuilt."""
    changes = {}
    for path, leaf in leaves(x):
        new = function(path, leaf)
        if new is not leaf:
            changes[path] = new
    return replace(x, changes)


def replace(x: Any, changes: Mapping[Path, Any]) -> Any:
    """A record like `x`, in the same container types, with new values at some paths. `x` is left as it is."""
    if not changes:
        return x
    if () in changes:
        return changes[()]
    below: dict[Any, dict[Path, Any]] = {}
    for path, value in changes.items():
        below.setdefault(path[0], {})[path[1:]] = value
    return _rebuilt(x, {key: replace(get(x, (key,)), inner) for key, inner in below.items()})


def _rebuilt(x: Any, new: dict[Any, Any]) -> Any:
    sort = kind(x)
    if sort in ("tensordict", "tensorclass"):
        return _rebuilt_tensordict(x, new)
    if sort in ("namedtuple", "dataclass", "pytree", None) and any(value is REMOVE for value in new.values()):
        raise ValueError(f"a {x.__class__.__name__} cannot lose a field")
    if sort is None or sort == "namedtuple":
        names = getattr(x, "_fields", range(len(x)))
        values = [
            new.get(name, new.get(at, old)) for at, (name, old) in enumerate(zip(names, x, strict=True))
        ]
        return x.__class__._make(values) if sort else x.__class__(values)
    if sort == "mapping":
        return _rebuilt_mapping(x, new)
    if sort == "pytree":
        return pytrees.rebuilt(x, new)
    result = copy.copy(x) if sort != "batch" else x.__class__()
    if sort == "batch":
        vars(result).update(vars(x))
    for key, value in new.items():
        if value is REMOVE:
            del vars(result)[key]
        else:
            object.__setattr__(result, key, value)
    return result


def _rebuilt_mapping(x: Any, new: dict[Any, Any]) -> Any:
    own = {str(key): key for key in x}
    if not isinstance(x, dict):  # a shallow copy of any other mapping may share its storage
        merged = {**x, **{own.get(key, key): value for key, value in new.items()}}
        return x.__class__({key: value for key, value in merged.items() if value is not REMOVE})
    result: MutableMapping[Any, Any] = dict(x) if x.__class__ is dict else copy.copy(x)
    for key, value in new.items():
        if value is REMOVE:
            del result[own[key]]
        else:
            result[own.get(key, key)] = value
    return result


def _rebuilt_tensordict(x: Any, new: dict[Any, Any]) -> Any:
    from tensordict import TensorDict

    source = x if kind(x) == "tensordict" else x.to_tensordict(retain_none=False)
    entries = {key: value for key, value in {**dict(source.items()), **new}.items() if value is not REMOVE}
    tensors = [value for value in entries.values() if hasattr(value, "shape")]
    # The batch size and device are kept as far as the new entries still have them.
    batch = tuple(source.batch_size)
    while any(tuple(value.shape[: len(batch)]) != batch for value in tensors):
        batch = batch[:-1]
    same = all(getattr(value, "device", None) == source.device for value in tensors)
    names = source.names[: len(batch)] if any(source.names[: len(batch)]) else None
    result = TensorDict(entries, batch, device=source.device if same else None, names=names)
    return result if source is x else type(x).from_tensordict(result)
