"""One float64 operand turns a torch replay memory's observations into float64. Needs torch."""

import collections
import random

import numpy as np
import torch

import specguard

Transition = collections.namedtuple("Transition", "obs action reward")
SPEC = specguard.loads("""
name: cart
fields:
  obs: float32[4]
  action: {dtype: int64, min: 0, max: 1}
  reward: float32
""")


class ReplayMemory:
    def __init__(self, capacity):
        self.steps = collections.deque(maxlen=capacity)

    def push(self, *args):
        self.steps.append(Transition(*args))

    def sample(self, count):
        return random.sample(self.steps, count)


def train(memory):
    for step in range(100):
        obs = np.random.rand(4).astype(np.float32)
        if step >= 60:
            obs = obs - np.zeros(4)  # the slip: a running mean kept in float64 comes into use
        memory.push(torch.from_numpy(obs), step % 2, 1.0)
    batch = torch.stack([step.obs for step in memory.sample(64)])
    return torch.nn.Linear(4, 2)(batch)


def main():
    print("\n== Unguarded ==")
    try:
        train(ReplayMemory(1000))
    except RuntimeError as error:
        print(f"All 100 steps went in. Then, inside the network:\nRuntimeError: {error}")

    print("\n== Guarded ==")
    try:
        train(specguard.guard(ReplayMemory, SPEC, insert="push", sample="sample")(1000))
    except specguard.ValidationError as error:
        print(f"ValidationError: {error}")

    print("\n== Guarded, with adapt=True ==")
    memory = specguard.guard(ReplayMemory, SPEC, insert="push", sample="sample", adapt=True)(1000)
    print(f"The network gave {list(train(memory).shape)}; {specguard.stats(memory)}")


if __name__ == "__main__":
    main()
