"""The guard of a parallel environment.

The actions of a step count as an insert, and are checked before the env sees them. What `reset` and `step` return
counts as a sample. Each field is a group with a key for each agent.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from specguard.checking import Layout
from specguard.guarding import Call, intercepts
from specguard.libraries import _envs
from specguard.libraries._spaces import strays
from specguard.libraries.pettingzoo.agents import Agents, Kind, commonest, group_of
from specguard.report import Report, Violation
from specguard.spec import Field, Spec
from specguard.spec.editing import changed

_OUTCOME = ("next_observation", "reward", "terminated", "truncated")
#: The agents whose spaces are read when the guard is built, and the layouts that are kept.
_MOST_DECLARED, _MOST_LAYOUTS = 256, 48
_ANY_GROUP = Field(fields={}, extra="allow")
_LEFT_OUT = "Fix: return a value for every agent in env.agents, and for each that has ended in this step."
_VANISHED = (
    "A learner never hears that this agent's episode has ended, and bootstraps from its last step.\n"
    "Fix: set its terminated or truncated in the step in which it leaves env.agents."
)


class ParallelEnv(_envs.EnvInterceptor):
    def setup(self, env: Any) -> None:
        super().setup(env)
        given = self.guard.settings.spec
        self._names = _envs.field_names(given)
        listed = getattr(env, "possible_agents", None)
        possible = list(itertools.islice(() if listed is None else listed, _MOST_DECLARED))
        self._agents = Agents(given, self._names, possible)
        #: By the roles of a record and the keys in it; and by the kinds of those keys, which many such have alike.
        self._by_keys: dict[Any, Layout] = {}
        self._by_kinds: dict[Any, Layout] = {}
        self.guard.declare(self._declared(env, possible, given), "the spaces")

    def _declared(self, env: Any, possible: list[Any], given: Spec | None) -> Spec:
        own = (given and given._sized.fields) or {}
        # A spec need not repeat what the spaces say, and may serve a buffer too.
        fields = {name: own[name] for name in (*_envs.BUFFER_FIELDS, *self._names.values()) if name in own}
        spaces = {str(agent): self._agents.declared(env, agent) for agent in possible}
        for role, name in self._names.items():
            found = {agent: known[role] for agent, known in spaces.items() if role in known}
            if given is None:
                shared = _envs.END_FLAG if role in ("terminated", "truncated") else None
                whole = found and len(found) == len(spaces)
                fields[name] = (
                    group_of(found, optional=True) if whole else Field(each=shared) if shared else _ANY_GROUP
                )
            elif found and name in own and self._agents.is_keyed(role):
                members = {agent: changed(field, optional=True) for agent, field in found.items()}
                fields[name] = Field(fields=members, extra="allow")
            elif found and name in own:
                fields[name] = next(iter(found.values()))
        return Spec(fields, roles=None if given else self._names)

    @intercepts
    def reset(self, env: Any, call: Call) -> Any:
        result = call()
        if not _envs.check_result(self.guard, result, 2, "PettingZoo"):
            return result
        live, name = self._live(env), self._names["observation"]
        record = {name: result[0]}
        layout = self._layout(("observation",), record)
        new = self.guard.sample(record, layout)
        self._warn(list(_left_out(record, live)), record, layout)
        return result if new is record else (new[name], result[1])

    @intercepts
    def step(self, env: Any, call: Call, actions: Any) -> Any:
        live, name = self._live(env), self._names["action"]
        record = {name: self._taken(actions, live)}

        def run(new: Any) -> Any:
            if new is record:
                return call()
            adapted = {agent: x for agent, x in new[name].items() if x is not record[name][agent]}
            return call.using(actions={**actions, **adapted})

        result = self.guard.insert(record, self._layout(("action",), record), run)
        return (
            self._outcome(env, result, live)
            if _envs.check_result(self.guard, result, 5, "PettingZoo")
            else result
        )

    def _live(self, env: Any, before: Collection[Any] = ()) -> dict[Any, None]:
        """A copy of the env's agents, which it changes in place. Before the first reset there may be none."""
        agents = getattr(env, "agents", None)
        live = dict.fromkeys(() if agents is None else agents)
        if self._agents.meet(env, (*before, *live)):
            self._by_keys = {}
        return live

    def _taken(self, actions: Any, live: Collection[Any]) -> Any:
        """The actions that the env reads. Loops often pass one, or None, for an agent that has ended."""
        if not isinstance(actions, Mapping):
            return actions
        taken = {agent: x for agent, x in actions.items() if x is not None and agent in live}
        for agent, x in taken.items():
            if not isinstance(x, np.ndarray | np.generic | int):
                taken[agent] = _envs.with_arrays(x, self._agents.known[agent].action_arrays)
        return taken

    def _outcome(self, env: Any, result: Any, before: dict[Any, None]) -> Any:
        obs, rewards, terminated, truncated, info = result
        if isinstance(rewards, Mapping):
            rewards = {agent: _envs.as_reward(reward) for agent, reward in rewards.items()}
        names, live = [self._names[role] for role in _OUTCOME], self._live(env, before)
        record = dict(zip(names, (obs, rewards, terminated, truncated), strict=True))
        layout = self._layout(_OUTCOME, record)
        new = self.guard.sample(record, layout)
        if live == before:
            found = list(_left_out(record, live))
        else:  # a new agent needs only an observation, and one that has ended only its last reward
            stayed = [agent for agent in live if agent in before]
            owed = (live, before, stayed, stayed)
            found = [
                v for name, own in zip(names, owed, strict=True) for v in _left_out({name: record[name]}, own)
            ]
            vanished = list(self._vanished(before, live, terminated, truncated))
            found = [v for v in found if all(v.path[1] != other.path[1] for other in vanished)] + vanished
        self._warn(found, record, layout)
        if new is record:
            return result
        return (
            *(old if new[n] is record[n] else new[n] for n, old in zip(names, result, strict=False)),
            info,
        )

    def _vanished(self, before: Collection[Any], live: Collection[Any], *flags: Any) -> Iterator[Violation]:
        """The agents that have left with neither end flag."""
        gone = [agent for agent in before if agent not in live]
        if gone and self.guard.runs("episode_bounds") and all(isinstance(own, Mapping) for own in flags):
            for agent in gone:
                if not any(_is_set(own.get(key)) for own in flags for key in (agent, "__all__")):
                    path, problem = (
                        (self._names["terminated"], str(agent)),
                        "no end flag for an agent that has left",
                    )
                    expected = "terminated or truncated"
                    yield Violation(
                        "trajectory", path, expected, "neither", _VANISHED, None, problem, "episode_bounds"
                    )

    def _warn(self, found: list[Violation], record: Any, layout: Layout) -> None:
        if found:
            title = f"{self.guard.policy.subject} does not keep to PettingZoo's parallel API"
            self.guard.apply_policy(Report(warnings=tuple(found)), record, layout, "sample", title=title)

    def _layout(self, roles: tuple[str, ...], record: dict[str, Any]) -> Layout:
        """The layout for the agents in this record. Other keys, such as "common" or "__all__", are ignored."""
        members = [tuple(x) if isinstance(x, Mapping) else () for x in record.values()]
        keys = (roles, *members)
        if (layout := self._by_keys.get(keys)) is None:
            if len(self._by_keys) > 64 * _MOST_LAYOUTS or len(self._by_kinds) > _MOST_LAYOUTS:
                self._by_keys, self._by_kinds = {}, {}
            known = self._agents.known
            kinds = {
                role: {str(key): known.get(key) for key in own}
                for role, own in zip(roles, members, strict=True)
            }
            alike = tuple(_without_names(role, own) for role, own in kinds.items())
            if (layout := self._by_kinds.get(alike)) is None:
                layout = self._by_kinds[alike] = self._layout_of(kinds)
            self._by_keys[keys] = layout
        return layout

    def _layout_of(self, kinds: Mapping[str, Mapping[str, Kind | None]]) -> Layout:
        fields, ignored = {}, set()
        for role, members in kinds.items():
            name = self._names[role]
            found = {key: kind.fields[role] for key, kind in members.items() if kind and role in kind.fields}
            fields[name] = group_of(found)
            ignored |= {(name, key) for key in members if key not in found}
            if unknown := [(name, key) for key, kind in members.items() if kind and key not in found]:
                self.guard.policy.note_unchecked(_envs.NO_FIELD, unknown)
        root = Field(fields=fields)
        observations = self._names["observation"], self._names["next_observation"]
        doubts = None if self.guard.settings.spec else strays(root, *observations)
        return Layout(
            view=lambda own: changed(root, device=own.device), ignore=frozenset(ignored), doubts=doubts
        )


def _without_names(role: str, members: Mapping[str, Kind | None]) -> tuple[Any, ...]:
    """All that decides the layout of one role's group. The names of the commonest agents do not."""
    fields = {key: kind.fields[role] for key, kind in members.items() if kind and role in kind.fields}
    usual, others = commonest(fields)
    return role, usual, frozenset(others.items()), frozenset(members.keys() - fields.keys())


def _is_set(flag: Any) -> bool:
    return bool(flag.any() if hasattr(flag, "any") else flag)


def _left_out(record: Mapping[str, Any], agents: Collection[Any]) -> Iterator[Violation]:
    for name, values in record.items():
        for agent in agents if isinstance(values, Mapping) else ():
            if agent not in values:
                problem = "no value for a live agent"
                yield Violation(
                    "missing_field", (name, str(agent)), "a value", "nothing", _LEFT_OUT, None, problem
                )
