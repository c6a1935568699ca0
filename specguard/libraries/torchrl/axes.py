"""The leading axes of each call, and which of them is time."""

from __future__ import annotations

import numbers
from typing import Any

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.libraries._classes import is_a
from specguard.libraries.torchrl.records import entry, first_shape, is_tensordict, named_axes
from specguard.libraries.torchrl.storages import is_laid_out, is_list, item_shape


def reads_sequences(buffer: Any) -> bool:
    """Whether samples are made of neighbouring rows, so that those must be consecutive steps."""
    sampler = buffer.sampler
    return (
        (is_a(sampler, "SliceSampler") and not getattr(sampler, "fragmented", False))
        or is_a(getattr(buffer, "_sample_unit", None), "Sequence", "SubgoalTriplet")
        or is_a(buffer, "HERReplayBuffer")
    )


def is_collected(data: Any) -> bool:
    return entry(data, "collector", "traj_ids") is not None


def is_placeholder(buffer: Any, rows: Any) -> bool:
    """Whether a multiprocess collector is laying out the storage with zeros, which it then removes.

    That is one step, alone or repeated along time without a copy, in which the env has returned nothing but zeros.
    """
    if item_shape(buffer.storage) is not None or not is_collected(rows):
        return False
    ids, outcome = entry(rows, "collector", "traj_ids"), entry(rows, "next")
    if outcome is None or not ids.ndim or (ids.shape[-1] != 1 and ids.stride(-1) != 0):
        return False
    return not any(leaf.any() for _, leaf in containers.leaves(outcome) if is_a(leaf, "Tensor"))


def of_add(buffer: Any, data: Any, has_spec: bool) -> Leading:
    """One item: a step, a step of each env where the storage has more axes, or a whole trajectory."""
    storage = buffer.storage
    time, held = _time(data), item_shape(storage)
    if held is None:
        # Batch axes that nothing accounts for are more likely a slip than an item's own.
        meant = is_tensordict(data) and (time is not None or is_collected(data) or not has_spec)
        return named_axes(max(storage.ndim - 1, data.batch_dims if meant else 0), time)
    return _fitted(named_axes(len(held), time), held, data, storage)


def of_extend(buffer: Any, data: Any, listed: bool) -> Leading:
    storage, along = buffer.storage, buffer.dim_extend
    held = item_shape(storage)
    item = next(iter(data), data) if listed else data
    own = item.batch_dims + listed if is_tensordict(item) else 0
    rank = max(storage.ndim, along + 1, own if held is None else len(held) + 1)
    time = _time(item)
    if time is not None:
        time += listed
    elif not listed and rank > 1 and is_collected(data):  # multiprocess collectors take the names off
        time = rank - 1
    elif storage.ndim > 1 or (rank == 1 and reads_sequences(buffer)):
        time = along
    leading = named_axes(rank, time)
    if held is None or listed:
        return leading
    sizes: list[int | None] = [None, *held]
    sizes[0], sizes[along] = sizes[along], sizes[0]
    return _fitted(leading, tuple(sizes), data, storage)


def continues(data: Any, leading: Leading) -> bool:
    """Whether the steps of an extension follow on from each other."""
    shape = first_shape(data)
    if "time" not in leading:
        return len(leading) == 1 and shape[:1] == (1,) and not is_collected(data)
    if entry(data, "collector", "mask") is not None:  # padded trajectories
        return False
    # A collector's workers take turns, which looks like a broken stream if each brings one step.
    return not (is_collected(data) and shape[leading.index("time") :][:1] == (1,))


def of_index(buffer: Any, index: Any, along: int = 0, whole: bool = False) -> Leading:
    """The stored rows at `index`, with the axis `along` put first.

    TorchRL indexes either the rows in use, after moving that axis, or the `whole` capacity, before.
    """
    import torch

    storage = buffer.storage
    held = item_shape(storage) or ()
    if not is_laid_out(storage):
        return named_axes(len(held) + (not is_single(index)))
    rows = torch.empty((), dtype=torch.bool).expand(first_shape(storage._storage)[0], *held)
    parts = index if isinstance(index, tuple) else (index,)
    on_host = tuple(part.cpu() if isinstance(part, torch.Tensor) else part for part in parts)
    if not whole:
        return tuple(rows[: storage.shape[0]].transpose(0, along)[on_host].shape)
    picked = rows[(*[slice(None)] * along, *on_host)]
    return tuple((picked.transpose(0, along) if along < picked.ndim else picked).shape)


def is_single(index: Any) -> bool:
    if isinstance(index, tuple) and len(index) == 1:
        return is_single(index[0])
    return isinstance(index, numbers.Integral) or getattr(index, "ndim", None) == 0


def of_sample(buffer: Any, data: Any, single: bool) -> Leading:
    """`single` says that one item was asked for."""
    storage = buffer.storage
    if is_tensordict(data):
        return named_axes(data.batch_dims)
    if is_list(storage) or not is_a(storage, "TensorStorage"):
        return named_axes(0 if single else 1)
    own = len(first_shape(storage._storage)) - storage.ndim
    return named_axes(len(first_shape(data)) - own)


def _time(data: Any) -> int | None:
    return data.names.index("time") if is_tensordict(data) and "time" in data.names else None


def _fitted(leading: Leading, sizes: tuple[int | None, ...], data: Any, storage: Any) -> Leading:
    """`leading`, with the storage's size for each axis where the data has another and would be broadcast."""
    if is_list(storage):
        return leading
    given = (*first_shape(data), *[None] * len(leading))
    return tuple(
        name if size in (None, got) else size for name, size, got in zip(leading, sizes, given, strict=False)
    )
