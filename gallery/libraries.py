"""Building and reading the libraries' buffers. Each library is imported only by a program that uses it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from gallery.buffers import Pairs


def sb3_buffer(env: Any, size: int = 5000) -> Any:
    """For a single env, a Gymnasium vector env or a `VecEnv`."""
    from stable_baselines3.common.buffers import ReplayBuffer

    seen = getattr(env, "single_observation_space", env.observation_space)
    taken = getattr(env, "single_action_space", env.action_space)
    return ReplayBuffer(size, seen, taken, "cpu", n_envs=getattr(env, "num_envs", 1))


def sb3_infos(terminated: Any, truncated: Any) -> list[dict[str, bool]]:
    """How Stable-Baselines3 is told which ends are timeouts."""
    timeouts = np.atleast_1d(np.logical_and(truncated, np.logical_not(terminated)))
    return [{"TimeLimit.truncated": bool(flag)} for flag in timeouts]


def sb3_pairs(buffer: Any) -> Pairs:
    columns = (buffer.observations, buffer.next_observations)
    obs, next_obs = (np.concatenate(column[: buffer.pos]) for column in columns)
    return list(zip(obs, next_obs, strict=True))


def tianshou_step(obs: Any, act: Any, rew: Any, obs_next: Any, terminated: Any, truncated: Any) -> Any:
    from tianshou.data import Batch

    return Batch(obs=obs, act=act, rew=rew, obs_next=obs_next, terminated=terminated, truncated=truncated)


def tianshou_pairs(buffer: Any) -> Pairs:
    rows = buffer.sample_indices(0)
    return list(zip(buffer.obs[rows], buffer.obs_next[rows], strict=True))


def torchrl_buffer(size: int = 5000, ndim: int = 1) -> Any:
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

    return TensorDictReplayBuffer(storage=LazyTensorStorage(size, ndim=ndim))


def torchrl_step(
    obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any, done: Any = None
) -> Any:
    """One step in TorchRL's layout. `done` is by default either of the other flags."""
    from tensordict import TensorDict

    following = {
        "observation": torch.tensor(next_obs),
        "reward": torch.tensor([reward], dtype=torch.float32),
        "terminated": torch.tensor([bool(terminated)]),
        "truncated": torch.tensor([bool(truncated)]),
        "done": torch.tensor([bool(terminated or truncated if done is None else done)]),
    }
    return TensorDict(observation=torch.tensor(obs), action=torch.tensor(action), next=following)


def torchrl_pairs(buffer: Any) -> Pairs:
    stored = buffer.storage[:].reshape(-1)
    return list(zip(stored["observation"].numpy(), stored["next", "observation"].numpy(), strict=True))
