"""Parallel envs are all given one seed."""

from __future__ import annotations

from typing import Any

import numpy as np

from gallery import envs, truth
from gallery.buffers import (
    PER_ENV,
    VectorBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_infos,
    torchrl_buffer,
)
from gallery.loops import play_vector
from gallery.run import Run


@program()
def list_of_one_seed_sb3(run: Run) -> bool:
    vector = run.vector("Pendulum-v1", 4, "SameStep", max_episode_steps=100)
    buffer = run.guard(sb3_buffer(vector))
    seeds = [run.seed] * 4 if run.faulty else run.seed
    for obs, actions, rewards, next_obs, terminated, truncated in play_vector(vector, 900, seeds):
        buffer.add(obs, next_obs, actions, rewards, terminated | truncated, sb3_infos(terminated, truncated))
    return truth.same_starts(run)


@program()
def rank_not_added_arrays(run: Run) -> bool:
    """Episodes differ in length, so the envs reach each start state at different times."""
    vector = run.vector("CartPole-v1", 8, "SameStep")
    buffer = run.guard(VectorBuffer(vector), insert=PER_ENV)
    seeds = [run.seed if run.faulty else run.seed + rank for rank in range(8)]
    for step in play_vector(vector, 400, seeds):
        buffer.add(*step)
    return truth.same_starts(run)


@program()
def rank_not_added_discrete(run: Run) -> bool:
    """Taxi has 300 start states, so the twin's envs share one now and then."""
    vector = run.vector("Taxi-v3", 4, "SameStep", max_episode_steps=40)
    buffer = run.guard(VectorBuffer(vector), insert=PER_ENV)
    for step in play_vector(vector, 800, [run.seed if run.faulty else run.seed + rank for rank in range(4)]):
        buffer.add(*step)
    return truth.same_starts(run)


@program()
def rank_not_added_images(run: Run) -> bool:
    vector = run.vector(envs.room, 4, "SameStep")
    buffer = run.guard(VectorBuffer(vector, 400), insert=PER_ENV)
    for step in play_vector(vector, 400, [run.seed if run.faulty else run.seed + rank for rank in range(4)]):
        buffer.add(*step)
    return truth.same_starts(run)


@program()
def collector_tianshou(run: Run) -> bool:
    """The collector hands the same arguments to the reset of every env."""
    from tianshou.algorithm.algorithm_base import Policy
    from tianshou.data import Batch, Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv

    class Coin(Policy):
        def forward(self, batch: Any, state: Any = None) -> Any:
            return Batch(act=np.random.randint(2, size=len(batch.obs)))

    vector = DummyVectorEnv([lambda: run.env("CartPole-v1")] * 4)
    collector = Collector(Coin(vector.action_space[0]), vector, run.guard(VectorReplayBuffer(4000, 4)))
    for rank, env in enumerate(run.envs):
        env.np_random = np.random.default_rng(run.seed + rank)
    collector.reset(gym_reset_kwargs={"seed": run.seed} if run.faulty else None)
    collector.collect(n_step=1200)
    return truth.same_starts(run)


@program()
def seeded_in_factory_torchrl(run: Run) -> bool:
    """The function that builds each env seeds it. The twin then seeds the batch as a whole."""
    from torchrl.envs import GymWrapper, SerialEnv

    def make() -> Any:
        env = GymWrapper(run.env("Pendulum-v1", max_episode_steps=25))
        env.set_seed(run.seed)
        return env

    batched, buffer = SerialEnv(3, make), run.guard(torchrl_buffer(3000, ndim=2))
    if not run.faulty:
        batched.set_seed(run.seed)
    for _ in range(12):
        buffer.extend(batched.rollout(25))
    return truth.same_starts(run)
