"""One env of 64 gives a NaN in the middle of a jitted loop that fills a flashbax buffer. Needs flashbax."""

import logging

import flashbax
import jax
import jax.numpy as jnp

import specguard

ENVS = 64


def make_buffer():
    return flashbax.make_flat_buffer(ENVS * 500, ENVS, sample_batch_size=32, add_batch_size=ENVS)


def collect(buffer):
    def step(carry, key):
        state, position = carry
        action = jax.random.uniform(key, (ENVS,), minval=-1.0)
        position = position + 0.02 * action
        reward = jnp.log(position)  # the slip: in time, one env strays below zero
        state = buffer.add(state, {"obs": position[:, None], "action": action, "reward": reward})
        return (state, position), None

    state = buffer.init({"obs": jnp.zeros(1), "action": 0.0, "reward": 0.0})
    keys = jax.random.split(jax.random.key(0), 400)
    return jax.lax.scan(step, (state, jnp.full(ENVS, 0.5)), keys)[0][0]


def run(buffer):
    return jax.block_until_ready(jax.jit(lambda: collect(buffer))())


def main():
    print("\n== Unguarded ==")
    rewards = run(make_buffer()).experience["reward"]
    print(
        f"All 400 steps went in with no error. The buffer now holds {jnp.isnan(rewards).sum()} NaN rewards."
    )

    print("\n== Guarded ==")
    logging.getLogger("jax").setLevel(logging.CRITICAL)  # or JAX would also log the error
    try:
        run(specguard.guard(make_buffer()))
    except jax.errors.JaxRuntimeError as error:
        print(f"JaxRuntimeError: ... ValidationError:{str(error).rpartition('ValidationError:')[2]}")


if __name__ == "__main__":
    main()
