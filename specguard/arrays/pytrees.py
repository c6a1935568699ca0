"""Classes that are containers only because they are registered with JAX. Safe to import without JAX."""

from __future__ import annotations

import sys
from types import MemberDescriptorType
from typing import Any


def is_registered(cls: type) -> bool:
    if cls in (tuple, list, type(None)) or hasattr(cls, "__array__"):
        return False
    is_node = getattr(sys.modules.get("jax.tree_util"), "is_tree_node", None)
    if is_node is not None:
        return bool(is_node(cls))
    # An older JAX lacks that function.
    return cls in getattr(sys.modules.get("jax._src.tree_util"), "_registry", ())


def register_like(cls: type, base: type) -> None:
    """If `base` is a pytree, make its subclass `cls` one with the same children. JAX knows only exact classes."""
    if not is_registered(base) or is_registered(cls) or issubclass(base, dict | tuple):
        return
    from jax import tree_util

    def flatten(x: Any) -> tuple[list[Any], Any]:
        bare = _copy_as(base, x)
        pairs, structure = tree_util.tree_flatten_with_path(bare, lambda node: node is not bare)
        return [(path[0], child) for path, child in pairs], structure

    tree_util.register_pytree_with_keys(cls, flatten, lambda old, new: _copy_as(cls, old.unflatten(new)))


def _copy_as(cls: type, x: Any) -> Any:
    """No constructor runs, since JAX puts all kinds of objects in the place of arrays."""
    new: Any = object.__new__(cls)
    getattr(new, "__dict__", {}).update(getattr(x, "__dict__", {}))
    for name, slot in (pair for owner in cls.__mro__ for pair in vars(owner).items()):
        if isinstance(slot, MemberDescriptorType) and hasattr(x, name):
            slot.__set__(new, slot.__get__(x))
    return new


def children(x: Any) -> dict[str, Any]:
    return _flattened(x)[0]


def rebuilt(x: Any, new: dict[str, Any]) -> Any:
    old, structure = _flattened(x)
    return structure.unflatten([new.get(name, child) for name, child in old.items()])


def _flattened(x: Any) -> tuple[dict[str, Any], Any]:
    from jax import tree_util

    pairs, structure = tree_util.tree_flatten_with_path(x, lambda node: node is not x)
    keys = [path[0] for path, _ in pairs]
    names = [getattr(key, "name", getattr(key, "key", getattr(key, "idx", key))) for key in keys]
    if all(isinstance(key, tree_util.FlattenedIndexKey) for key in keys):
        names = _attribute_names(structure) or names
    return {str(name): child for name, (_, child) in zip(names, pairs, strict=True)}, structure


def _attribute_names(structure: Any) -> list[str] | None:
    """For a class that was registered without keys: the attribute in which it keeps each child, if each has one."""
    marks = [object() for _ in range(structure.num_leaves)]
    try:
        made = structure.unflatten(marks)
        slots = (name for base in type(made).__mro__ for name in vars(base).get("__slots__", ()))
        held = {id(getattr(made, name, None)): name for name in (*getattr(made, "__dict__", ()), *slots)}
        return [held[id(mark)] for mark in marks]
    except Exception:  # its constructor takes only arrays, or it keeps them in some other way
        return None
