"""RLlib's buffers, for the conformance suite. They work without a cluster, and Ray is never started."""

import numpy as np
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import replay_buffers

from specguard import Spec
from tests.support.conformance import Subject


class Batches(Subject):
    leading = (2,)
    can = Subject.can | {"references", "save", "torch"}
    buffer = "ReplayBuffer"

    def cls(self):
        return getattr(replay_buffers, self.buffer)

    def build(self, cls, obs):
        return cls(100)

    def spec(self, obs):
        return Spec({"obs": obs, "actions": "int64", "rewards": "float32"})

    def record(self, obs):
        actions, rewards = np.ones(self.leading, np.int64), np.full(self.leading, 0.5, np.float32)
        return {"obs": obs, "actions": actions, "rewards": rewards}

    def insert(self, buffer, record):
        buffer.add(SampleBatch(record))

    def held(self, buffer):
        return [np.asarray(item["obs"][0]) for item in buffer._storage]

    def sample(self, buffer):
        return buffer.sample(4, beta=0.5)

    def saved_and_loaded(self, buffer, obs, folder):
        new = self.guarded(obs)
        new.set_state(buffer.get_state())
        return new


class Prioritized(Batches):
    buffer = "PrioritizedReplayBuffer"


class Reservoir(Batches):
    buffer = "ReservoirReplayBuffer"


class MultiAgent(Batches):
    # It copies its batches, and holds a local function, which pickle refuses.
    can = Batches.can - {"references", "pickle"}
    buffer = "MultiAgentReplayBuffer"

    def insert(self, buffer, record):
        buffer.add(SampleBatch(record).as_multi_agent("red"))

    def held(self, buffer):
        return [row for inner in buffer.replay_buffers.values() for row in Batches.held(self, inner)]

    def sample(self, buffer):
        return buffer.sample(4)


class MultiAgentPrioritized(MultiAgent):
    buffer = "MultiAgentPrioritizedReplayBuffer"


class Episodes(Batches):
    """Episodes of one step, still in lists."""

    leading = ()
    can = frozenset({"save", "sample", "contents", "rows", "torch", "pickle"})
    buffer = "EpisodeReplayBuffer"

    def episode(self, record):
        columns = {
            "observations": [record["obs"]] * 2,
            "actions": [record["actions"]],
            "rewards": [record["rewards"]],
        }
        return SingleAgentEpisode(**columns, terminated=True, len_lookback_buffer=0)

    def insert(self, buffer, record):
        buffer.add(self.episode(record))

    def held(self, buffer):
        return [np.asarray(episode.get_observations(0)) for episode in buffer.episodes]

    def sample(self, buffer):
        return buffer.sample(4, batch_length_T=3)


class PrioritizedEpisodes(Episodes):
    buffer = "PrioritizedEpisodeReplayBuffer"

    def sample(self, buffer):
        return buffer.sample(4, n_step=1)


class MultiAgentEpisodes(PrioritizedEpisodes):
    # A MultiAgentEpisode copies what it is given, which fails on a tensor with a graph.
    can = Episodes.can - {"pickle", "torch"}
    buffer = "MultiAgentEpisodeReplayBuffer"

    def episode(self, record):
        episode = MultiAgentEpisode(agent_module_ids={"a": "red"})
        episode.add_env_reset(observations={"a": record["obs"]})
        step = {"observations": record["obs"], "actions": record["actions"], "rewards": 0.5}
        episode.add_env_step(
            **{name: {"a": value} for name, value in step.items()}, terminateds={"__all__": True}
        )
        return episode

    def held(self, buffer):
        return [np.asarray(episode.agent_episodes["a"].get_observations(0)) for episode in buffer.episodes]


class MultiAgentPrioritizedEpisodes(MultiAgentEpisodes):
    buffer = "MultiAgentPrioritizedEpisodeReplayBuffer"
