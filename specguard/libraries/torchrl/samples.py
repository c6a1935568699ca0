"""Checking what comes out of a TorchRL buffer."""

from __future__ import annotations

from typing import Any

from specguard.checking import Layout, Leading
from specguard.guarding import Guard
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries._classes import is_a
from specguard.libraries.torchrl import axes, records, storages, transforms, views
from specguard.spec import Field


def check(guard: Guard, buffer: Any, data: Any, single: bool = False, of_key: Leading | None = None) -> Any:
    """Return the sample, or what the adapters made of it.

    `single` says that one item was asked for. `of_key` gives the leading axes of a record that holds one key of
    every stored step.
    """
    if is_a(buffer, "HERReplayBuffer"):
        guard.sample_rules.cannot_trace("its samples have relabelled goals")
    if guard.spec is not None and transforms.changes_samples(buffer):
        listed = type(data) is list and storages.is_list(buffer.storage) and not single
        return _check_converted(guard, guard.spec._sized, data, listed, buffer._transform)
    if (
        guard.sample_rules.origin is not None
        and (length := _slice_length(buffer, data))
        and guard.method == "sample"
    ):
        guard.trace([data.reshape(-1, length)], Layout(("batch", "time")))
    return _check_stored(guard, buffer, data, of_key or axes.of_sample(buffer, data, single), bool(of_key))


def _slice_length(buffer: Any, data: Any) -> int:
    """The length of the slices that lie end to end in a sample, or 0 unless they are all alike."""
    sampler = buffer.sampler
    if not (is_a(sampler, "SliceSampler") and type(data).__name__ == "TensorDict" and data.batch_dims == 1):
        return 0
    if not sampler.strict_length or any(getattr(sampler, "span", ())):
        return 0
    length = sampler.slice_len or len(data) // sampler.num_slices
    return length if length > 1 and len(data) % length == 0 else 0


def check_uncollated(guard: Guard, buffer: Any, data: Any, transform: Any) -> Any:
    """The same for rows as the storage gave them, after `transform`."""
    listed = type(data) is list and storages.is_list(buffer.storage)
    if guard.spec is not None and transforms.members(transform):
        return _check_converted(guard, guard.spec._sized, data, listed, transform)
    if listed:
        leading = records.named_axes(len(storages.item_shape(buffer.storage) or ()) + 1)
        return _check_stored(guard, buffer, data, leading, listed=True)
    return _check_stored(guard, buffer, data, axes.of_sample(buffer, data, False))


def _check_stored(
    guard: Guard, buffer: Any, data: Any, leading: Leading, partial: bool = False, listed: bool = False
) -> Any:
    steps, leading, repack = records.unpack(data, leading, records.root_of(guard.spec), listed)
    relabels = is_a(buffer, "HERReplayBuffer")
    view = views.Relabelled(records.path_of(buffer.goal_key)) if relabels else views.as_sampled
    layout = Layout(
        leading,
        view,
        ignore=views.ADDED,
        partial=partial,
        form=storages.form(buffer.storage),
        lists=storages.is_list(buffer.storage),
    )
    return repack(guard.sample_steps(steps, layout))


def _check_converted(guard: Guard, root: Field, data: Any, listed: bool, transform: Any) -> Any:
    guard.sample_rules.cannot_trace("its samples are transformed")
    guard.sample_rules.cannot_find_zeros("its samples are transformed")
    leading = records.named_axes(1 if listed else len(records.first_shape(data)))
    steps, rebuilt = records.unpack(data, leading, root, listed).records, transforms.rebuilt_keys(transform)
    found = [views.converted(step, root, rebuilt) for step in steps]
    for number, (record, layout) in enumerate(filter(None, found)):
        if number:  # the call is counted once
            guard.check(record, layout, "sample")
        else:
            guard.sample(record, layout, NO_ADAPTERS)
    if not all(found):
        guard.policy.note_unchecked("its samples have none of the spec's fields")
    return data
