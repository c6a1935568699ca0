"""A sample holds something that never went in. These programs pass `trace_samples=True`."""

from __future__ import annotations

import random
from collections import deque
from typing import Any

import numpy as np

from gallery import envs, truth
from gallery.buffers import (
    ArrayBuffer,
    DictBuffer,
)
from gallery.catalog import program
from gallery.loops import play
from gallery.run import Run


def _train(run: Run, env: Any, buffer: Any, steps: int = 800) -> list[dict[str, Any]]:
    """The batches that a short run draws. `done` tells the samplers where episodes end."""
    batches = []
    for step, (obs, action, reward, next_obs, terminated, truncated) in enumerate(play(env, steps, run.seed)):
        buffer.store(obs, action, reward, next_obs, terminated or truncated)
        if step >= 100 and step % 10 == 0:
            batches.append(buffer.sample(32))
    return batches


def _pairs(batches: list[dict[str, Any]]) -> list[tuple[Any, Any]]:
    return [pair for batch in batches for pair in zip(batch["obs"], batch["next_obs"], strict=True)]


@program()
def each_field_drawn_apart(run: Run) -> bool:
    """The indices are drawn inside the comprehension."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            stored = self.rows(slice(self.size))
            if run.faulty:
                return {key: rows[np.random.choice(self.size, batch_size)] for key, rows in stored.items()}
            index = np.random.choice(self.size, batch_size)
            return {key: rows[index] for key, rows in stored.items()}

    env = run.env("CartPole-v1")
    buffer = run.guard(Buffer(env), insert="store", sample="sample", trace_samples=True)
    return truth.made_up(run, _pairs(_train(run, env, buffer)))


@program()
def successor_from_next_row_images(run: Run) -> bool:
    """To save memory, the successor is read from the next row, also where that starts a new episode."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            index = np.random.randint(0, self.size - 1, batch_size)
            next_obs, ends = self.obs_buf[index + 1], self.done_buf[index] > 0
            if not run.faulty:
                next_obs[ends] = self.next_obs_buf[index[ends]]
            return {**self.rows(index), "next_obs": next_obs}

    env = run.env(envs.room)
    buffer = run.guard(Buffer(env, 600), insert="store", sample="sample", trace_samples=True)
    return truth.made_up(run, _pairs(_train(run, env, buffer, 600)))


@program()
def columns_out_of_step(run: Run) -> bool:
    """One of several deques has another length, so the fields drift apart once it is full."""

    class Buffer:
        def __init__(self) -> None:
            self.columns = {key: deque[Any](maxlen=500) for key in ("obs", "act", "rew", "done")}
            self.columns["next_obs"] = deque(maxlen=501 if run.faulty else 500)

        def store(self, obs: Any, act: Any, rew: Any, next_obs: Any, done: Any) -> None:
            for key, value in {
                "obs": obs,
                "act": act,
                "rew": rew,
                "next_obs": next_obs,
                "done": done,
            }.items():
                self.columns[key].append(value)

        def sample(self, batch_size: int) -> dict[str, Any]:
            index = random.sample(range(len(self.columns["obs"])), batch_size)
            return {key: np.array([column[at] for at in index]) for key, column in self.columns.items()}

    buffer = run.guard(Buffer(), insert="store", sample="sample", trace_samples=True)
    return truth.made_up(run, _pairs(_train(run, run.env("CartPole-v1"), buffer)))


@program()
def window_over_the_write_head(run: Run) -> bool:
    """In a full ring, a window of steps runs from the newest row into the oldest."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            oldest = 0 if run.faulty or self.size < self.capacity else self.ptr
            windows = (oldest + np.arange(self.size - 7)[:, None] + np.arange(8)) % self.capacity
            windows = windows[~self.done_buf[windows[:, :-1]].any(axis=1)]
            return self.rows(windows[np.random.choice(len(windows), batch_size)])

    env = run.env("Pendulum-v1")
    axes = {"sample": ("batch", "time")}
    buffer = run.guard(Buffer(env, 300), insert="store", sample=axes, trace_samples=True)
    return any((batch["obs"][:, 1:] != batch["next_obs"][:, :-1]).any() for batch in _train(run, env, buffer))


@program()
def window_over_two_episodes(run: Run) -> bool:
    """Only a window's first two steps are compared for their episode."""

    class Buffer(DictBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            ids, reach = self.column("episode_id"), 1 if run.faulty else 5
            starts = [at for at in range(len(ids) - 5) if ids[at] == ids[at + reach]]
            windows = np.random.choice(starts, batch_size)[:, None] + np.arange(6)
            return {key: self.column(key)[windows] for key in self.steps[0]}

    buffer = run.guard(Buffer(), insert="add", sample={"sample": ("batch", "time")}, trace_samples=True)
    episode, ids = 0, []
    for step, fields in enumerate(play(run.env("CartPole-v1"), 600, run.seed)):
        obs, action, reward, _, terminated, truncated = fields
        buffer.add(obs=obs, action=action, reward=reward, episode_id=episode)
        episode += terminated or truncated
        if step >= 100 and step % 25 == 0:
            ids.append(buffer.sample(16)["episode_id"])
    return any((window[:, 0] != window[:, -1]).any() for window in ids)


@program()
def normalised_in_the_storage(run: Run) -> bool:
    """Scaling a slice in place also scales the storage. The twin scales a copy, so its samples differ too."""

    class Buffer(ArrayBuffer):
        def sample(self, batch_size: int) -> dict[str, Any]:
            start = np.random.randint(self.size - batch_size)
            batch = self.rows(slice(start, start + batch_size))
            if run.faulty:
                batch["rew"] *= 0.1
            else:
                batch["rew"] = batch["rew"] * 0.1
            return batch

    env = run.env("CartPole-v1")
    buffer = run.guard(Buffer(env), insert="store", sample="sample", trace_samples=True)
    _train(run, env, buffer)
    return bool((buffer.rew_buf[: buffer.size] != 1).any())
