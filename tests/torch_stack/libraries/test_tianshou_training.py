"""Collectors and short training runs: no alarm, and the data and weights of an unguarded run."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tianshou import data
from tianshou.algorithm.algorithm_base import Policy
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

import specguard
from specguard import Field, Spec, testing
from tests.support.subjects.gym_envs import Noise, Reach

ROLES = {
    "observation": "obs",
    "next_observation": "obs_next",
    "action": "act",
    "reward": "rew",
    **{flag: flag for flag in ("terminated", "truncated", "done")},
}


def spec_of(env):
    obs, act = specguard.as_spec(env.observation_space), specguard.as_spec(env.action_space)
    flags = dict.fromkeys(("terminated", "truncated", "done"), "bool")
    return Spec(
        {"obs": obs, "obs_next": obs, "act": act, "rew": Field("float32", max=1), **flags}, roles=ROLES
    )


def seeded(make, count):
    np.random.seed(0)
    torch.manual_seed(0)
    envs = DummyVectorEnv([make] * count)
    envs.seed(0)
    for number, space in enumerate(envs.action_space):
        space.seed(number)
    return envs


class Gaussian(Policy):
    """Unbounded float32 actions, to which exploration adds float64 noise, or any discrete action."""

    def forward(self, batch, state=None):
        count = len(batch.obs)
        if isinstance(self.action_space, spaces.Discrete):
            return data.Batch(act=torch.randint(self.action_space.n, (count,)), state=torch.ones(count, 2))
        return data.Batch(act=3 * torch.randn(count, *self.action_space.shape))

    def add_exploration_noise(self, act, batch):
        return act + np.random.normal(size=act.shape) if act.dtype.kind == "f" else act


def named(name):
    return lambda: gymnasium.make(name, max_episode_steps=12)


def reward(achieved, desired):
    return Reach().compute_reward(achieved, desired, None)


#: name: (env, number of envs, buffer)
RUNS = {
    "single": (named("CartPole-v1"), 1, lambda: data.ReplayBuffer(50)),
    "continuous": (named("Pendulum-v1"), 3, lambda: data.VectorReplayBuffer(60, 3)),
    "few states": (
        named("FrozenLake-v1"),
        4,
        lambda: data.PrioritizedVectorReplayBuffer(80, 4, alpha=1, beta=1),
    ),
    "stacked": (Noise, 2, lambda: data.VectorReplayBuffer(60, 2, stack_num=3, ignore_obs_next=True)),
    "hindsight": (Reach, 2, lambda: data.HERVectorReplayBuffer(60, 2, compute_reward_fn=reward, horizon=7)),
}


def collected(envs, buffer):
    space = envs.action_space[0]
    scaling = isinstance(space, spaces.Box)
    policy = Gaussian(
        action_space=space, action_scaling=scaling, action_bound_method="clip" if scaling else None
    )
    collector = data.Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=12, random=True, reset_before_collect=True)
    collector.collect(n_step=48)
    collector.collect(n_episode=5)
    collector.collect(n_step=24, reset_before_collect=True)
    batch = buffer.sample(16)[0]
    return data.Batch({key: batch[key] for key in ("obs", "act", "rew", "obs_next")}).to_dict()


@pytest.mark.parametrize("run", RUNS)
def test_a_collector_raises_no_alarm_and_stores_the_same(run):
    make, count, buffer = RUNS[run]
    expected, spec = collected(seeded(make, count), buffer()), spec_of(make())
    for given in (spec, None):
        guarded = specguard.guard(buffer(), given)
        np.testing.assert_equal(collected(seeded(make, count), guarded), expected)
        assert specguard.stats(guarded).inserts and not specguard.stats(guarded).warned
        testing.assert_buffer_conforms(guarded, spec)


def test_normalised_observations_raise_no_alarm():
    make = named("Pendulum-v1")
    for spec in (None, spec_of(make())):
        buffer = specguard.guard(data.VectorReplayBuffer(60, 2), spec)
        assert np.abs(collected(VectorEnvNormObs(seeded(make, 2)), buffer)["obs"][:, :2]).max() > 1


@pytest.mark.filterwarnings("ignore:Using async setting")
def test_an_async_collector_raises_no_alarm():
    buffer, envs = (
        specguard.guard(data.VectorReplayBuffer(90, 3), spec_of(Noise())),
        DummyVectorEnv([Noise] * 3, wait_num=2),
    )
    policy = Gaussian(action_space=Noise().action_space, action_bound_method=None)
    data.AsyncCollector(policy, envs, buffer).collect(n_step=60, reset_before_collect=True)
    assert specguard.stats(buffer).inserts >= 20


def test_dqn_ends_with_the_same_weights():
    make = named("CartPole-v1")

    def trained(guard):
        envs = seeded(make, 2)
        network = Net(state_shape=(4,), action_shape=2, hidden_sizes=[8])
        policy = DiscreteQLearningPolicy(model=network, action_space=make().action_space, eps_training=0.3)
        algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-2), n_step_return_horizon=3)
        buffer = guard(data.PrioritizedVectorReplayBuffer(100, 2, alpha=0.6, beta=0.4))
        collector = data.Collector(algorithm, envs, buffer, exploration_noise=True)
        steps = {"max_epochs": 2, "epoch_num_steps": 80, "collection_step_num_env_steps": 8, "batch_size": 8}
        quiet = {"verbose": False, "show_progress": False}
        algorithm.run_training(
            OffPolicyTrainerParams(
                training_collector=collector, update_step_num_gradient_steps_per_sample=0.25, **steps, **quiet
            )
        )
        return [weight.numpy().tobytes() for weight in network.state_dict().values()]

    expected = trained(lambda buffer: buffer)
    assert trained(specguard.guard) == expected
    assert trained(lambda buffer: specguard.guard(buffer, spec_of(make()))) == expected
