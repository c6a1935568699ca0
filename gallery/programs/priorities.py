"""A priority is updated to NaN, to infinity or to a negative number."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from gallery.buffers import (
    ArrayBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    tianshou_step,
)
from gallery.loops import play
from gallery.run import Run


class Prioritized(ArrayBuffer):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.priorities = np.ones(self.capacity)

    def sample(self, batch_size: int) -> dict[str, Any]:
        # A common patch for "probabilities contain NaN", after which nothing fails any more.
        weights = np.nan_to_num(self.priorities[: self.size], posinf=1e6).clip(1e-6)
        indices = np.random.choice(self.size, batch_size, p=weights / weights.sum())
        return {**self.rows(indices), "indices": indices}

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        self.priorities[indices] = priorities


def _td_errors(obs: Any, reward: Any, next_obs: Any) -> Any:
    """Those of a fixed linear value function. They have both signs."""
    return reward + 0.99 * 20 * next_obs.sum(axis=1) - 20 * obs.sum(axis=1)


def _train(run: Run, priority_of: Any) -> bool:
    env = run.env("CartPole-v1")
    buffer = run.guard(Prioritized(env), insert="store", sample="sample")
    for step, (obs, action, reward, next_obs, terminated, _) in enumerate(play(env, 500, run.seed)):
        buffer.store(obs, action, reward, next_obs, terminated)
        if step >= 100 and step % 4 == 0:
            batch = buffer.sample(32)
            errors = _td_errors(batch["obs"], batch["rew"], batch["next_obs"])
            buffer.update_priorities(batch["indices"], priority_of(errors))
    return not (buffer.priorities >= 0).all()


@program()
def abs_forgotten_arrays(run: Run) -> bool:
    return _train(run, lambda errors: (errors if run.faulty else np.abs(errors)) + 1e-6)


@program()
def root_of_signed_error_tensors(run: Run) -> bool:
    """The exponent is applied before `abs`, which gives NaN for every negative error."""

    def priority_of(errors: Any) -> Any:
        errors = torch.as_tensor(errors)
        return errors.pow(0.6).abs() if run.faulty else errors.abs().pow(0.6)

    return _train(run, priority_of)


def _train_tianshou(run: Run, weight_of: Any) -> bool:
    """It stops at the first bad update, since Tianshou's next sample would fail."""
    from tianshou.data import PrioritizedReplayBuffer

    buffer = run.guard(PrioritizedReplayBuffer(1000, alpha=0.6, beta=0.4))
    for step, fields in enumerate(play(run.env("CartPole-v1"), 400, run.seed)):
        buffer.add(tianshou_step(*fields))
        if step >= 100 and step % 4 == 0:
            batch, indices = buffer.sample(32)
            buffer.update_weight(indices, weight_of(batch))
            if not np.isfinite(buffer.weight[indices]).all():
                return True
    return False


@program()
def zero_spread_tianshou(run: Run) -> bool:
    """Rewards are standardised, and CartPole's are all alike. The twin passes signed errors, as Tianshou allows."""

    def weight_of(batch: Any) -> Any:
        rewards = (batch.rew - batch.rew.mean()) / (batch.rew.std() + (0 if run.faulty else 1e-8))
        return _td_errors(batch.obs, rewards, batch.obs_next)

    return _train_tianshou(run, weight_of)


@program()
def half_precision_overflow_tianshou(run: Run) -> bool:
    """Squared errors overflow in float16."""

    def weight_of(batch: Any) -> Any:
        errors = torch.as_tensor(100 * _td_errors(batch.obs, batch.rew, batch.obs_next))
        return errors.to(torch.float16 if run.faulty else torch.float32).square().float()

    return _train_tianshou(run, weight_of)
