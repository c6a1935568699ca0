"""The `Transition` objects that both buffers take, and the arrays that hold their fields."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

#: By field, the names that the storage has given its array. The fields are named as in a transition.
_ARRAYS = {
    **{
        name: (name,) for name in ("observations", "privileged_observations", "actions", "privileged_actions")
    },
    **{name: (name,) for name in ("rewards", "dones", "values", "actions_log_prob", "rnd_state")},
    "action_mean": ("mu",),
    "action_sigma": ("sigma",),
    **{name: (name,) for name in ("distribution_params", "returns", "advantages")},
}
#: These are computed in the storage, and come through no insert.
COMPUTED = ("returns", "advantages")
HIDDEN = "hidden_states"
#: The arrays of these are made once a transition has brought them.
LATER = ("distribution_params", HIDDEN)
_NETWORKS = {
    "actor": ("saved_hidden_state_a", "saved_hidden_states_a"),
    "critic": ("saved_hidden_state_c", "saved_hidden_states_c"),
}


def arrays(storage: Any) -> dict[str, Any]:
    """What a rollout storage has allocated, by field. Each array leads with time and env."""
    found = {name: _first(storage, names) for name, names in _ARRAYS.items()}
    if not hasattr(storage, "training_type"):  # before 2.3, a transition had another name for these
        found["critic_observations"] = found.pop("privileged_observations")
    saved = {network: _first(storage, names) for network, names in _NETWORKS.items()}
    found[HIDDEN] = {
        network: tuple(state.transpose(1, 2) if state.ndim == 4 else state for state in states)
        for network, states in saved.items()
        if states is not None
    } or None
    return {name: array for name, array in found.items() if array is not None}


def hidden_states(transition: Any) -> dict[str, Any]:
    """The states of the recurrent networks, with the env's axis first. The networks put the layer's first."""
    given = getattr(transition, HIDDEN, None) or ()
    return {
        network: tuple(map(_swapped, state if isinstance(state, tuple) else (state,)))
        for network, state in zip(_NETWORKS, given, strict=False)
        if state is not None
    }


def with_changes(transition: Any, record: Mapping[str, Any], new: Mapping[str, Any]) -> Any:
    """A transition with what the adapters made of its record. The program's own is left as it is."""
    changes = {name: value for name, value in new.items() if value is not record.get(name)}
    if HIDDEN in changes:
        states = changes[HIDDEN]
        changes[HIDDEN] = tuple(
            tuple(map(_swapped, states[network])) if network in states else None for network in _NETWORKS
        )
    if changes:
        transition = copy.copy(transition)
        for name, value in changes.items():
            object.__setattr__(transition, name, value)
    return transition


def _first(storage: Any, names: tuple[str, ...]) -> Any:
    return next((array for name in names if (array := getattr(storage, name, None)) is not None), None)


def _swapped(state: Any) -> Any:
    return state.transpose(0, 1) if getattr(state, "ndim", 0) == 3 else state
