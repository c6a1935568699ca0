"""An array that the buffer keeps by reference is written to again."""

from __future__ import annotations

import numpy as np
import torch

from gallery import envs, truth
from gallery.buffers import (
    DictBuffer,
    ReplayMemory,
    TupleBuffer,
)
from gallery.catalog import program
from gallery.loops import play
from gallery.run import Run


@program()
def frame_stack_rolled_in_place(run: Run) -> bool:
    env, buffer = run.env(envs.room), run.guard(DictBuffer(), insert="add")
    stack, given = np.zeros((4, 32, 32), np.uint8), []
    first = True
    for frame, action, reward, _, terminated, truncated in play(env, 500, run.seed):
        if not run.faulty:
            stack = stack.copy()
        stack[:-1] = 0 if first else stack[1:]
        stack[-1] = frame[..., 0]
        first = terminated or truncated
        buffer.add(obs=stack, action=action, reward=reward, done=first)
        given.append(stack.copy())
    return not np.array_equal(buffer.column("obs"), given)


@program()
def action_noise_in_place(run: Run) -> bool:
    """Correlated noise is added to last step's action with `+=`."""
    env, buffer = run.env("Pendulum-v1"), run.guard(TupleBuffer(), insert="add")
    obs, _ = env.reset(seed=run.seed)
    action, given = np.zeros(1, np.float32), []
    for _ in range(600):
        change = np.random.normal(-0.15 * action, 0.2).astype(np.float32)
        if run.faulty:
            action += change
        else:
            action = action + change
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.add((obs, action, reward, next_obs, terminated))
        given.append(action.copy())
        obs = env.reset()[0] if terminated or truncated else next_obs
    return not np.array_equal([step[1] for step in buffer.buffer], given)


@program()
def from_numpy_tensors(run: Run) -> bool:
    """`torch.from_numpy` shares the memory of the env's own state. Only the earlier state is cloned."""
    env, memory = run.env(envs.reach, in_place=True), run.guard(ReplayMemory(), insert="push")
    convert = torch.from_numpy if run.faulty else torch.tensor
    state = torch.tensor(env.reset(seed=run.seed)[0])
    for _ in range(600):
        action = env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        next_state = convert(obs)
        memory.push(state, torch.tensor(action), next_state, torch.tensor([reward]), terminated)
        state = torch.tensor(env.reset()[0]) if terminated or truncated else next_state.clone()
    return truth.made_up(run, [(a.numpy(), b.numpy()) for a, b in memory.pairs()])
