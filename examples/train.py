"""Q-learning from a replay buffer, with a bug that raises no error. Needs only NumPy.

    python examples/train.py           the agent does not learn
    specguard run examples/train.py    says why
    python examples/train.py --fixed   it learns

The script does not import specguard.
"""

import collections
import random
import sys

import numpy as np

FIXED = "--fixed" in sys.argv
CELLS, LIMIT = 8, 30


class Corridor:
    """Start in a random cell, and walk left or right. Reaching the right end gives a reward of 1."""

    def reset(self):
        self.position, self.time = np.array([random.randrange(CELLS - 1)]), 0
        return self.position

    def step(self, action):
        if FIXED:
            self.position = self.position.copy()
        self.position[0] = max(self.position[0] + (1 if action else -1), 0)  # the bug: changed in place
        self.time += 1
        arrived = bool(self.position[0] == CELLS - 1)
        return self.position, float(arrived), arrived, self.time == LIMIT and not arrived


class ReplayBuffer:
    def __init__(self, capacity):
        self.steps = collections.deque(maxlen=capacity)

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        self.steps.append((obs.copy(), action, reward, next_obs.copy(), terminated, truncated))

    def sample(self, count):
        return random.choices(self.steps, k=count)


def play(env, q, buffer=None):
    """One episode: a random one that fills the buffer or, with no buffer, a greedy one."""
    obs = env.reset()
    while True:
        action = int(q[obs[0]].argmax()) if buffer is None else random.randrange(2)
        next_obs, reward, terminated, truncated = env.step(action)
        if buffer is not None:
            buffer.add(obs, action, reward, next_obs, terminated, truncated)
        if terminated or truncated:
            return reward
        obs = next_obs


def main():
    random.seed(0)
    env, q, buffer = Corridor(), np.zeros((CELLS, 2)), ReplayBuffer(1000)
    for _ in range(50):
        play(env, q, buffer)
        for obs, action, reward, next_obs, terminated, _ in buffer.sample(64):
            target = reward + (0 if terminated else 0.9 * q[next_obs[0]].max())
            q[obs[0], action] += 0.5 * (target - q[obs[0], action])
    print(f"The agent reaches the goal in {sum(play(env, q) for _ in range(100)):.0f} of 100 episodes.")


if __name__ == "__main__":
    main()
