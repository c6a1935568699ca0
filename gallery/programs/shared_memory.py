"""An observation and its successor are one array."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from gallery import envs, truth
from gallery.buffers import (
    ArrayBuffer,
    ReplayMemory,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_buffer,
    sb3_infos,
    sb3_pairs,
)
from gallery.loops import reached
from gallery.run import Run


@program()
def env_hands_out_its_state(run: Run) -> bool:
    """The buffer copies, but by then the env has written over the earlier observation."""
    env = run.env(envs.reach, in_place=True)
    buffer = run.guard(ArrayBuffer(env), insert="store")
    obs, _ = env.reset(seed=run.seed)
    for _ in range(600):
        if not run.faulty:
            obs = obs.copy()
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.store(obs, action, reward, next_obs, terminated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return truth.made_up(run, buffer.pairs())


@program()
def assigned_before_insert_deque(run: Run) -> bool:
    """`state = next_state` stands above the insert."""
    env, memory = run.env("Acrobot-v1"), run.guard(ReplayMemory(), insert="push")
    state, _ = env.reset(seed=run.seed)
    for _ in range(600):
        action = env.action_space.sample()
        next_state, reward, terminated, truncated, _ = env.step(action)
        if run.faulty:
            state = next_state
        memory.push(state, action, next_state, reward, terminated)
        state = env.reset()[0] if terminated or truncated else next_state
    return truth.made_up(run, memory.pairs())


@program()
def vector_without_copy_sb3(run: Run) -> bool:
    """`copy=False` makes a vector env return the same array from every step."""
    makers = [lambda: run.env("Pendulum-v1")] * 4
    vector = gym.vector.SyncVectorEnv(makers, copy=not run.faulty, autoreset_mode="SameStep")
    buffer = run.guard(sb3_buffer(vector))
    obs, _ = vector.reset(seed=run.seed)
    for _ in range(300):
        actions = np.array([env.action_space.sample() for env in run.envs])
        returned, rewards, terminated, truncated, info = vector.step(actions)
        next_obs = reached(returned, info) if truncated.any() else returned
        buffer.add(obs, next_obs, actions, rewards, terminated | truncated, sb3_infos(terminated, truncated))
        obs = returned
    return truth.made_up(run, sb3_pairs(buffer))
