"""The step in which Gymnasium 1.x only resets an env is stored as a real transition."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from gallery import envs, truth
from gallery.buffers import (
    PER_ENV,
    Experience,
    ExperienceBuffer,
    ReplayMemory,
    VectorBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_pairs,
    tianshou_pairs,
    tianshou_step,
)
from gallery.loops import play_vector
from gallery.run import Run


def _mode(run: Run) -> str:
    """A loop written for Gymnasium 0.29 is right only if the envs reset in the same step."""
    return "NextStep" if run.faulty else "SameStep"


@program()
def old_loop_sb3(run: Run) -> bool:
    """A single-file DQN with one env in a vector, which stores only `terminated`."""
    vector = run.vector("CartPole-v1", 1, _mode(run))
    buffer = run.guard(sb3_buffer(vector))
    for step, (obs, actions, rewards, next_obs, terminated, _) in enumerate(
        play_vector(vector, 1500, run.seed)
    ):
        buffer.add(obs, next_obs, actions, rewards, terminated, [{}])
        if step > 200 and step % 50 == 0:
            buffer.sample(64)
    return truth.made_up(run, sb3_pairs(buffer))


@program()
def old_loop_only_timeouts_sb3(run: Run) -> bool:
    """A single-file SAC. Pendulum never terminates, so no stored flag is ever set."""
    vector = run.vector("Pendulum-v1", 2, _mode(run))
    buffer = run.guard(sb3_buffer(vector))
    for obs, actions, rewards, next_obs, terminated, _ in play_vector(vector, 1700, run.seed):
        buffer.add(obs, next_obs, actions, rewards, terminated, [{}, {}])
    return truth.made_up(run, sb3_pairs(buffer))


@program()
def old_loop_discrete(run: Run) -> bool:
    vector = run.vector("Taxi-v3", 4, _mode(run), max_episode_steps=50)
    buffer = run.guard(VectorBuffer(vector), insert=PER_ENV)
    for step in play_vector(vector, 700, run.seed):
        buffer.add(*step)
    return truth.made_up(run, buffer.pairs())


@program()
def old_loop_sparse_images(run: Run) -> bool:
    """Nearly every real step has no reward either."""
    vector = run.vector(envs.room, 4, _mode(run))
    buffer = run.guard(VectorBuffer(vector, 400), insert=PER_ENV)
    for step in play_vector(vector, 400, run.seed):
        buffer.add(*step)
    return truth.made_up(run, buffer.pairs())


@program()
def autoreset_wrapper_dataclass(run: Run) -> bool:
    """One env under `Autoreset`. The twin skips the step after each end."""
    env = gym.wrappers.Autoreset(run.env("MountainCarContinuous-v0", max_episode_steps=100))
    buffer = run.guard(ExperienceBuffer(), insert="append")
    obs, _ = env.reset(seed=run.seed)
    done = False
    for _ in range(2000):
        action, resetting = env.action_space.sample(), done
        next_obs, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        if run.faulty or not resetting:
            buffer.append(Experience(obs, action, reward, terminated, truncated, next_obs))
        obs = next_obs
    return truth.made_up(run, buffer.pairs())


@program()
def unmasked_tianshou(run: Run) -> bool:
    """The twin adds rows only for the envs that really stepped."""
    from tianshou.data import VectorReplayBuffer

    vector, buffer = run.vector("CartPole-v1", 4, "NextStep"), run.guard(VectorReplayBuffer(4000, 4))
    obs, _ = vector.reset(seed=run.seed)
    resetting = np.zeros(4, bool)
    for _ in range(300):
        actions = vector.action_space.sample()
        next_obs, rewards, terminated, truncated, _ = vector.step(actions)
        ids = np.arange(4) if run.faulty else np.flatnonzero(~resetting)
        if len(ids):
            buffer.add(tianshou_step(obs, actions, rewards, next_obs, terminated, truncated)[ids], ids)
        obs, resetting = next_obs, terminated | truncated
    return truth.made_up(run, tianshou_pairs(buffer))


@program()
def unmasked_row_by_row(run: Run) -> bool:
    """Each env's row is pushed by itself into one deque, so the envs come in turn."""
    vector, memory = run.vector("CartPole-v1", 4, "NextStep"), run.guard(ReplayMemory(), insert="push")
    states, _ = vector.reset(seed=run.seed)
    resetting = np.zeros(4, bool)
    for _ in range(500):
        actions = vector.action_space.sample()
        next_states, rewards, terminated, truncated, _ = vector.step(actions)
        for i in range(4):
            if run.faulty or not resetting[i]:
                memory.push(states[i], actions[i], next_states[i], rewards[i], terminated[i])
        states, resetting = next_states, terminated | truncated
    return truth.made_up(run, memory.pairs())
