"""Correct hand-written buffers, in the styles in which people write them.

`pairs` is there for the gallery: it lists each stored observation with its successor.
"""

from __future__ import annotations

import random
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

Pairs = list[tuple[Any, Any]]


class Transition(NamedTuple):
    state: Any
    action: Any
    next_state: Any
    reward: Any
    done: Any


class ReplayMemory:
    """A deque of namedtuples, filled from `*args`."""

    def __init__(self, capacity: int = 10_000) -> None:
        self.memory: deque[Transition] = deque(maxlen=capacity)

    def push(self, *args: Any) -> None:
        self.memory.append(Transition(*args))

    def sample(self, batch_size: int) -> list[Transition]:
        return random.sample(self.memory, batch_size)

    def pairs(self) -> Pairs:
        return [(step.state, step.next_state) for step in self.memory]


class TupleBuffer:
    """Plain (s, a, r, s', done) tuples, with no names anywhere."""

    def __init__(self) -> None:
        self.buffer: list[tuple[Any, ...]] = []

    def add(self, experience: tuple[Any, ...]) -> None:
        self.buffer.append(experience)

    def pairs(self) -> Pairs:
        return [(step[0], step[3]) for step in self.buffer]


class ShortNames:
    """One letter for each field."""

    def __init__(self) -> None:
        self.data: list[tuple[Any, ...]] = []

    def remember(self, s: Any, a: Any, r: Any, s2: Any, d: Any) -> None:
        self.data.append((s, a, r, s2, d))

    def pairs(self) -> Pairs:
        return [(step[0], step[3]) for step in self.data]


class DictBuffer:
    """A list of dicts, given whole or as keywords."""

    def __init__(self) -> None:
        self.steps: list[dict[str, Any]] = []

    def append(self, step: dict[str, Any]) -> None:
        self.steps.append(step)

    def add(self, **fields: Any) -> None:
        self.steps.append(fields)

    def column(self, name: str) -> Any:
        return np.array([step[name] for step in self.steps])

    def pairs(self) -> Pairs:
        return [(step["obs"], step["next_obs"]) for step in self.steps]


@dataclass
class Experience:
    observation: Any
    action: Any
    reward: float
    terminated: bool
    truncated: bool
    next_observation: Any


class ExperienceBuffer:
    """A list of dataclasses."""

    def __init__(self) -> None:
        self.items: list[Experience] = []

    def append(self, experience: Experience) -> None:
        self.items.append(experience)

    def pairs(self) -> Pairs:
        return [(item.observation, item.next_observation) for item in self.items]


class ArrayBuffer:
    """A ring of preallocated arrays."""

    def __init__(self, env: Any, capacity: int = 5000) -> None:
        seen, taken = env.observation_space, env.action_space
        self.obs_buf = np.zeros((capacity, *seen.shape), seen.dtype)
        self.next_obs_buf = np.zeros((capacity, *seen.shape), seen.dtype)
        self.act_buf = np.zeros((capacity, *taken.shape), taken.dtype)
        self.rew_buf = np.zeros(capacity, np.float32)
        self.done_buf = np.zeros(capacity, np.float32)
        self.ptr, self.size, self.capacity = 0, 0, capacity

    def store(self, obs: Any, act: Any, rew: Any, next_obs: Any, done: Any) -> None:
        self.obs_buf[self.ptr] = obs
        self.next_obs_buf[self.ptr] = next_obs
        self.act_buf[self.ptr] = act
        self.rew_buf[self.ptr] = rew
        self.done_buf[self.ptr] = done
        self.ptr = (self.ptr + 1) % self.capacity
        self.size = min(self.size + 1, self.capacity)

    def sample(self, batch_size: int) -> dict[str, Any]:
        return self.rows(np.random.randint(0, self.size, batch_size))

    def rows(self, index: Any) -> dict[str, Any]:
        return {
            "obs": self.obs_buf[index],
            "act": self.act_buf[index],
            "rew": self.rew_buf[index],
            "next_obs": self.next_obs_buf[index],
            "done": self.done_buf[index],
        }

    def pairs(self) -> Pairs:
        return list(zip(self.obs_buf[: self.size], self.next_obs_buf[: self.size], strict=True))


class TensorBuffer:
    """Preallocated torch tensors, for flat observations and continuous actions."""

    def __init__(self, state_dim: int, action_dim: int, capacity: int = 5000) -> None:
        self.states, self.next_states = torch.zeros(capacity, state_dim), torch.zeros(capacity, state_dim)
        self.actions = torch.zeros(capacity, action_dim)
        self.rewards, self.dones = torch.zeros(capacity), torch.zeros(capacity)
        self.count, self.capacity = 0, capacity

    def add(self, state: Any, action: Any, reward: float, next_state: Any, done: bool) -> None:
        row = self.count % self.capacity
        self.states[row] = state
        self.actions[row] = action
        self.rewards[row] = reward
        self.next_states[row] = next_state
        self.dones[row] = done
        self.count += 1

    def rows(self, index: Any) -> tuple[Any, ...]:
        columns = (self.states, self.actions, self.rewards, self.next_states, self.dones)
        return tuple(column[index] for column in columns)

    def pairs(self) -> Pairs:
        return list(
            zip(self.states[: self.count].numpy(), self.next_states[: self.count].numpy(), strict=True)
        )


class VectorBuffer:
    """Preallocated [time, env] arrays."""

    def __init__(self, envs: Any, length: int = 1000) -> None:
        seen, taken = envs.observation_space, envs.action_space
        self.obs = np.zeros((length, *seen.shape), seen.dtype)
        self.next_obs = np.zeros((length, *seen.shape), seen.dtype)
        self.actions = np.zeros((length, *taken.shape), taken.dtype)
        self.rewards = np.zeros((length, envs.num_envs), np.float32)
        self.terminations = np.zeros((length, envs.num_envs), bool)
        self.truncations = np.zeros((length, envs.num_envs), bool)
        self.pos = 0

    def add(
        self, obs: Any, actions: Any, rewards: Any, next_obs: Any, terminations: Any, truncations: Any
    ) -> None:
        self.obs[self.pos] = obs
        self.actions[self.pos] = actions
        self.rewards[self.pos] = rewards
        self.next_obs[self.pos] = next_obs
        self.terminations[self.pos] = terminations
        self.truncations[self.pos] = truncations
        self.pos += 1

    def pairs(self) -> Pairs:
        return list(
            zip(np.concatenate(self.obs[: self.pos]), np.concatenate(self.next_obs[: self.pos]), strict=True)
        )


#: How a guard is told that `add` takes one row for each env.
PER_ENV = {"add": ("env",)}
