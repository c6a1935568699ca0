"""Samples come from rows that were never filled."""

from __future__ import annotations

import random
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gallery import truth
from gallery.buffers import (
    ArrayBuffer,
    TensorBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_infos,
)
from gallery.loops import play
from gallery.run import Run


@program()
def whole_capacity_arrays(run: Run) -> bool:
    """Rows are drawn from the capacity, not from the size."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            return self.rows(np.random.randint(0, self.capacity if run.faulty else self.size, batch_size))

    env, drawn = run.env("CartPole-v1"), list[Any]()
    buffer = run.guard(Buffer(env), insert="store", sample="sample")
    for step, (obs, action, reward, next_obs, terminated, _) in enumerate(play(env, 600, run.seed)):
        buffer.store(obs, action, reward, next_obs, terminated)
        if step >= 200 and step % 4 == 0:
            batch = buffer.sample(32)
            drawn += zip(batch["obs"], batch["next_obs"], strict=True)
    return truth.made_up(run, drawn)


@program()
def one_past_the_end_tensors(run: Run) -> bool:
    """`random.randint` includes its upper end, so one row in hundreds is blank."""

    class Buffer(TensorBuffer):
        def sample(self, batch_size: int) -> tuple[Any, ...]:
            last = self.count if run.faulty else self.count - 1
            return self.rows([random.randint(0, last) for _ in range(batch_size)])

    env, drawn = run.env("Pendulum-v1"), list[Any]()
    buffer = run.guard(Buffer(3, 1), insert="add", sample="sample")
    for step, (obs, action, reward, next_obs, terminated, _) in enumerate(play(env, 600, run.seed)):
        buffer.add(torch.tensor(obs), torch.tensor(action), float(reward), torch.tensor(next_obs), terminated)
        if step >= 200 and step % 2 == 0:
            states, _, _, next_states, _ = buffer.sample(64)
            drawn += zip(states.numpy(), next_states.numpy(), strict=True)
    return truth.made_up(run, drawn)


@program()
def max_for_min_one_hot(run: Run) -> bool:
    """The size is kept with `max`. The twin's rows are nearly all zeros too: one-hot states and no reward."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            size = (max if run.faulty else min)(self.size, self.capacity)
            return self.rows(np.random.choice(size, batch_size))

    env, drawn = run.env(lambda: gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1"))), list[Any]()
    buffer = run.guard(Buffer(env), insert="store", sample="sample")
    for step, (obs, action, reward, next_obs, terminated, _) in enumerate(play(env, 800, run.seed)):
        buffer.store(obs, action, reward, next_obs, terminated)
        if step >= 100 and step % 10 == 0:
            batch = buffer.sample(32)
            drawn += zip(batch["obs"], batch["next_obs"], strict=True)
    return truth.made_up(run, drawn)


@program()
def marked_full_sb3(run: Run) -> bool:
    """After loading demonstrations, the program marks a buffer as full that is larger than they are."""
    env = run.env("Pendulum-v1")
    buffer = run.guard(sb3_buffer(env, 2000))
    for obs, action, reward, next_obs, terminated, truncated in play(env, 600, run.seed):
        done, infos = np.array([terminated or truncated]), sb3_infos(terminated, truncated)
        buffer.add(obs[None], next_obs[None], action[None], np.array([reward]), done, infos)
    if run.faulty:
        buffer.full = True
    batches = [buffer.sample(64) for _ in range(20)]
    pairs = (zip(b.observations.numpy(), b.next_observations.numpy(), strict=True) for b in batches)
    return truth.made_up(run, [pair for batch in pairs for pair in batch])
