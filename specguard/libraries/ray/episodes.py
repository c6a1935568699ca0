"""Buffers of `SingleAgentEpisode` and `MultiAgentEpisode`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from specguard.checking import Form, Layout
from specguard.guarding import Call, intercepts
from specguard.libraries.ray import limits
from specguard.libraries.ray.policies import DEFAULT, Part, PerPolicy, pairs, unchanged
from specguard.libraries.ray.views import View

_ATTRIBUTES = {"obs": "observations", "actions": "actions", "rewards": "rewards"}
#: Columns of a `SampleBatch` that an episode does without, so that one spec serves both.
_IMPLIED = frozenset({"new_obs", "terminateds", "truncateds", "eps_id", "t"})
#: What NumPy makes of plain scalars when steps are stacked.
_SCALARS = ((int, "int64"), (float, "float64"))
_INSERTED = View(absent=_IMPLIED, any_rewards=True)
_SAMPLED = _INSERTED._replace(raw_actions=True, summed_rewards=True, extras=True)
_ACROSS_STEPS = (
    *("done_flags", "continuity", "auto_reset", "step_order", "episode_ids"),
    *("filler_steps", "time_limit", "same_seed", "episode_bounds"),
)
_NO_TRANSITIONS = "an RLlib episode has no next observation, end flag or id for each step"


class EpisodeBuffer(PerPolicy):
    attributes = ("episodes",)
    optional = ("update_priorities",)

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("it joins the chunks of an episode, and a dropped one would leave a gap")
        for rule in _ACROSS_STEPS:
            self.guard.counters.cover_rule(rule, _NO_TRANSITIONS)
        self.guard.counters.note("across steps", f"the rules across steps are idle: {_NO_TRANSITIONS}")
        self.guard.sample_rules.cannot_trace("its samples are cut from episodes, and may be n-step returns")

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        return pairs(self._parts(buffer, list(buffer.episodes)))

    @intercepts
    def add(self, buffer: Any, call: Call, episodes: Any) -> Any:
        listed = list(episodes) if isinstance(episodes, list | tuple) else [episodes]
        limits.check_episodes(self.guard, buffer, call, listed)
        parts = self._parts(buffer, listed)
        return self.insert(parts, lambda new: call.using(episodes=_rebuilt(listed, parts, new) or episodes))

    @intercepts
    def update_priorities(self, buffer: Any, call: Call) -> Any:
        return call() if limits.update_passes(self.guard, buffer, call) else None

    @intercepts
    def sample(self, buffer: Any, call: Call) -> Any:
        result = call()
        if isinstance(result, list):
            parts = self._parts(buffer, result, sampled=True)
            return _rebuilt(result, parts, self.check_samples(parts)) or result
        if not isinstance(result, dict):
            return result
        if not _is_multi_agent(buffer):
            return self._sampled_columns(DEFAULT, result, ("batch", "time"), multi_agent=False)
        return {
            module: self._sampled_columns(str(module), one, ("batch",), True)
            for module, one in result.items()
        }

    @intercepts
    def set_state(self, buffer: Any, call: Call, state: Any) -> Any:
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        kind = MultiAgentEpisode if _is_multi_agent(buffer) else SingleAgentEpisode
        for saved in state["episodes"]:
            self.check_parts(self._parts(buffer, [kind.from_state(saved)]))
        return call()

    def _parts(self, buffer: Any, episodes: list[Any], sampled: bool = False) -> list[Part]:
        """One part for each agent of each episode, in the order of `_agents`."""
        multi_agent = _is_multi_agent(buffer)
        summed = sampled or any(map(_takes_turns, episodes))
        return [
            self._part(agent, multi_agent, sampled, summed)
            for episode in episodes
            for agent in _agents(episode).values()
        ]

    def _part(self, episode: Any, multi_agent: bool, sampled: bool, summed: bool) -> Part:
        policy = DEFAULT if not multi_agent or episode.module_id is None else str(episode.module_id)
        buffers, outputs = _buffers(episode), episode.extra_model_outputs
        view = (_SAMPLED if sampled else _INSERTED)._replace(
            policy=self.key(policy, buffers, multi_agent),
            raw_actions=sampled or "action_dist_inputs" in outputs or "action_logp" in outputs,
            summed_rewards=summed,
        )
        layout = Layout(
            (), view, ignore=frozenset(map(view.path, outputs)), partial=sampled, form=Form.RAGGED
        )
        if episode.is_numpy:
            # There is one observation more than there are steps, so the columns need not agree in length.
            return Part(
                policy, layout._replace(leading=(None,)), [{name: one.data for name, one in buffers.items()}]
            )
        columns = {name: one.data for name, one in buffers.items() if len(one.data)}
        # The last observation goes with the step before it.
        steps = [
            {name: column[min(t, len(column) - 1)] for name, column in columns.items()}
            for t in range(max(map(len, columns.values())))
        ]
        return Part(policy, layout._replace(scalars=() if sampled else _SCALARS), steps)

    def _sampled_columns(self, policy: str, columns: Any, leading: tuple[str, ...], multi_agent: bool) -> Any:
        row = {name: column for name, column in columns.items() if getattr(column, "dtype", None) != "O"}
        view = _SAMPLED._replace(policy=self.key(policy, columns, multi_agent))
        # RLlib leaves nested observations and actions in an array of objects, one for each step.
        steps = [
            {name: step}
            for name in ("obs", "actions")
            if name in columns.keys() - row
            for step in columns[name].flat
        ]
        nested = Part(policy, Layout((), view, partial=True, form=Form.RAGGED), steps)
        for record in nested.records:
            self.guard_of(policy).check(record, nested.layout, "sample")
        [[new]] = self.check_samples(
            [Part(policy, Layout(leading, view, partial=True, form=Form.RAGGED), [row])]
        )
        return columns if new is row else {**columns, **new}


def _is_multi_agent(buffer: Any) -> bool:
    return hasattr(buffer, "get_module_ids")


def _takes_turns(episode: Any) -> bool:
    """Whether an agent sits out a step. The rewards that it gets meanwhile are added to those of one of its own."""
    steps = getattr(episode, "env_t_to_agent_t", {}).values()
    return any(episode.SKIP_ENV_TS_TAG in list(own.data) for own in steps)


def _agents(episode: Any) -> dict[Any, Any]:
    """The single-agent episodes in `episode` that have taken a step."""
    agents = getattr(episode, "agent_episodes", {None: episode})
    return {
        name: agent for name, agent in agents.items() if hasattr(agent, "extra_model_outputs") and len(agent)
    }


def _buffers(episode: Any) -> dict[str, Any]:
    own = {name: getattr(episode, attribute) for name, attribute in _ATTRIBUTES.items()}
    return {**own, **{name: one for name, one in episode.extra_model_outputs.items() if name not in own}}


def _rebuilt(episodes: list[Any], parts: list[Part], rows: list[list[Any]]) -> list[Any] | None:
    """Copies of the episodes with the adapted data, or None if nothing was adapted."""
    if all(map(unchanged, parts, rows)):
        return None
    rest, result = iter(rows), []
    for episode in episodes:
        agents = {name: _with_rows(agent, next(rest)) for name, agent in _agents(episode).items()}
        if hasattr(episode, "agent_episodes"):
            episode = copy.copy(episode)
            episode.agent_episodes = {**episode.agent_episodes, **agents}
            result.append(episode)
        else:
            result.append(agents.get(None, episode))
    return result


def _with_rows(episode: Any, rows: list[Any]) -> Any:
    new = copy.copy(episode)
    new.extra_model_outputs = dict(episode.extra_model_outputs)
    for name, old in _buffers(episode).items():
        if name not in rows[0]:
            continue
        one = copy.copy(old)
        if episode.is_numpy:
            one.data = rows[0][name]
        elif not old.finalized:
            one.data = [row[name] for row in rows[: len(old.data)]]
        if name in _ATTRIBUTES:
            setattr(new, _ATTRIBUTES[name], one)
        else:
            new.extra_model_outputs[name] = one
    return new
