"""What RLlib's own env runners and episodes hand to a buffer. A runner is a local object: Ray is never started."""

import numpy as np
import pytest
import ray
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import replay_buffers as rl
from ray.rllib.utils.compression import pack

import specguard
from specguard import Field, Spec, ValidationError

SPEC = Spec(
    {"obs": "float32[4]", "actions": Field("int64", min=0, max=1), "rewards": Field("float32", max=1)}
)


@pytest.fixture(autouse=True)
def _ray_is_never_started(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
    yield
    assert not ray.is_initialized()


@pytest.mark.parametrize("spec", [SPEC, None], ids=["spec", "no spec"])
def test_random_actions_are_int64_and_a_policys_are_int32(spec):
    runner = SingleAgentEnvRunner(config=DQNConfig().environment("CartPole-v1"))
    buffer = specguard.guard(rl.PrioritizedEpisodeReplayBuffer(1000), spec)
    for warming_up in (True, False):
        buffer.add(runner.sample(num_episodes=2, random_actions=warming_up))
    buffer.sample(16, n_step=1)
    assert {episode.get_actions().dtype.name for episode in buffer.episodes} == {"int32", "int64"}


@pytest.mark.parametrize(("action", "code"), [(np.int32(2), "bounds"), (np.float32(1), "dtype")])
def test_narrow_actions_are_still_checked(action, code):
    batch = SampleBatch(obs=np.zeros((1, 4), "f"), actions=np.array([action]), rewards=np.ones(1, "f"))
    with pytest.raises(ValidationError, match=code):
        specguard.guard(rl.ReplayBuffer(9), SPEC).add(batch)


@pytest.mark.parametrize("compress", [lambda x: x, pack, lambda x: np.array([pack(row) for row in x])])
def test_text_is_not_taken_for_a_compressed_observation(compress):
    def batch(value):
        obs = {"mission": np.array(["go left"] * 2), "x": compress(np.full((2, 3), value))}
        return SampleBatch(rewards=np.ones(2), obs=obs)

    buffer = specguard.guard(rl.FifoReplayBuffer())
    buffer.add(batch(1.0))
    with pytest.raises(ValidationError, match=r"(?s)non_finite.*obs\.x"):
        buffer.add(batch(np.nan))


def test_rewards_have_no_bounds_only_where_they_are_summed_between_turns():
    def episode(*steps):
        made, seen = MultiAgentEpisode(agent_module_ids={"a": "a", "b": "b"}), np.ones(4, "f")
        made.add_env_reset(observations={"a": seen})
        for actor, observer, reward in steps:
            made.add_env_step({observer: seen.copy()}, {actor: np.int64(0)}, {"a": reward})
        return made

    buffer = specguard.guard(rl.MultiAgentEpisodeReplayBuffer(100), SPEC)
    buffer.add(episode(("a", "b", 1.0), ("b", "a", 1.0)))
    assert buffer.episodes[0].agent_episodes["a"].get_rewards() == [2]
    with pytest.raises(ValidationError, match="non_finite"):
        buffer.add(episode(("a", "b", np.nan), ("b", "a", 1.0)))
    with pytest.raises(ValidationError, match="bounds"):
        buffer.add(episode(("a", "a", 2.0)))


def nested_episode(value):
    observations = [{"x": np.full(2, value, "f"), "cell": step} for step in range(3)]
    return SingleAgentEpisode(
        observations=observations, actions=[0, 1], rewards=[0.5, 1], len_lookback_buffer=0
    )


def test_nested_observations_are_checked_in_a_sample():
    buffer = specguard.guard(rl.EpisodeReplayBuffer(9))
    buffer.add(nested_episode(1))
    buffer.sample(2, batch_length_T=3)
    for obs in buffer.episodes[0].get_observations():
        obs["x"][0] = np.nan
    with pytest.raises(ValidationError, match=r"(?s)non_finite.*obs\.x"):
        buffer.sample(2, batch_length_T=3)


def test_a_state_that_is_loaded_before_any_insert_is_searched_for_nan():
    source, buffer = rl.EpisodeReplayBuffer(9), specguard.guard(rl.EpisodeReplayBuffer(9))
    source.add(nested_episode(np.nan))
    with pytest.raises(ValidationError, match="non_finite"):
        buffer.set_state(source.get_state())
    assert not buffer.episodes
