"""The priorities and the number of steps that a call brings to an RLlib buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from specguard.guarding import Call, Guard
from specguard.guarding.buffer_rules import capacity, priorities
from specguard.libraries._classes import is_a
from specguard.libraries.custom.priorities import as_in_library

_FIX = "ReplayBuffer(capacity={})"
#: These choose what to keep, keep everything, or hand new batches on whether or not they are kept.
_UNLIMITED = ("ReservoirReplayBuffer", "FifoReplayBuffer", "MultiAgentMixInReplayBuffer")


def _argument(call: Call, position: int, name: str) -> Any:
    return call.args[position] if position < len(call.args) else call.keywords.get(name)


def _passes(guard: Guard, buffer: Any, call: Call, name: str, given: Any, harms: priorities.Harms) -> bool:
    return priorities.check(guard, name, given, as_in_library(buffer, call, name, harms))


def update_passes(guard: Guard, buffer: Any, call: Call) -> bool:
    if is_a(buffer, "MultiAgentPrioritizedReplayBuffer"):  # it takes the absolute value
        pairs = _argument(call, 0, "prio_dict")
        own = pairs.values() if isinstance(pairs, Mapping) else ()
        errors = (pair[1] for pair in own if isinstance(pair, tuple | list) and len(pair) == 2)
        return all(_passes(guard, buffer, call, "td_errors", each, priorities.of_errors) for each in errors)
    if is_a(buffer, "PrioritizedEpisodeReplayBuffer"):  # it raises what is too low to 1e-12
        return _passes(
            guard, buffer, call, "priorities", _argument(call, 0, "priorities"), priorities.of_errors
        )
    given = _argument(call, 1, "priorities") if is_a(buffer, "PrioritizedReplayBuffer") else None
    return _passes(guard, buffer, call, "priorities", given, priorities.proportional)


def reads_weights(buffer: Any, batch: Any) -> bool:
    """Whether the buffer takes a new step's priority from the column `weights`."""
    return "weights" in batch and is_a(buffer, "MultiAgentPrioritizedReplayBuffer")


def batches_pass(guard: Guard, buffer: Any, call: Call, batches: Mapping[str, Any]) -> bool:
    weights = {}
    if is_a(buffer, "PrioritizedReplayBuffer") and not in_lockstep(buffer):
        weights = {"weight": call.keywords.get("weight")}
        if "weight" not in call.keywords:
            weights = {
                "weights": [dict.get(x, "weights") for x in batches.values() if reads_weights(buffer, x)]
            }
    if not all(_passes(guard, buffer, call, *pair, priorities.proportional) for pair in weights.items()):
        return False
    if buffer.storage_unit.value != "timesteps" or is_a(buffer, *_UNLIMITED) or _has_own_kind(buffer):
        return True
    return capacity.check(guard, max((x.count for x in batches.values()), default=0), buffer.capacity, _FIX)


def in_lockstep(buffer: Any) -> bool:
    return getattr(getattr(buffer, "replay_mode", None), "value", "") == "lockstep"


def _has_own_kind(buffer: Any) -> bool:
    """Whether a multi-agent buffer was told what to keep each policy's steps in, which may be a reservoir."""
    config = getattr(buffer, "underlying_buffer_config", None) or {}
    kind = config.get("type", "ReplayBuffer")
    return in_lockstep(buffer) or any(name in getattr(kind, "__name__", str(kind)) for name in _UNLIMITED)


def check_episodes(guard: Guard, buffer: Any, call: Call, episodes: list[Any]) -> None:
    """These buffers refuse `on_violation="drop"`, so there is no verdict to return."""
    if is_a(buffer, "PrioritizedEpisodeReplayBuffer"):
        _passes(guard, buffer, call, "weight", _argument(call, 1, "weight"), priorities.proportional)
    steps = [len(episode) for episode in episodes if hasattr(episode, "id_")]
    # It always keeps one episode, however long.
    capacity.check(guard, sum(steps) if len(steps) > 1 else 0, buffer.capacity, f"Episode{_FIX}")
