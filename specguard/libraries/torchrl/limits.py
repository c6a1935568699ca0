"""The priorities and the number of rows that a call brings to a TorchRL buffer."""

from __future__ import annotations

import math
from typing import Any

from specguard.guarding import Call, Guard
from specguard.guarding.buffer_rules import priorities
from specguard.libraries._classes import is_a
from specguard.libraries.custom.priorities import as_in_library, would_harm
from specguard.libraries.torchrl import records


def _sampler(buffer: Any) -> Any:
    """The sampler that takes priorities, if there is one. With `sync=False` it is kept apart."""
    sampler = buffer.prioritized_sampler if vars(buffer).get("_sync") is False else buffer.sampler
    return sampler if is_a(sampler, "PrioritizedSampler") else None


def _harms_sampler(buffer: Any, kind: priorities.Kind) -> bool:
    """TorchRL raises each priority to a power as it comes. A user's own sampler may do otherwise."""
    if (sampler := _sampler(buffer)) is None:
        return False
    is_own = not type(sampler).update_priority.__module__.startswith("torchrl.")
    return not is_own or would_harm(sampler, "update_priority", "priority", kind)


def harms(buffer: Any, call: Call) -> priorities.Harms:
    return as_in_library(buffer, call, "priority", lambda kind: _harms_sampler(buffer, kind))


def priority_in(buffer: Any, data: Any) -> Any:
    """The entry of an insert that a prioritised `TensorDictReplayBuffer` takes as its priority, or None."""
    key = vars(buffer).get("priority_key")
    return None if key is None or _sampler(buffer) is None else records.entry(data, *records.path_of(key))


def priority_passes(guard: Guard, buffer: Any, data: Any) -> bool:
    if (given := priority_in(buffer, data)) is None:
        return True
    # Several values for one row are reduced to one, which may be positive although some are not.
    is_reduced = given.numel() > math.prod(data.batch_size[: buffer.storage.ndim])
    return priorities.check(
        guard,
        ".".join(records.path_of(buffer.priority_key)),
        given,
        lambda kind: not (is_reduced and kind == "negative") and _harms_sampler(buffer, kind),
    )


def rows_and_capacity(buffer: Any, rows: Any, listed: bool) -> tuple[int, int]:
    """Both as `max_size` counts them. A writer that chooses which rows to keep has no limit."""
    storage = buffer.storage
    shape = list(
        (len(rows), *records.first_shape(next(iter(rows), None))) if listed else records.first_shape(rows)
    )
    if len(shape) <= buffer.dim_extend or not is_a(buffer.writer, "RoundRobinWriter"):
        return 0, 0
    shape[0], shape[buffer.dim_extend] = shape[buffer.dim_extend], shape[0]
    count, streams = math.prod(shape[: storage.ndim]), max(math.prod(shape[1 : storage.ndim]), 1)
    return count, -(-storage.max_size // streams) * streams  # the storage rounds up to whole rows
