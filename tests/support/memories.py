"""Hand-written buffers for the tests of automatic guarding."""

import numpy as np


class Memory:
    def __init__(self, capacity=10):
        self.capacity, self.steps = capacity, []

    def push(self, obs, reward):
        self.steps.append((obs.copy(), reward))

    def sample(self, count):
        return self.steps[:count]


class Sharded:
    """Builds some of its parts, and is given others."""

    def __init__(self, *given):
        self.parts = [Memory(), *given]

    def push(self, obs, reward):
        self.parts.append(Memory())
        for part in self.parts:
            part.push(obs, reward)


class Slotted:
    __slots__ = ("steps",)

    def __init__(self):
        self.steps = []

    def push(self, obs, reward):
        self.steps.append((obs, reward))


def fill(memory, count=1, reward=1.0):
    for _ in range(count):
        memory.push(np.zeros(3, np.float32), reward)
    return memory
