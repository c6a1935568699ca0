"""A field never holds anything."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gallery import envs
from gallery.buffers import (
    ArrayBuffer,
    DictBuffer,
    ReplayMemory,
)
from gallery.catalog import program
from gallery.libraries import (
    sb3_infos,
    tianshou_step,
)
from gallery.loops import play
from gallery.run import Run


@program()
def scaled_then_cast_arrays(run: Run) -> bool:
    """Frames are scaled to [0, 1], and then made bytes again to save memory."""

    def prepare(frame: Any) -> Any:
        return (frame / 255 if run.faulty else frame).astype(np.uint8)

    env = run.env(envs.room)
    buffer = run.guard(ArrayBuffer(env, 1000), insert="store")
    for obs, action, reward, next_obs, terminated, _ in play(env, 1000, run.seed):
        buffer.store(prepare(obs), action, reward, prepare(next_obs), terminated)
    return not buffer.obs_buf.any()


@program()
def crop_misses_the_scene_tensors(run: Run) -> bool:
    """The crop takes in only the white background."""

    def prepare(frame: Any) -> Any:
        crop = frame[:, :8] if run.faulty else frame[:, 16:60]
        return torch.tensor(crop).permute(2, 0, 1)[:, :30].float() / 255

    env, memory = run.env(envs.cartpole_pixels), run.guard(ReplayMemory(), insert="push")
    for obs, action, reward, next_obs, terminated, _ in play(env, 400, run.seed):
        memory.push(
            prepare(obs), torch.tensor([[action]]), prepare(next_obs), torch.tensor([reward]), terminated
        )
    return all(bool((step.state == 1).all()) for step in memory.memory)


@program()
def camera_never_read_sb3(run: Run) -> bool:
    """The second camera's picture goes under a misspelt key. The twin has a contact sensor that never fires."""
    from stable_baselines3.common.buffers import DictReplayBuffer

    def observe(frame: Any) -> dict[str, Any]:
        readings = {"front": frame, "wirst" if run.faulty else "wrist": frame[::-1].copy()}
        return {key: readings.get(key, np.zeros(part.shape, part.dtype))[None] for key, part in space.items()}

    env = run.env(envs.room)
    camera, contact = env.observation_space, gym.spaces.Box(0, 1, (4,), np.float32)
    space = gym.spaces.Dict(front=camera, wrist=camera, contact=contact)
    buffer = run.guard(DictReplayBuffer(1000, space, env.action_space, "cpu"))
    for obs, action, reward, next_obs, terminated, truncated in play(env, 800, run.seed):
        done, infos = np.array([terminated or truncated]), sb3_infos(terminated, truncated)
        buffer.add(observe(obs), observe(next_obs), np.array([action]), np.array([reward]), done, infos)
    return not buffer.observations["wrist"].any()


@program()
def empty_slice_dict(run: Run) -> bool:
    """The goal is cut from past the observation's end. The twin's goal never changes, and its rewards are sparse."""
    env, buffer = run.env(envs.reach, fixed_start=True), run.guard(DictBuffer(), insert="add")
    for obs, action, reward, next_obs, terminated, _ in play(env, 1500, run.seed):
        goal = obs[4:] if run.faulty else obs[2:]
        buffer.add(
            obs=obs[:2], goal=goal, action=action, reward=reward, next_obs=next_obs[:2], done=terminated
        )
    return bool(buffer.column("goal").size == 0)


@program()
def integer_division_tianshou(run: Run) -> bool:
    from tianshou.data import ReplayBuffer

    def prepare(frame: Any) -> Any:
        grey = frame.mean(axis=2, dtype=np.float32)
        return grey // 255 if run.faulty else grey / 255

    env, buffer = run.env(envs.room), run.guard(ReplayBuffer(1000))
    for obs, action, reward, next_obs, terminated, truncated in play(env, 800, run.seed):
        buffer.add(tianshou_step(prepare(obs), action, reward, prepare(next_obs), terminated, truncated))
    return not buffer.obs.any()
