import gym
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, suite_gym
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.episodic_replay_buffer import EpisodicReplayBuffer, StatefulEpisodicReplayBuffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

import specguard
from specguard import Spec, SpecWarning, ValidationError
from specguard.testing.conformance import filled
from specguard.testing.planted_faults import VECTOR
from tests.support.subjects import tensorflow as subjects
from tests.support.subjects.tensorflow import step

ROLES = {name: name for name in ("observation", "reward", "discount", "step_type", "next_step_type")}
UNIFORM = subjects.TFUniform()


def in_graph(buffer, **options):
    def add(obs):
        buffer.add_batch(step(obs, (2,)))

    return tf.function(add, **options)


def test_a_state_and_action_without_their_batch_axis():
    spec = {"state": tf.TensorSpec([5]), "action": tf.TensorSpec([], tf.int32)}
    buffer = specguard.guard(TFUniformReplayBuffer)(spec, batch_size=1)
    with pytest.raises(ValidationError, match="Both fields have a leading axis missing"):
        buffer.add_batch({"state": tf.zeros(5), "action": tf.constant(1)})


class TestUnderTfFunction:
    def test_a_nan_never_lands_in_200_tries(self):
        buffer = UNIFORM.guarded()
        add = in_graph(buffer)
        for _ in range(200):
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"observation +expected finite"):
                add(tf.fill([2, 3], np.nan))
        assert buffer.num_frames() == 0
        assert not any(np.isnan(variable.numpy()).any() for variable in buffer.variables())
        add(tf.ones([2, 3]))
        assert (specguard.stats(buffer).inserts, specguard.stats(buffer).rejected) == (1, 200)

    def test_a_fault_that_tracing_shows_raises_with_its_report(self):
        with pytest.raises(ValidationError) as caught:
            in_graph(UNIFORM.guarded())(tf.ones([2, 4]))
        assert [fault.code for fault in caught.value.report.violations] == ["shape"]

    @pytest.mark.parametrize("shape", [[None, 3], [None, None]])
    def test_sizes_that_the_graph_does_not_know_are_checked_when_it_runs(self, shape):
        buffer = UNIFORM.guarded()
        add = in_graph(buffer, input_signature=[tf.TensorSpec(shape)])
        with pytest.raises(tf.errors.InvalidArgumentError, match="batch_axis"):
            add(tf.ones([1, 3]))
        assert buffer.num_frames() == 0

    def test_adapters_work_and_still_refuse(self):
        buffer = UNIFORM.guarded(adapt=["axes", "cast", "clip"])
        add = in_graph(buffer)
        add(tf.fill([2, 3, 1], tf.constant(500, tf.float64)))
        with pytest.raises(tf.errors.InvalidArgumentError, match="cannot hold"):
            add(tf.fill([2, 3, 1], tf.constant(1e300, tf.float64)))
        assert UNIFORM.values(buffer) == [100]
        assert specguard.stats(buffer).adaptations == {"observation": {"cast": 1, "axes": 1, "clip": 1}}

    def test_warn_writes(self):
        buffer = UNIFORM.guarded(on_violation="warn")
        with pytest.warns(SpecWarning):
            in_graph(buffer)(tf.fill([2, 3], 500.0))
        assert UNIFORM.values(buffer) == [500]

    def test_a_users_class_keeps_autograph_and_can_drop(self):
        class Total(tf.Module):
            def __init__(self):
                self.total = tf.Variable(0.0)

            def push(self, reward):
                if reward > 0:  # only autograph makes this work on a tensor
                    self.total.assign_add(reward)

        memory = specguard.guard(Total(), Spec({"reward": "float32"}), insert="push", on_violation="drop")
        push = tf.function(lambda reward: memory.push(reward))
        with pytest.warns(SpecWarning):
            for reward in (1.0, np.inf, -5.0, 2.0):
                push(tf.constant(reward))
        assert memory.total == 3

    def test_under_xla_values_are_reported_as_not_checked(self, caplog):
        class Last(tf.Module):
            def push(self, obs):
                return obs + 1

        memory = specguard.guard(Last(), Spec({"obs": VECTOR}), insert="push")
        tf.function(lambda obs: memory.push(obs), jit_compile=True)(tf.fill([3], np.nan))
        assert specguard.stats(memory).unchecked == 1
        assert "not checked for Last (values under XLA): obs" in caplog.text

    def test_validate_and_adapt_judge_values_when_the_graph_runs(self):
        with pytest.raises(tf.errors.InvalidArgumentError, match="bounds"):
            tf.function(lambda x: specguard.validate(x, VECTOR))(tf.fill([3], 500.0))
        adapt = tf.function(lambda x: specguard.adapt(x, specguard.Field("uint8[2]")))
        assert adapt(tf.constant([[1, 255]])).numpy().tolist() == [1, 255]
        with pytest.raises(tf.errors.InvalidArgumentError, match="uint8 cannot hold 300"):
            adapt(tf.constant([[1, 300]]))


@pytest.mark.parametrize(
    "subject", [UNIFORM, subjects.PyUniform(), subjects.PyHashed()], ids=lambda s: type(s).__name__
)
def test_every_way_out_is_checked_and_quiet(subject):
    buffer = filled(subject, subject.guarded(), 20)
    ways = [
        lambda: buffer.get_next(),
        lambda: buffer.get_next(2),
        lambda: buffer.get_next(num_steps=2),
        lambda: buffer.get_next(2, 2, time_stacked=False),
        lambda: buffer.gather_all(),
        lambda: next(iter(buffer.as_dataset())),
        lambda: next(iter(buffer.as_dataset(sample_batch_size=2, num_steps=2))),
    ]
    if subject is UNIFORM:
        ways += [
            tf.function(lambda: buffer.get_next(2, 2)),
            lambda: next(iter(buffer.as_dataset(2, 2, single_deterministic_pass=True))),
        ]
    for way in ways:
        before = specguard.stats(buffer).samples
        way()
        assert specguard.stats(buffer).samples > before


def test_the_unfilled_rows_of_a_py_buffer_raise_no_alarm():
    subject, field = subjects.PyUniform(), specguard.Field("float32[3]", min=1)
    buffer = subject.guarded(field)
    buffer.get_next()
    assert filled(subject, buffer, 2, field).gather_all().observation.shape == (1, 20, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_episodes_are_checked_as_they_move_between_episodic_buffers(wrap):
    subject, errors = subjects.Episodic(), (ValidationError, tf.errors.InvalidArgumentError)
    new, first = tf.constant([-1], tf.int64), tf.constant([0], tf.int64)
    source, target = subject.guarded(), subject.guarded()
    wrap(lambda: target.gather_all())()
    wrap(lambda obs: source.add_sequence(step(obs, (4,)), new[0]))(tf.ones([4, 3]))
    wrap(lambda: target.extend_episodes(new, [0], source.extract(first)))()
    assert wrap(lambda: target.gather_all())().observation.shape == [1, 4, 3]
    assert next(iter(target.as_dataset(2, 2)))[0].observation.shape == [2, 2, 3]
    assert next(iter(target.as_dataset()))[0].observation.shape == [4, 3]
    bad = subject.build(subject.cls(), VECTOR)
    bad.add_sequence(step(np.full((2, 3), np.nan, "f"), (2,)), new[0])
    with pytest.raises(errors, match="non_finite"):
        wrap(lambda: target.extend_episodes(first, [0], bad.extract(first)))()
    with pytest.raises(errors, match="non_finite"):
        wrap(lambda: specguard.guard(bad).extract(first))()
    assert subject.values(target) == [1]


def gym_envs(name, count):
    def make(seed):
        env = gym.make(name)
        env.seed(seed)
        return suite_gym.wrap_env(env, max_episode_steps=15)

    return TFPyEnvironment(BatchedPyEnvironment([make(seed) for seed in range(count)], multithreading=False))


@pytest.mark.parametrize("envs", [1, 3])
def test_dqn_ends_with_the_same_weights_guarded_and_bare(envs):
    def train(guard):
        tf.keras.utils.set_random_seed(0)
        env = gym_envs("CartPole-v1", envs)
        network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(8,))
        agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.legacy.Adam())
        buffer = guard(TFUniformReplayBuffer(agent.collect_data_spec, envs, max_length=50))
        collect = tf.function(
            DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=12 * envs).run
        )
        for _ in range(8):
            collect()
            agent.train(buffer.get_next(8, 2)[0])
        return [variable.numpy() for variable in network.variables], buffer

    guarded, buffer = train(
        lambda bare: specguard.guard(bare, Spec(specguard.as_spec(bare.data_spec).root, roles=ROLES))
    )
    np.testing.assert_equal(guarded, train(lambda bare: bare)[0])
    assert specguard.stats(buffer).inserts >= 96 and specguard.stats(buffer).samples == 8


def test_ppos_unclipped_actions_in_a_stateful_episodic_buffer_raise_no_alarm():
    tf.keras.utils.set_random_seed(0)
    env = gym_envs("Pendulum-v1", 2)
    actor = ActorDistributionNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(4,))
    agent = PPOClipAgent(
        env.time_step_spec(), env.action_spec(), None, actor, ValueNetwork(env.observation_spec())
    )
    actor.create_variables()
    for variable in actor.variables:
        variable.assign(tf.ones_like(variable))
    buffer = specguard.guard(StatefulEpisodicReplayBuffer(EpisodicReplayBuffer(agent.collect_data_spec), 2))
    DynamicEpisodeDriver(env, agent.collect_policy, [buffer.add_batch], num_episodes=2).run()
    assert np.abs(buffer._replay_buffer.gather_all().action).max() > 2
    assert specguard.stats(buffer).inserts >= 15
