"""A batched environment writes into a Reverb table. Needs TensorFlow, TF-Agents and Reverb.

`TFPyEnvironment(env).pyenv` looks like `env`, but is a batch of one. Every insert succeeds, and the run fails
only when it first samples. specguard stops it at the first step, or mends it.
"""

import contextlib
import logging
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import reverb
import tensorflow as tf
from tf_agents.agents import ReinforceAgent
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import PyEnvironment, TFPyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import ReverbAddEpisodeObserver, ReverbReplayBuffer
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec
from tf_agents.trajectories import time_step

import specguard

TABLE = "uniform_table"


class Rover(PyEnvironment):
    """Episodes of `length` rows, the last of which leads to the next episode."""

    def __init__(self, length=92, mark=0.0):
        super().__init__(handle_auto_reset=True)
        self._length, self._mark = length, mark

    def observation_spec(self):
        return ArraySpec((18,), np.float64, "observation")

    def action_spec(self):
        return BoundedArraySpec((2,), np.float32, -1, 1, "action")

    def _observe(self):
        return np.full(18, self._mark + self._time / 100)

    def _reset(self):
        self._time = 0
        return time_step.restart(self._observe())

    def _step(self, action):
        self._time += 1
        outcome = time_step.termination if self._time == self._length - 1 else time_step.transition
        return outcome(self._observe(), -float(np.square(action).sum()))


def make_agent(env):
    network = ActorDistributionNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(16,))
    agent = ReinforceAgent(
        env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.legacy.Adam()
    )
    agent.initialize()
    return agent


@contextlib.contextmanager
def replay(agent):
    """A real Reverb server in this process, and a buffer that samples whole episodes from it."""
    table = reverb.Table(
        TABLE,
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=100,
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=tensor_spec.add_outer_dim(tensor_spec.from_spec(agent.collect_data_spec)),
    )
    server = reverb.Server([table])
    try:
        yield ReverbReplayBuffer(
            agent.collect_data_spec, TABLE, None, local_server=server, rate_limiter_timeout_ms=20_000
        )
    finally:
        server.stop()


def collect(env, agent, observer, episodes=1):
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True, batch_time_steps=not env.batched)
    with contextlib.closing(observer):
        PyDriver(env, policy, [observer], max_episodes=episodes).run(env.reset())


def sample(buffer):
    return next(iter(buffer.as_dataset(sample_batch_size=1)))[0]


def main():
    tf_env = TFPyEnvironment(Rover())
    env, agent = tf_env.pyenv, make_agent(tf_env)  # the slip: this env is a batch of one

    print("\n== Unguarded ==")
    with replay(agent) as buffer:
        collect(env, agent, ReverbAddEpisodeObserver(buffer.py_client, TABLE, 100))
        print(
            f"The episode went in without complaint: the table holds {buffer.num_frames()} item. Then, sampling:"
        )
        try:
            sample(buffer)
        except tf.errors.InvalidArgumentError as error:
            print("InvalidArgumentError:", error.message.rpartition("}} ")[2].partition("\n")[0][:260])

    print("\n== Guarded ==")
    with replay(agent) as buffer:
        Observer = specguard.guard(ReverbAddEpisodeObserver)
        try:
            collect(env, agent, Observer(buffer.py_client, TABLE, 100))
        except specguard.ValidationError as error:
            print(f"ValidationError: {error}\nThe table holds {buffer.num_frames()} items.")

    print("\n== Guarded, with adapt=True ==")
    with replay(agent) as buffer:
        observer = specguard.guard(ReverbAddEpisodeObserver, adapt=True)(buffer.py_client, TABLE, 100)
        collect(env, agent, observer)
        episode = sample(buffer)
        loss = float(agent.train(episode).loss)
        print(
            f"Sampled observations of shape {episode.observation.shape.as_list()}; REINFORCE loss {loss:.3f}"
        )
        print(specguard.stats(observer))


if __name__ == "__main__":
    tf.get_logger().setLevel(logging.ERROR)
    main()
