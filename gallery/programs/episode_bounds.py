"""The stored flags do not mark where episodes really begin and end."""

from __future__ import annotations

import numpy as np
import torch

from gallery import envs, truth
from gallery.buffers import (
    DictBuffer,
    Experience,
    ExperienceBuffer,
    ReplayMemory,
)
from gallery.catalog import program
from gallery.loops import play_vector
from gallery.run import Run


@program()
def id_changes_with_no_flag(run: Run) -> bool:
    """The loop has a step limit of its own, and sets no flag when it reaches it."""
    env, buffer = run.env("Pendulum-v1"), run.guard(DictBuffer(), insert="add")
    for episode in range(25):
        obs, _ = env.reset(seed=run.seed + episode)
        for t in range(60):
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated or (t == 59 and not run.faulty)
            buffer.add(obs=obs, action=action, reward=reward, done=done, episode_id=episode)
            obs = next_obs
    return bool((buffer.column("done")[:-1] != np.diff(buffer.column("episode_id"))).any())


@program()
def first_with_no_last_images(run: Run) -> bool:
    """Sequences for a world model, in which `is_last` misses the timeouts."""
    env, buffer = run.env(envs.room), run.guard(DictBuffer(), insert="append")
    for episode in range(40):
        image, _ = env.reset(seed=run.seed + episode)
        reward, terminated, truncated, first = 0.0, False, False, True
        while True:
            last = terminated if run.faulty else terminated or truncated
            action = env.action_space.sample()
            flags = {"is_first": first, "is_last": last, "is_terminal": terminated}
            buffer.append({"image": image, "action": action, "reward": reward, **flags})
            if terminated or truncated:
                break
            image, reward, terminated, truncated, _ = env.step(action)
            first = False
    return truth.lost_ends(run, buffer.column("is_last"))


@program()
def no_reset_after_termination(run: Run) -> bool:
    """The loop resets only at a timeout, so the pole goes on falling."""
    env, buffer = run.env("CartPole-v1", max_episode_steps=80), run.guard(ExperienceBuffer(), insert="append")
    obs, _ = env.reset(seed=run.seed)
    for _ in range(1500):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.append(Experience(obs, action, reward, terminated, truncated, next_obs))
        obs = env.reset()[0] if truncated or (terminated and not run.faulty) else next_obs
    return len(env.starts) <= sum(item.terminated for item in buffer.items)


@program()
def reset_result_dropped(run: Run) -> bool:
    """`env.reset()` is called, but the next episode starts from the last one's final observation."""
    env, memory = run.env("CartPole-v1"), run.guard(ReplayMemory(), insert="push")
    state, _ = env.reset(seed=run.seed)
    for _ in range(1500):
        action = env.action_space.sample()
        next_state, reward, terminated, truncated, _ = env.step(action)
        memory.push(state, action, next_state, reward, terminated)
        state = next_state
        if terminated or truncated:
            if run.faulty:
                env.reset()
            else:
                state, _ = env.reset()
    return truth.made_up(run, memory.pairs())


@program()
def flags_of_another_env(run: Run) -> bool:
    """[time, env] flags are flattened in another order than the observations."""
    vector, buffer = run.vector("CartPole-v1", 4, "SameStep"), run.guard(DictBuffer(), insert="add")
    columns = zip(*play_vector(vector, 600, run.seed), strict=True)
    obs, actions, rewards, _, terminated, truncated = map(np.array, columns)
    dones = terminated | truncated
    dones[-1] = True  # each env's run is cut off here
    flags = dones.reshape(-1) if run.faulty else dones.T.reshape(-1)
    rows = (np.concatenate(column.swapaxes(0, 1)) for column in (obs, actions, rewards))
    for seen, action, reward, done in zip(*rows, flags, strict=True):
        buffer.add(obs=seen, action=action, reward=reward, done=done)
    return bool((buffer.column("done").reshape(4, -1) != dones.T).any())


@program()
def done_as_episode_start_sb3(run: Run) -> bool:
    """A rollout buffer is given this step's `done`, where it wants that of the step before."""
    from stable_baselines3.common.buffers import RolloutBuffer

    vector = run.vector("CartPole-v1", 4, "SameStep")
    spaces = (vector.single_observation_space, vector.single_action_space)
    buffer = run.guard(RolloutBuffer(512, *spaces, "cpu", n_envs=4))
    starts = np.ones(4, bool)
    for obs, actions, rewards, _, terminated, truncated in play_vector(vector, 512, run.seed):
        dones = terminated | truncated
        buffer.add(obs, actions, rewards, dones if run.faulty else starts, torch.randn(4), -torch.rand(4))
        starts = dones
    real = {truth.fingerprint(obs) for env in run.envs for obs in env.starts}
    return any(truth.fingerprint(obs) not in real for obs in buffer.observations[buffer.episode_starts > 0])


@program()
def cut_rollouts_torchrl(run: Run) -> bool:
    """Rollouts of a fixed length are joined for a slice sampler, with nothing to mark where each was cut."""
    from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
    from torchrl.envs import GymWrapper, InitTracker, TransformedEnv

    env = TransformedEnv(GymWrapper(run.env("Pendulum-v1")), InitTracker())
    env.set_seed(run.seed)
    sampler = SliceSampler(slice_len=8, end_key=("next", "done"))
    buffer = run.guard(TensorDictReplayBuffer(storage=LazyTensorStorage(2000), sampler=sampler))
    for _ in range(20):
        buffer.extend(env.rollout(40, set_truncated=not run.faulty))
    stored = buffer.storage[:]
    return bool((stored["is_init"][1:] != stored["next", "done"][:-1]).any())
