"""Buffers as people write them by hand."""

import collections
import random

import numpy as np

from specguard import Spec
from tests.support.conformance import Subject

Transition = collections.namedtuple("Transition", "obs action reward")


class DequeMemory:
    def __init__(self, capacity=100):
        self.steps = collections.deque(maxlen=capacity)

    def push(self, *args):
        self.steps.append(Transition(*args))

    def sample(self, count):
        return random.sample(self.steps, count)

    def __len__(self):
        return len(self.steps)


class DictMemory(DequeMemory):
    def push(self, step):
        self.steps.append(step)


class TorchRing:
    def __init__(self, shape, dtype, capacity=100):
        import torch

        self.obs = torch.zeros((capacity, *shape), dtype=getattr(torch, dtype))
        self.action = torch.zeros(capacity, dtype=torch.int64)
        self.reward = torch.zeros(capacity)
        self.count = 0

    def push(self, obs, action, reward):
        import torch

        row = self.count % len(self.obs)
        self.obs[row], self.action[row], self.reward[row] = map(torch.as_tensor, (obs, action, reward))
        self.count += 1

    def sample(self, count):
        rows = random.sample(range(len(self)), count)
        return self.obs[rows], self.action[rows], self.reward[rows]

    def __len__(self):
        return min(self.count, len(self.obs))


class Deque(Subject):
    can = (Subject.can | {"references"}) - {"keys"}
    options = {"insert": "push", "sample": "sample"}  # noqa: RUF012

    def cls(self):
        return DequeMemory

    def build(self, cls, obs):
        return cls()

    def spec(self, obs):
        return Spec({"obs": obs, "action": "int64", "reward": "float32"})

    def record(self, obs):
        return {"obs": obs, "action": np.int64(1), "reward": np.float32(0.5)}

    def insert(self, buffer, record):
        buffer.push(*record.values())

    def held(self, buffer):
        return [step.obs for step in buffer.steps]

    def sample(self, buffer):
        return buffer.sample(2)


class Dicts(Deque):
    can = Deque.can | {"keys"}

    def cls(self):
        return DictMemory

    def insert(self, buffer, record):
        buffer.push(record)

    def held(self, buffer):
        return [step["obs"] for step in buffer.steps]


class Ring(Deque):
    can = (Deque.can | {"torch"}) - {"references"}

    def cls(self):
        return TorchRing

    def build(self, cls, obs):
        return cls(obs.shape, obs.dtype[0])

    def insert(self, buffer, record):
        buffer.push(**record)

    def held(self, buffer):
        return buffer.obs[: len(buffer)].numpy()
