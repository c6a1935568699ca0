"""Writes the states in this folder. They were made with flashbax 0.1.3, which the tests do not need.

Each env's `obs` counts up from 1, so an unfilled row is out of bounds. Step 2 of the last env has a NaN reward.
"""

import collections
import pathlib
import pickle

import flashbax as fbx
import jax
import jax.numpy as jnp

Step = collections.namedtuple("Step", "obs next_obs reward")


def steps(envs, start, stop):
    obs = jnp.broadcast_to(jnp.arange(start + 1.0, stop + 1.0)[:, None], (envs, stop - start, 2))
    reward = jnp.zeros((envs, stop - start)).at[-1].set(jnp.where(obs[0, :, 0] == 3, jnp.nan, 0))
    return {"obs": obs, "next_obs": obs + 1, "reward": reward}


def filled(buffer, envs, count, form=dict):
    state = buffer.init(form(**jax.tree.map(lambda x: x[0, 0], steps(envs, 0, 1))))
    for n in range(count):
        state = buffer.add(state, form(**steps(envs, n, n + 1)))
    return state


def main():
    sizes = {"add_batch_size": 2, "sample_batch_size": 1, "sample_sequence_length": 2, "period": 1}
    sizes |= {"min_length_time_axis": 2, "max_length_time_axis": 8}
    buffer = fbx.make_trajectory_buffer(**sizes)
    queue = fbx.make_trajectory_queue(
        add_batch_size=2, add_sequence_length=1, sample_sequence_length=2, max_length_time_axis=8
    )
    states = {
        "part": filled(buffer, 2, 5),
        "wrapped": filled(buffer, 2, 10),
        "namedtuple": filled(buffer, 2, 5, Step),
        "prioritised": filled(fbx.make_prioritised_trajectory_buffer(**sizes), 2, 5),
        "queue": queue.sample(filled(queue, 2, 5))[0],
        "checkpoint": {
            "params": jnp.ones((40, 40)),
            "key": jax.random.key(0),
            "buffer": filled(buffer, 2, 5),
        },
    }
    for name, state in states.items():
        (pathlib.Path(__file__).parent / f"{name}.pkl").write_bytes(pickle.dumps(state, 4))


if __name__ == "__main__":
    main()
