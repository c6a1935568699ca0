"""A vector env in torch that behaves as Isaac Lab's do: an env that ends is reset within the same step."""

import pytest
import torch

from tests.support.devices import NEEDS_CUDA

DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


class PointMasses:
    """Each env pushes a mass on a plane, until it leaves a square or its time is up."""

    num_actions, max_episode_length = 2, 20

    def __init__(self, device="cpu", num_envs=8, nan_at=None, in_place=False):
        """`nan_at` is the step that returns a NaN. With `in_place`, every observation is the same tensor."""
        self.device, self.num_envs, self.nan_at, self.in_place = device, num_envs, nan_at, in_place
        self._random = torch.Generator(device).manual_seed(0)
        self._state, self.steps = self._starts(), 0
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)

    def _starts(self):
        return torch.rand(self.num_envs, 4, generator=self._random, device=self.device) - 0.5

    def observe(self):
        observation = self._state if self.in_place else self._state.clone()
        if self.steps == self.nan_at:
            observation[5, 2] = torch.nan
        return observation

    def advance(self, actions):
        """Returns the rewards, terminated, truncated, and the observations before any reset."""
        state = self._state
        state[:, 2:] += 0.1 * actions.nan_to_num().clamp(-1, 1)
        state[:, :2] += 0.1 * state[:, 2:]
        self.episode_length_buf, self.steps = self.episode_length_buf + 1, self.steps + 1
        terminated = state[:, :2].abs().amax(1) > 0.9
        truncated = ~terminated & (self.episode_length_buf >= self.max_episode_length)
        final, ended = state.clone(), terminated | truncated
        state.copy_(torch.where(ended[:, None], self._starts(), state))
        self.episode_length_buf = self.episode_length_buf * ~ended
        return 1 - final[:, :2].abs().amax(1).clamp(max=1), terminated, truncated, final
