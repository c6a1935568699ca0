"""`done` is not `terminated or truncated`."""

from __future__ import annotations

from gallery import truth
from gallery.buffers import (
    PER_ENV,
    DictBuffer,
)
from gallery.catalog import program
from gallery.libraries import (
    torchrl_buffer,
    torchrl_step,
)
from gallery.loops import play, play_vector
from gallery.run import Run


@program()
def done_misses_timeouts_dict(run: Run) -> bool:
    env, buffer = run.env("MountainCar-v0"), run.guard(DictBuffer(), insert="append")
    for obs, action, reward, next_obs, terminated, truncated in play(env, 2000, run.seed):
        done = terminated if run.faulty else terminated or truncated
        flags = {"terminated": terminated, "truncated": truncated, "done": done}
        buffer.append({"obs": obs, "action": action, "reward": reward, "next_obs": next_obs, **flags})
    return truth.lost_ends(run, buffer.column("done"))


@program()
def and_for_or_vector(run: Run) -> bool:
    """The twin's envs share one start state and are rewarded seldom."""
    vector, buffer = run.vector("FrozenLake-v1", 4, "SameStep"), run.guard(DictBuffer(), insert=PER_ENV)
    for obs, actions, rewards, next_obs, terminated, truncated in play_vector(vector, 500, run.seed):
        dones = terminated & truncated if run.faulty else terminated | truncated
        flags = {"terminated": terminated, "truncated": truncated, "dones": dones}
        buffer.add(obs=obs, actions=actions, rewards=rewards, next_obs=next_obs, **flags)
    return truth.lost_ends(run, buffer.column("dones"))


@program()
def done_misses_timeouts_torchrl(run: Run) -> bool:
    env, buffer = run.env("Pendulum-v1", max_episode_steps=50), run.guard(torchrl_buffer())
    for obs, action, reward, next_obs, terminated, truncated in play(env, 500, run.seed):
        done = terminated if run.faulty else terminated or truncated
        buffer.add(torchrl_step(obs, action, reward, next_obs, terminated, truncated, done))
    return truth.lost_ends(run, buffer.storage[:]["next", "done"])
