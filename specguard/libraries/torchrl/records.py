"""From the forms in which TorchRL takes and gives data to records, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from specguard.arrays import containers, describe
from specguard.checking import Leading
from specguard.libraries._classes import is_a
from specguard.libraries.custom.steps import as_record
from specguard.libraries.torchrl import padding
from specguard.spec import Field, Spec


def is_tensordict(x: Any) -> bool:
    return containers.kind(x) in ("tensordict", "tensorclass")


def entry(x: Any, *key: str) -> Any:
    return x.get(key, None) if containers.kind(x) == "tensordict" else None


def first_shape(x: Any) -> tuple[Any, ...]:
    """A TensorDict's batch size, or the shape of a pytree's first array."""
    if is_tensordict(x):
        return tuple(x.batch_size)
    arrays = (describe(leaf) for _, leaf in containers.leaves(x))
    return next((tuple(array.shape or ()) for array in arrays if array is not None), ())


def named_axes(rank: int, time: int | None = None) -> Leading:
    names = ["batch" if axis == 0 else f"batch{axis + 1}" for axis in range(rank)]
    return tuple("time" if axis == time else name for axis, name in enumerate(names))


def root_of(spec: Spec | None) -> Field | None:
    return None if spec is None else spec._sized


class Unpacked(NamedTuple):
    records: list[Any]
    #: The leading axes of each record.
    leading: Leading
    #: Gives the data in the form that it came in, from as many records.
    repack: Callable[[list[Any]], Any]


def unpack(data: Any, leading: Leading, root: Field | None, listed: bool = False) -> Unpacked:
    """The records in `data`. `listed` says that it is a list along the first of its leading axes.

    A lazy stack is taken apart: its members may differ in size, and stacking them would hide a member's
    odd dtype or key.
    """
    if listed:
        return _members(data, list(data), leading[1:], root, tuple if type(data) is tuple else list)
    if is_a(data, "LazyStackedTensorDict") and data.batch_dims == len(leading) and data.tensordicts:
        axis, name = data.stack_dim, data.names[data.stack_dim]

        def stack(members: list[Any]) -> Any:
            return type(data)(*members, stack_dim=axis, stack_dim_name=name)

        return _members(data, data.tensordicts, (*leading[:axis], *leading[axis + 1 :]), root, stack)
    given, back = as_record(data, root)
    record, restore = padding.fill_in(given, root)
    return Unpacked(
        [record], leading, lambda new: data if new[0] is record else rebatched(back(restore(new[0])), leading)
    )


def _members(
    data: Any, members: list[Any], leading: Leading, root: Field | None, join: Callable[[list[Any]], Any]
) -> Unpacked:
    parts = [unpack(member, leading, root) for member in members]
    if len({part.leading for part in parts}) > 1:  # only some of them are lazy stacks themselves
        parts = [unpack(m.contiguous() if is_tensordict(m) else m, leading, root) for m in members]
    records = [record for part in parts for record in part.records]

    def repack(new: list[Any]) -> Any:
        if all(after is before for after, before in zip(new, records, strict=True)):
            return data
        rest = iter(new)
        return join([part.repack([next(rest) for _ in part.records]) for part in parts])

    return Unpacked(records, parts[0].leading if parts else leading, repack)


def rebatched(data: Any, leading: Leading) -> Any:
    """An adapted TensorDict with the batch size of its new entries. TorchRL counts rows by that."""
    if is_tensordict(data) and data.batch_dims != len(leading):
        return data.clone(recurse=False).auto_batch_size_(len(leading))
    return data


def is_one_step(items: Any, root: Field | None, stacked: bool) -> bool:
    """Whether a list that should hold steps holds the fields of one. `stacked` storages need equal steps."""
    if not items or any(containers.children(item) is not None for item in items):
        return False
    if root is None:
        return stacked and len(set(map(first_shape, items))) > 1
    return root.kind != "array" and len(items) == len(root.fields or root.items or ())


def under(key: Any, value: Any) -> Any:
    """A record that has `value` at a TensorDict's key, which may be a nested tuple of names."""
    if isinstance(key, str):
        return {key: value}
    for part in reversed(key):
        value = under(part, value)
    return value


def path_of(key: Any) -> tuple[str, ...]:
    """The names in a TensorDict's key, or () for an index."""
    if isinstance(key, str):
        return (key,)
    parts = [path_of(part) for part in key] if isinstance(key, tuple) else []
    return sum(parts, ()) if all(parts) else ()
