"""Small envs and buffers for the examples in docs/. They are correct, and need only NumPy."""

import collections

import numpy as np


class Cart:
    """A cart on a track, with Gymnasium's API. It observes its position and speed, and is pushed left or right.

    An episode terminates when the cart leaves the track, and is truncated after 50 steps.
    """

    def __init__(self, seed=0):
        self._starts, self._actions = np.random.default_rng(seed), np.random.default_rng(1000 + seed)

    def random_action(self):
        return int(self._actions.integers(2))

    def reset(self):
        self._position, self._speed, self._time = self._starts.uniform(-0.9, 0.9), 0.0, 0
        return self._observe(), {}

    def step(self, action):
        self._speed += 0.002 if action else -0.002
        self._position += self._speed + 0.001
        self._time += 1
        terminated = abs(self._position) > 1
        return self._observe(), 1.0, terminated, self._time == 50 and not terminated, {}

    def render(self):
        """A picture of the cart, with values from 0 to 0.9."""
        picture = np.zeros((32, 32, 3), np.float32)
        picture[12:20, int(np.clip((self._position + 1) * 16, 0, 31))] = 0.9
        return picture

    def _observe(self):
        return np.array([self._position, self._speed], np.float32)


class Carts:
    """A cart for each seed. As in Gymnasium 1.x, one whose episode has ended spends the next step on its reset."""

    def __init__(self, seeds):
        self._carts, self._actions = [Cart(seed) for seed in seeds], np.random.default_rng(0)

    def random_action(self):
        return self._actions.integers(2, size=len(self._carts))

    def reset(self):
        self._ended = np.zeros(len(self._carts), bool)
        return np.stack([cart.reset()[0] for cart in self._carts]), {}

    def step(self, actions):
        results = [
            (cart.reset()[0], 0.0, False, False) if ended else cart.step(action)[:4]
            for cart, action, ended in zip(self._carts, actions, self._ended, strict=True)
        ]
        obs, reward, terminated, truncated = map(np.array, zip(*results, strict=True))
        self._ended = terminated | truncated
        return obs, reward, terminated, truncated, {}


class ReplayBuffer:
    """Keeps the very objects that it is given."""

    def __init__(self, capacity=10_000):
        self.steps = collections.deque(maxlen=capacity)

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        self.steps.append((obs, action, reward, next_obs, terminated, truncated))


def demonstration(seed, steps=50):
    """The joint angles and the actions of one episode of an arm. Each action moves the joints by its value."""
    random = np.random.default_rng(seed)
    action = random.normal(0, 0.05, (steps, 3))
    return random.uniform(-1, 1, 3) + np.cumsum(action, axis=0) - action, action
