"""RLlib's conventions, on its real buffers. Nothing here starts Ray."""

import contextlib
import copy
import random

import gymnasium
import numpy as np
import pytest
import ray
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch, concat_samples
from ray.rllib.utils import replay_buffers as rl
from ray.rllib.utils.replay_buffers.fifo_replay_buffer import FifoReplayBuffer

import specguard
from specguard import Field, Spec, SpecWarning, ValidationError
from specguard.checking import Checker
from specguard.guarding.api import contents

ROLES = {
    "observation": "obs",
    "next_observation": "new_obs",
    "reward": "rewards",
    "terminated": "terminateds",
    "truncated": "truncateds",
}
with_and_without_a_spec = pytest.mark.parametrize("given", [True, False], ids=["spec", "no spec"])
environments = pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])


@pytest.fixture(autouse=True)
def _ray_is_never_started():
    yield
    assert not ray.is_initialized()


@contextlib.contextmanager
def rejected(code, *path):
    with pytest.raises(ValidationError) as caught:
        yield caught
    assert (code, path) in [(fault.code, fault.path) for fault in caught.value.report.violations]


def spec_of(name):
    env = gymnasium.make(name)
    obs, actions = (specguard.as_spec(space).root for space in (env.observation_space, env.action_space))
    flags = {"terminateds": "bool", "truncateds": "bool"}
    return Spec({"obs": obs, "new_obs": obs, "actions": actions, "rewards": "float32", **flags}, roles=ROLES)


def chunks(name, numpy=False, count=12):
    """Episodes in chunks of up to four steps, as an env runner hands them over."""
    env = gymnasium.make(name, max_episode_steps=10)
    env.action_space.seed(0)
    episode, continuous = None, isinstance(env.action_space, gymnasium.spaces.Box)
    for number in range(count):
        if episode is None:
            episode = SingleAgentEpisode(str(number))
            episode.add_env_reset(*env.reset(seed=number))
        while len(episode) < 4 and not episode.is_done:
            action = env.action_space.sample()
            obs, reward, terminated, truncated, info = env.step(action)
            drawn = action * 3 if continuous else action  # a policy's draw, before it is scaled and clipped
            outputs = {"action_logp": np.float32(-1)}
            ends = {"terminated": terminated, "truncated": truncated}
            episode.add_env_step(obs, drawn, reward, info, **ends, extra_model_outputs=outputs)
        following = None if episode.is_done else episode.cut(len_lookback_buffer=1)
        yield episode.to_numpy() if numpy else episode
        episode = following


def fragment(episode):
    obs, length = episode.get_observations(), len(episode)
    last = np.arange(length) == length - 1
    return SampleBatch(
        obs=obs[:-1].copy(),
        new_obs=obs[1:].copy(),
        actions=episode.get_actions(),
        rewards=episode.get_rewards().astype(np.float32),
        terminateds=last & episode.is_terminated,
        truncateds=last & episode.is_truncated,
        infos=episode.get_infos()[1:],
        action_logp=episode.get_extra_model_outputs("action_logp"),
        eps_id=np.full(length, int(episode.id_)),
        t=np.arange(length) + episode.t_started,
        agent_index=np.zeros(length, np.int64),
    )


def columns(batch):
    """RLlib numbers its unrolls with a counter for the whole process."""
    batches = batch.as_multi_agent().policy_batches
    return {
        policy: {name: list(one[name]) for name in one if name != "unroll_id"}
        for policy, one in batches.items()
    }


def faults(buffer, spec):
    parts = list(contents(buffer, spec))
    assert parts
    return [fault for part in parts for fault in Checker(spec).check(*part).report.violations]


BATCH_BUFFERS = {
    "timesteps": lambda: rl.ReplayBuffer(30),
    "fragments": lambda: rl.ReplayBuffer(30, "fragments"),
    "prioritised": lambda: rl.PrioritizedReplayBuffer(30),
    "fifo": FifoReplayBuffer,
    "multi-agent": lambda: rl.MultiAgentPrioritizedReplayBuffer(30),
    "lockstep": lambda: rl.MultiAgentReplayBuffer(30, "fragments", replay_mode="lockstep"),
    "mix-in": lambda: rl.MultiAgentMixInReplayBuffer(30),
}


@with_and_without_a_spec
@environments
@pytest.mark.parametrize("kind", BATCH_BUFFERS)
def test_rollouts_give_the_same_samples_as_without_a_guard(kind, name, given):
    def run(buffer):
        random.seed(0)
        fragments = [fragment(episode) for episode in chunks(name, numpy=True)]
        for at in range(0, len(fragments), 3):
            buffer.add(concat_samples(fragments[at : at + 3]))
        return columns(buffer.sample(4, **({"beta": 0.5} if kind == "prioritised" else {})))

    guarded = specguard.guard(BATCH_BUFFERS[kind](), spec_of(name) if given else None)
    np.testing.assert_equal(run(guarded), run(BATCH_BUFFERS[kind]()))
    assert (specguard.stats(guarded).inserts, specguard.stats(guarded).samples) == (4, 1)
    assert not faults(guarded, spec_of(name))


@with_and_without_a_spec
@environments
@pytest.mark.parametrize("numpy", [False, True], ids=["lists", "numpy"])
@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (rl.EpisodeReplayBuffer, {"sample_episodes": True, "n_step": 3, "batch_length_T": 0}),
        (rl.EpisodeReplayBuffer, {"sample_episodes": True, "n_step": 1, "batch_length_T": 3, "lookback": 1}),
        (rl.EpisodeReplayBuffer, {"batch_length_T": 5}),
        (rl.PrioritizedEpisodeReplayBuffer, {"n_step": 2, "beta": 0.5, "to_numpy": True}),
    ],
    ids=["n-step", "sequences", "columns", "prioritised"],
)
def test_episodes_give_the_same_samples_as_without_a_guard(kind, how, numpy, name, given):
    def run(buffer):
        buffer.rng = np.random.default_rng(0)
        for episode in chunks(name, numpy):
            buffer.add([episode])
        sample = buffer.sample(6, **how)
        if isinstance(sample, dict):
            return sample
        return [(one.get_observations(), one.get_actions(), one.get_rewards()) for one in sample]

    guarded = specguard.guard(kind(100), spec_of(name) if given else None)
    np.testing.assert_equal(run(guarded), run(kind(100)))
    assert (specguard.stats(guarded).inserts, specguard.stats(guarded).samples) == (12, 1)
    assert not faults(guarded, spec_of(name))


SPEC = Spec({"obs": Field("float32[2]", min=1, max=9), "actions": "int64", "rewards": "float32"})


def batch(rows=4, size=2, value=1, dtype=np.float32, **more):
    obs = np.full((rows, size), value, dtype)
    return SampleBatch(obs=obs, actions=np.zeros(rows, np.int64), rewards=np.ones(rows, np.float32), **more)


def episode_of(*observations, reward=1.0, action=0, **more):
    steps = len(observations) - 1
    return SingleAgentEpisode(
        observations=list(observations),
        actions=[action] * steps,
        rewards=[reward] * steps,
        len_lookback_buffer=0,
        **more,
    )


ONES = np.ones(2, np.float32)
RECURRENT = Spec({**SPEC.root.fields, "state_in_0": "float32[8]"})


@pytest.mark.parametrize("spec", [RECURRENT, SPEC, None], ids=["declared", "undeclared", "no spec"])
@pytest.mark.parametrize("sequences", [{}, {"seq_lens": [3, 1]}], ids=["per step", "per sequence"])
def test_a_recurrent_state_with_zero_rows_has_the_wrong_shape(spec, sequences):
    buffer = specguard.guard(rl.ReplayBuffer(30, "sequences" if sequences else "timesteps"), spec)
    with rejected("shape", "state_in_0"):
        buffer.add(batch(state_in_0=np.zeros((0, 8), np.float32), **sequences))
    assert len(buffer) == 0
    buffer.add(batch(state_in_0=np.zeros((2 if sequences else 4, 8), np.float32), **sequences))
    assert buffer.sample(3)["state_in_0"].shape == (3, 8)


def test_a_state_for_each_sequence_is_checked_if_it_is_declared():
    with rejected("non_finite", "state_in_0"):
        specguard.guard(rl.ReplayBuffer(30, "sequences"), RECURRENT).add(
            batch(state_in_0=np.full((2, 8), np.nan, np.float32), seq_lens=[3, 1])
        )


def test_the_zeros_that_pad_a_sequence_are_not_out_of_bounds():
    buffer = specguard.guard(rl.MultiAgentReplayBuffer(30, "sequences", replay_sequence_length=3), RECURRENT)
    buffer.add(batch(state_in_0=np.zeros((2, 8), np.float32), seq_lens=[3, 1], eps_id=[0, 0, 0, 1]))
    assert buffer.sample(40)["default_policy"]["obs"].min() == 0
    assert not faults(buffer, RECURRENT)


def test_a_learned_spec_allows_for_the_narrowing_that_lockstep_does():
    buffer = specguard.guard(rl.MultiAgentReplayBuffer(30, replay_mode="lockstep"))
    buffer.add(batch(dtype=np.float64, eps_id=[0] * 4, t=[0, 1, 2, 3], agent_index=[0] * 4))
    assert buffer.sample(2)["default_policy"]["obs"].dtype == np.float32


def test_compressed_observations_are_checked_and_stay_compressed():
    buffer = specguard.guard(rl.ReplayBuffer(30), SPEC)
    with rejected("bounds", "obs"):
        buffer.add(batch(value=10).compress())
    buffer.add(batch().compress())
    assert buffer._storage[0]["obs"].dtype.kind in "OUS"
    assert buffer.sample(2)["obs"].shape == (2, 2)


def test_adapting_leaves_the_callers_batch_and_its_other_columns():
    buffer, given = (
        specguard.guard(rl.ReplayBuffer(30, "fragments"), SPEC, adapt=True),
        batch(dtype=float, infos=[{"a": 1}] * 4),
    )
    buffer.add(given)
    stored = buffer._storage[0]
    assert (type(stored), stored["obs"].dtype, stored["infos"]) == (SampleBatch, np.float32, [{"a": 1}] * 4)
    assert given["obs"].dtype == np.float64


def test_samples_are_adapted_and_the_stored_data_is_left():
    batches, episodes = rl.MultiAgentReplayBuffer(30), rl.PrioritizedEpisodeReplayBuffer(30)
    batches.add(batch(dtype=float).as_multi_agent("red"))
    episodes.add(episode_of(*[np.ones(2)] * 3))
    assert specguard.guard(batches, SPEC, adapt=True).sample(2)["red"]["obs"].dtype == np.float32
    assert specguard.guard(episodes, SPEC, adapt=True).sample(2)[0].get_observations(0).dtype == np.float32
    assert episodes.episodes[0].get_observations(0).dtype == np.float64


def test_steps_that_do_not_follow_on_are_a_fault_and_shuffled_steps_are_not():
    buffer = specguard.guard(rl.ReplayBuffer(99), spec_of("CartPole-v1"))
    rollout = concat_samples([fragment(episode) for episode in chunks("CartPole-v1", True, 6)])
    stuck = rollout.copy()
    stuck["obs"][:] = stuck["obs"][0]
    with rejected("trajectory", "obs"):
        buffer.add(stuck)
    order = np.random.default_rng(0).permutation(len(rollout))
    buffer.add(SampleBatch({name: rollout[name][order] for name in rollout if name != "infos"}))
    assert len(buffer) == len(rollout)


def two_policies(red=1, blue=1):
    return MultiAgentBatch({"red": batch(value=red), "blue": batch(3, size=5, value=blue)}, 4)


BY_POLICY = Spec({"red": SPEC.root, "blue": {"fields": {**SPEC.root.fields, "obs": "float32[5]"}}})


@pytest.mark.parametrize("spec", [BY_POLICY, None], ids=["spec", "no spec"])
def test_policies_may_differ_and_a_fault_in_one_writes_none(spec):
    buffer = specguard.guard(rl.MultiAgentReplayBuffer(30), spec)
    buffer.add(two_policies())
    buffer.add(batch().as_multi_agent("red"))
    with pytest.raises(ValidationError, match=r"(?s)policy 'blue'.*\[non_finite\]"):
        buffer.add(two_policies(blue=np.nan))
    assert len(buffer) == 11
    assert buffer.sample(2)["blue"]["obs"].shape == (2, 5)
    assert not faults(buffer, BY_POLICY)


def test_a_policy_that_a_divided_spec_does_not_name_is_unexpected():
    with rejected("unexpected_field", "green"):
        specguard.guard(rl.MultiAgentReplayBuffer(30), BY_POLICY).add(batch().as_multi_agent("green"))


def test_a_dropped_multi_agent_batch_writes_no_policy():
    buffer = specguard.guard(rl.MultiAgentReplayBuffer(30), BY_POLICY, on_violation="drop")
    with pytest.warns(SpecWarning, match="dropped"):
        buffer.add(two_policies(blue=np.nan))
    assert len(buffer) == 0


def game(dtype=np.float32, blue=1):
    def observations():
        return {"a": np.ones(2, dtype), "b": np.full(5, blue, dtype)}

    episode = MultiAgentEpisode(agent_module_ids={"a": "red", "b": "blue"})
    episode.add_env_reset(observations=observations())
    for step in range(4):
        ends = {"__all__": step == 3}
        episode.add_env_step(observations(), {"a": 0, "b": 1}, {"a": 1.0, "b": 0}, terminateds=ends)
    return episode


@pytest.mark.parametrize(
    "kind", [rl.MultiAgentEpisodeReplayBuffer, rl.MultiAgentPrioritizedEpisodeReplayBuffer]
)
@pytest.mark.parametrize("numpy", [False, True], ids=["lists", "numpy"])
def test_each_agent_of_an_episode_is_checked_and_adapted_as_its_module(kind, numpy):
    buffer = specguard.guard(kind(30), BY_POLICY, adapt=True)
    good, wide, bad = (one.to_numpy() if numpy else one for one in (game(), game(float), game(blue=np.nan)))
    with rejected("non_finite", "blue", "obs"):
        buffer.add([good, bad])
    assert len(buffer.episodes) == 0
    buffer.add([good, wide])
    assert {one.get_observations(0).dtype.name for one in buffer.sample(8)} == {"float32"}
    assert wide.agent_episodes["a"].get_observations(0).dtype == np.float64


def test_synchronised_samples_are_checked_for_each_module():
    buffer = rl.MultiAgentEpisodeReplayBuffer(30)
    buffer.add(game(float))
    with rejected("dtype", "red", "obs"):
        specguard.guard(buffer, Spec({"red": SPEC.root, "blue": {"fields": {}, "extra": "allow"}})).sample(
            2, replay_mode="synchronized"
        )
    sample = specguard.guard(buffer, BY_POLICY, adapt=True).sample(2, replay_mode="synchronized")
    assert (sample["blue"]["obs"].shape, sample["blue"]["obs"].dtype) == ((2, 5), np.float32)


def test_the_last_observation_of_an_episode_is_checked_too():
    with rejected("shape", "obs"):
        specguard.guard(rl.EpisodeReplayBuffer(30), SPEC).add(episode_of(ONES, ONES, np.ones(8, np.float32)))


def test_a_python_action_that_numpy_would_widen_is_rejected_or_cast():
    spec = Spec({**SPEC.root.fields, "actions": "int32"})
    with rejected("dtype", "actions"):
        specguard.guard(rl.EpisodeReplayBuffer(30), spec).add(episode_of(ONES, ONES))
    buffer = specguard.guard(rl.EpisodeReplayBuffer(30), spec, adapt=True)
    buffer.add(episode_of(ONES, ONES))
    assert buffer.sample(2, batch_length_T=2)["actions"].dtype == np.int32


def test_actions_that_no_policy_drew_keep_their_bounds():
    spec = Spec({**SPEC.root.fields, "actions": Field("float32", min=-1, max=1)})
    with rejected("bounds", "actions"):
        specguard.guard(rl.EpisodeReplayBuffer(30), spec).add(episode_of(ONES, ONES, action=np.float32(2)))


def test_sampled_rewards_may_be_sums_beyond_the_bounds_of_one():
    spec = Spec({**SPEC.root.fields, "rewards": Field("float32", min=0, max=1)})
    buffer = specguard.guard(rl.PrioritizedEpisodeReplayBuffer(30), spec)
    with rejected("bounds", "rewards"):
        buffer.add(episode_of(ONES, ONES, reward=2.0))
    buffer.add(episode_of(*[ONES] * 6))
    assert buffer.sample(1, n_step=3, gamma=1)[0].get_rewards(0) == 3


@pytest.mark.parametrize("numpy", [False, True], ids=["lists", "numpy"])
def test_nested_observations_are_checked_by_key(numpy):
    def nested(value):
        episode = episode_of(*[{"image": ONES, "parts": (np.float32(value), ONES)}] * 3)
        return episode.to_numpy() if numpy else episode

    buffer = specguard.guard(rl.EpisodeReplayBuffer(30))
    buffer.add(nested(1))
    with rejected("non_finite", "obs", "parts", 0):
        buffer.add(nested(np.nan))
    assert len(buffer.sample(2, sample_episodes=True, n_step=1, batch_length_T=0)) == 2


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (rl.ReplayBuffer, lambda value: batch(value=value)),
        (rl.MultiAgentReplayBuffer, lambda value: batch(value=value).as_multi_agent("red")),
        (rl.EpisodeReplayBuffer, lambda value: episode_of(*[ONES * value] * 5)),
    ],
)
def test_a_rejected_state_changes_nothing(kind, make):
    source, buffer = kind(30), specguard.guard(kind(30), SPEC)
    source.add(make(10))
    with rejected("bounds", "obs"):
        buffer.set_state(copy.deepcopy(source.get_state()))
    assert len(buffer) == 0


def test_a_class_of_the_same_name_elsewhere_in_ray_is_not_taken_for_a_buffer():
    with pytest.raises(TypeError, match="insert="):
        specguard.guard(type("ReplayBuffer", (), {"__module__": "ray.data.internal"}))


def test_each_describes_every_policy():

    def batch(value):
        return MultiAgentBatch({p: SampleBatch({"obs": np.full((3, 2), value, np.float32)}) for p in "pq"}, 3)

    spec = Spec(Field(each={"fields": {"obs": "float32[2]"}}))
    buffer = specguard.guard(rl.MultiAgentReplayBuffer(10), spec)
    buffer.add(batch(1))
    buffer.sample(2)
    with pytest.raises(ValidationError, match=r"p\.obs"):
        buffer.add(batch(np.nan))
