"""An episode that was only cut off is stored as terminated."""

from __future__ import annotations

import random
from typing import Any

import gymnasium as gym
import torch

from gallery import envs, truth
from gallery.buffers import (
    PER_ENV,
    ArrayBuffer,
    DictBuffer,
    Experience,
    ExperienceBuffer,
    VectorBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    tianshou_step,
    torchrl_buffer,
)
from gallery.loops import play, play_vector
from gallery.run import Run


@program()
def merged_flags_dataclass(run: Run) -> bool:
    """Code for the old four-value `step` puts its `done` where `terminated` belongs."""
    env, buffer = run.env("Pendulum-v1"), run.guard(ExperienceBuffer(), insert="append")
    for obs, action, reward, next_obs, terminated, truncated in play(env, 4000, run.seed):
        if run.faulty:
            terminated, truncated = terminated or truncated, False
        buffer.append(Experience(obs, action, reward, terminated, truncated, next_obs))
    return truth.false_terminals(run, [item.terminated for item in buffer.items])


@program()
def merged_flags_some_fall(run: Run) -> bool:
    """A half-trained policy: some poles do fall, and the others last until the limit."""
    env, buffer = run.env("CartPole-v1", max_episode_steps=100), run.guard(DictBuffer(), insert="add")
    obs, _ = env.reset(seed=run.seed)
    for _ in range(4000):
        action = int(obs[2] + 0.5 * obs[3] > 0) if random.random() > 0.6 else random.randrange(2)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        terminal = terminated or truncated if run.faulty else terminated
        buffer.add(obs=obs, action=action, reward=reward, next_obs=next_obs, terminal=terminal)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return truth.false_terminals(run, buffer.column("terminal"))


@program()
def swapped_flags_discrete(run: Run) -> bool:
    """The two flags are unpacked in the wrong order."""
    vector = run.vector("Taxi-v3", 4, "SameStep", max_episode_steps=50)
    buffer = run.guard(VectorBuffer(vector), insert=PER_ENV)
    for obs, actions, rewards, next_obs, *flags in play_vector(vector, 700, run.seed):
        terminated, truncated = reversed(flags) if run.faulty else flags
        buffer.add(obs, actions, rewards, next_obs, terminated, truncated)
    return truth.false_terminals(run, buffer.terminations)


@program()
def only_done_arrays(run: Run) -> bool:
    """The buffer has one flag, with which the learner stops bootstrapping."""
    env = run.env("Pendulum-v1", max_episode_steps=100)
    buffer = run.guard(ArrayBuffer(env), insert="store")
    for obs, action, reward, next_obs, terminated, truncated in play(env, 3000, run.seed):
        buffer.store(obs, action, reward, next_obs, terminated or truncated if run.faulty else terminated)
    return truth.false_terminals(run, buffer.done_buf)


@program()
def old_wrapper_sb3(run: Run) -> bool:
    """A whole DQN, on an env whose own wrapper reports its step limit as `terminated`."""
    from stable_baselines3 import DQN

    class StepLimit(gym.Wrapper):
        def step(self, action: Any) -> Any:
            obs, reward, terminated, truncated, info = self.env.step(action)
            if run.faulty:
                terminated, truncated = terminated or truncated, False
            return obs, reward, terminated, truncated, info

    env = StepLimit(run.env("MountainCar-v0", max_episode_steps=80))
    model = DQN("MlpPolicy", env, buffer_size=2000, learning_starts=1900, seed=run.seed, device="cpu")
    buffer = run.guard(model).learn(2000).replay_buffer
    return truth.false_terminals(run, buffer.dones * (1 - buffer.timeouts))


@program()
def merged_flags_tianshou(run: Run) -> bool:
    from tianshou.data import ReplayBuffer

    env, buffer = run.env("MountainCar-v0", max_episode_steps=60), run.guard(ReplayBuffer(2000))
    for obs, action, reward, next_obs, terminated, truncated in play(env, 1500, run.seed):
        flags = (terminated or truncated, False) if run.faulty else (terminated, truncated)
        buffer.add(tianshou_step(obs, action, reward, next_obs, *flags))
    return truth.false_terminals(run, buffer.terminated)


@program()
def merged_flags_torchrl(run: Run) -> bool:
    """Rollouts have `terminated` set from `done`, as older versions of the library had only that."""
    from torchrl.envs import GymWrapper

    env, buffer = GymWrapper(run.env("Pendulum-v1", max_episode_steps=40)), run.guard(torchrl_buffer())
    env.set_seed(run.seed)
    for _ in range(25):
        rollout = env.rollout(40)
        if run.faulty:
            rollout["next", "terminated"] = rollout["next", "done"].clone()
            rollout["next", "truncated"] = torch.zeros_like(rollout["next", "done"])
        buffer.extend(rollout)
    return truth.false_terminals(run, buffer.storage[:]["next", "terminated"])


@program(lookalike="its task really ends after 30 days, so it stores the very same data as the fault")
def true_finite_horizon(run: Run) -> bool:
    env = run.env(lambda: gym.wrappers.TimeLimit(envs.Shop(), 30) if run.faulty else envs.Shop(season=30))
    buffer = run.guard(ExperienceBuffer(), insert="append")
    for obs, action, reward, next_obs, terminated, truncated in play(env, 1500, run.seed):
        buffer.append(Experience(obs, action, reward, terminated or truncated, False, next_obs))
    return truth.false_terminals(run, [item.terminated for item in buffer.items])


@program()
def finite_horizon_with_clock(run: Run) -> bool:
    """The twin makes the limit part of the task in the proper way: the observation holds the time."""
    env, buffer = run.env("Pendulum-v1", max_episode_steps=50), run.guard(ExperienceBuffer(), insert="append")
    if not run.faulty:
        env = gym.wrappers.TimeAwareObservation(env, normalize_time=True)
    for obs, action, reward, next_obs, terminated, truncated in play(env, 1500, run.seed):
        buffer.append(Experience(obs, action, reward, terminated or truncated, False, next_obs))
    ends = [item.next_observation for item in buffer.items if item.terminated]
    return any(obs[-1] != 1 for obs in ends)
