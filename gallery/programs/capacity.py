"""One call brings more rows than the buffer holds."""

from __future__ import annotations

from collections import deque
from typing import Any

from gallery.catalog import program
from gallery.libraries import (
    tianshou_step,
    torchrl_buffer,
)
from gallery.loops import play
from gallery.run import Run


@program()
def sized_in_batches_torchrl(run: Run) -> bool:
    """The storage's size is given in rollouts, where it counts steps."""
    from torchrl.envs import GymWrapper

    env = GymWrapper(run.env("Pendulum-v1"))
    env.set_seed(run.seed)
    buffer = run.guard(torchrl_buffer(4 if run.faulty else 4 * 50))
    for _ in range(6):
        buffer.extend(env.rollout(50, set_truncated=True))
        buffer.sample(32)
    return len(buffer) < 50


@program()
def sized_for_one_env_torchrl(run: Run) -> bool:
    """An on-policy buffer has room for one env's share. The twin is filled exactly by each call."""
    from torchrl.data import LazyStackStorage, ReplayBuffer, SamplerWithoutReplacement
    from torchrl.envs import GymWrapper, SerialEnv

    batched = SerialEnv(2, lambda: GymWrapper(run.env("Pendulum-v1")))
    batched.set_seed(run.seed)
    storage = LazyStackStorage(32 if run.faulty else 2 * 32)
    buffer = run.guard(ReplayBuffer(storage=storage, sampler=SamplerWithoutReplacement(), batch_size=16))
    for _ in range(4):
        buffer.extend(batched.rollout(32, set_truncated=True).reshape(-1))
        buffer.sample()
    return len(buffer) < 2 * 32


@program()
def demonstrations_do_not_fit_tianshou(run: Run) -> bool:
    from tianshou.data import ReplayBuffer

    demonstrations = ReplayBuffer(500)
    for step in play(run.env("CartPole-v1"), 500, run.seed):
        demonstrations.add(tianshou_step(*step))
    buffer = run.guard(ReplayBuffer(100 if run.faulty else 1000))
    buffer.update(demonstrations)
    return len(buffer) < len(demonstrations)


@program()
def episode_longer_than_deque(run: Run) -> bool:
    """`maxlen` was meant as a number of episodes."""

    class Memory:
        def __init__(self, capacity: int) -> None:
            self.steps: deque[dict[str, Any]] = deque(maxlen=capacity)

        def extend(self, episode: list[dict[str, Any]]) -> None:
            self.steps.extend(episode)

    env = run.env("MountainCar-v0")
    memory = run.guard(Memory(50 if run.faulty else 50 * 200), insert={"extend": ("time",)})
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    for number in range(5):
        memory.extend([dict(zip(names, step, strict=True)) for step in play(env, 200, run.seed + number)])
    return len(memory.steps) < 200
