"""What is expected of each agent, from the env's spaces and the user's spec."""

from __future__ import annotations

import collections
import functools
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from specguard.libraries import _envs
from specguard.libraries._spaces import of_space
from specguard.report import Path, SpecError
from specguard.spec import Field, Spec
from specguard.spec.editing import changed
from specguard.spec.field import child, walk
from specguard.spec.widening import also, as_float64

_T = TypeVar("_T")
#: An env may make new agents for ever.
_MOST_REMEMBERED = 8192


class Kind:
    """Agents of which the same is expected. There is one object for each kind, so they compare quickly."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        #: By role. A role is absent if its space has no counterpart in a spec.
        self.fields = fields
        action = fields.get("action")
        self.action_arrays: list[Path] = (
            [path for path, field in walk(action) if field.shape] if action else []
        )


class Agents:
    """Agents are looked up when they first appear, since an env need not list them beforehand."""

    def __init__(self, spec: Spec | None, names: Mapping[str, str], possible: Iterable[Any]) -> None:
        own = (spec and spec._sized.fields) or {}
        self._lenient = spec is None
        self._written = {role: own[name] for role, name in names.items() if name in own}
        self._names = set(map(str, possible))
        self._kinds: dict[tuple[Any, ...], Kind] = {}
        self._spaces: dict[int, tuple[Any, Field | None]] = {}
        self.known: dict[Any, Kind] = {}

    def meet(self, env: Any, live: Collection[Any]) -> bool:
        """Look up those that are new, and say whether there were any."""
        new = [agent for agent in live if agent not in self.known]
        if new and len(self.known) >= _MOST_REMEMBERED:
            self.known = {agent: self.known[agent] for agent in live if agent in self.known}
            self._spaces, self._kinds = {}, {}
        for agent in new:
            self.known[agent] = self._kind_of(env, agent)
        return bool(new)

    def _kind_of(self, env: Any, agent: Any) -> Kind:
        written = {role: self._written_for(role, str(agent)) for role in self._written}
        fields = self.declared(env, agent) | {role: field for role, field in written.items() if field}
        actions = _space(env, "action", agent)
        key = type(actions), *fields.items()
        if (kind := self._kinds.get(key)) is None:
            if "action" in fields:
                fields["action"] = _envs.accepted_actions(fields["action"], actions)
            fields["reward"] = as_float64(fields["reward"])
            fields |= {role: also(fields[role], "bool") for role in ("terminated", "truncated")}
            kind = self._kinds[key] = Kind(fields)
        return kind

    def declared(self, env: Any, agent: Any) -> dict[str, Field]:
        """By role, what the env's spaces say of one agent."""
        observation, action = (self._field(_space(env, kind, agent)) for kind in ("observation", "action"))
        fields = {
            "observation": observation,
            "next_observation": observation,
            "action": action,
            "reward": _reward(getattr(_space(env, "reward", agent), "shape", ())),
            "terminated": _envs.END_FLAG,
            "truncated": _envs.END_FLAG,
        }
        return {role: field for role, field in fields.items() if field is not None}

    def is_keyed(self, role: str, agent: str = "") -> bool:
        """Whether the spec's field is a group of agents. If not, it describes any one of them."""
        field = self._written.get(role)
        if field is None or field.each is not None:
            return True
        return any(name == agent or name in self._names for name in field.fields or ())

    def _written_for(self, role: str, agent: str) -> Field | None:
        field = self._written[role]
        return child(field, agent) if self.is_keyed(role, agent) else field

    def _field(self, space: Any) -> Field | None:
        if id(space) not in self._spaces:
            try:
                field = None if space is None else of_space(space, self._lenient)
            except SpecError:
                field = None
            self._spaces[id(space)] = space, field  # holding the space keeps its id from being used again
        return self._spaces[id(space)][1]


@functools.lru_cache(maxsize=16)
def _reward(shape: Any) -> Field:
    return Field(("float", "int"), shape)


def _space(env: Any, kind: str, agent: Any) -> Any:
    """None if the env has none to give. Asking must not warn or fail in a program that itself never asks."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return getattr(env, f"{kind}_space")(agent)
        except Exception:
            return None


def commonest(members: Mapping[str, _T]) -> tuple[_T | None, dict[str, _T]]:
    """What most of the members have, and those that have something else."""
    counts = collections.Counter(members.values())
    usual = max(counts, key=counts.__getitem__, default=None)
    return usual, {name: own for name, own in members.items() if own is not usual and own != usual}


def group_of(fields: Mapping[str, Field], optional: bool = False) -> Field:
    """A group for these agents. Those of the commonest form go under `each`, so that they may come and go."""
    usual, others = commonest(fields)
    return Field(
        fields={n: changed(f, optional=True) for n, f in others.items()} if optional else others, each=usual
    )
