"""Three ring buffers whose bugs raise no error, and what `assert_round_trip` says of each.

Run it with: python examples/broken_ring_buffers.py
"""

import numpy as np

import specguard
from specguard.testing import assert_round_trip

SPEC = specguard.loads("""
fields:
  obs: float32[4]
  action: {dtype: int64, min: 0, max: 3}
  reward: float32
""")


class RingBuffer:
    """The correct one."""

    def __init__(self, capacity=8):
        self.obs = np.zeros((capacity, 4), np.float32)
        self.action = np.zeros(capacity, np.int64)
        self.reward = np.zeros(capacity, np.float32)
        self.capacity, self.count = capacity, 0

    def __len__(self):
        return min(self.count, self.capacity)

    def add(self, obs, action, reward):
        row = self.count % self.capacity
        self.obs[row], self.action[row], self.reward[row] = obs, action, reward
        self.count += 1

    def sample(self, batch_size):
        rows = np.random.randint(len(self), size=batch_size)
        obs = np.array([self.obs[row] for row in rows], np.float32)
        return obs, self.action[rows], self.reward[rows]


class NarrowStorage(RingBuffer):
    """Saves memory with float16. Samples are float32 again, so their dtype gives nothing away."""

    def __init__(self, capacity=8):
        super().__init__(capacity)
        self.obs = self.obs.astype(np.float16)


class KeepsReferences(RingBuffer):
    """Holds observations in a list, so an environment that reuses its array rewrites them."""

    def __init__(self, capacity=8):
        super().__init__(capacity)
        self.obs = [None] * capacity


class OutOfStep(RingBuffer):
    """Moves its cursor before it writes the reward, but only when it wraps around."""

    def add(self, obs, action, reward):
        row = self.count % self.capacity
        self.obs[row], self.action[row] = obs, action
        self.count += 1
        if self.count > self.capacity:
            row = self.count % self.capacity
        self.reward[row] = reward


def main():
    for make_buffer in (RingBuffer, NarrowStorage, KeepsReferences, OutOfStep):
        print(f"--- {make_buffer.__name__}")
        try:
            assert_round_trip(make_buffer, SPEC)
        except AssertionError as error:
            print(f"{error}\n")
        else:
            print("Every sampled step came back as it went in.\n")


if __name__ == "__main__":
    main()
