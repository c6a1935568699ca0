"""The spec as RLlib's conventions change it."""

from __future__ import annotations

from typing import NamedTuple

from specguard.arrays import dtypes
from specguard.report import Path
from specguard.spec import Field
from specguard.spec.editing import changed, map_arrays, unbounded
from specguard.spec.widening import also

#: Columns that rollout workers, policies and buffers add.
ADDED = frozenset(
    {
        *("eps_id", "t", "unroll_id", "env_id", "agent_index", "agent_id", "module_id"),
        *("weights", "batch_indexes", "prev_actions", "prev_rewards"),
        *("action_logp", "action_prob", "action_dist_inputs", "vf_preds", "q_values"),
    }
)
#: Columns that are left out of every record, as they are no arrays with a row for each step.
UNREAD = frozenset({"infos", "seq_lens"})
_NARROWED = {"int64": "int32", "float64": "float32"}


class View(NamedTuple):
    """It compares by value, so that equal layouts share a checker."""

    #: The policy under whose name the spec has the columns, if it is divided by policy.
    policy: str | None = None
    #: Columns that this form of the data does not have.
    absent: frozenset[str] = frozenset()
    #: A policy's continuous actions are stored as it drew them, before they are scaled and clipped.
    raw_actions: bool = False
    #: Sequences are filled up with zeros.
    padded: bool = False
    #: Episodes keep rewards as the environment gave them, and make float64 of Python's floats.
    any_rewards: bool = False
    #: Rewards may be sums: over n steps in a sample, or over the steps between two turns of an agent.
    summed_rewards: bool = False
    extras: bool = False

    def __call__(self, root: Field) -> Field:
        if self.policy is None:
            return self._columns(root)
        own = (root.fields or {}).get(self.policy, root.each)
        return changed(root, each=None, fields={} if own is None else {self.policy: self._columns(own)})

    def path(self, column: str) -> Path:
        return (column,) if self.policy is None else (self.policy, column)

    def _columns(self, group: Field) -> Field:
        if group.fields is None:
            return group
        fields = {name: field for name, field in group.fields.items() if name not in self.absent | UNREAD}
        if self.raw_actions and "actions" in fields:
            fields["actions"] = map_arrays(fields["actions"], _without_float_bounds)
        for name in fields.keys() & {"actions", "prev_actions"}:
            fields[name] = map_arrays(fields[name], _as_drawn)
        if self.summed_rewards and "rewards" in fields:
            fields["rewards"] = unbounded(fields["rewards"])
        if self.any_rewards and "rewards" in fields:
            fields["rewards"] = map_arrays(fields["rewards"], _any_width)
        group = changed(group, fields=fields, extra="allow" if self.extras else group.extra)
        return unbounded(group) if self.padded else group


def _without_float_bounds(array: Field) -> Field:
    continuous = any(name in dtypes.FLOAT_MAX for name in dtypes.members(array.dtype or ()))
    return unbounded(array) if continuous else array


def _as_drawn(array: Field) -> Field:
    """RLlib narrows what a policy draws to 32 bits, whatever the action space says."""
    return also(array, *(_NARROWED[name] for name in array.dtype or () if name in _NARROWED))


def _any_width(array: Field) -> Field:
    return changed(array, dtype=tuple(dict.fromkeys((*(array.dtype or ()), "float64", "float32", "int64"))))
