"""A jitted flashbax loop with the default guard, beside the bare loop: 256 envs and a small MLP policy.

A second bare loop, compiled apart, shows the noise. The loops take turns, and each goes on from its own last state.
"""

import statistics
import time

import flashbax
import jax
import jax.numpy as jnp

import specguard
from benchmarks.timing import at_most, row

ENVS, OBS, ACTIONS, HIDDEN = 256, 16, 4, 64
STEPS, TURNS = 500, 30


def make_buffer():
    return flashbax.make_flat_buffer(ENVS * 1000, ENVS, sample_batch_size=256, add_batch_size=ENVS)


def policy(weights, obs):
    for layer in weights:
        obs = jnp.tanh(obs @ layer)
    return obs


def loss(weights, pair):
    """It reads each field, as a learner does."""
    step = pair.first
    target = step["reward"] + 0.99 * ~step["done"] * policy(weights, step["next_obs"]).max(1)
    value = (policy(weights, step["obs"]) * step["action"]).sum(1)
    return ((value - jax.lax.stop_gradient(target)) ** 2).mean()


class Loop:
    def __init__(self, buffer, samples):
        sizes, keys = (OBS, HIDDEN, HIDDEN, ACTIONS), jax.random.split(jax.random.key(0), 5)
        weights = [jax.random.normal(keys[at], sizes[at : at + 2]) / sizes[at] ** 0.5 for at in range(3)]
        push = jax.random.normal(keys[3], (ACTIONS, OBS))

        def step(carry, _):
            state, obs, age, key, weights = carry
            action = policy(weights, obs)
            following, done = 0.95 * obs + 0.1 * action @ push, age >= 199
            reward = -(following**2).sum(1)
            batch = {"obs": obs, "action": action, "reward": reward, "next_obs": following, "done": done}
            state = buffer.add(state, batch)
            if samples:
                key, use = jax.random.split(key)
                slopes = jax.grad(loss)(weights, buffer.sample(state, use).experience)
                weights = [layer - 1e-4 * slope for layer, slope in zip(weights, slopes, strict=True)]
            obs = jnp.where(done[:, None], jnp.sin(100 * following), following)
            return (state, obs, jnp.where(done, 0, age + 1), key, weights), None

        obs = jax.random.normal(keys[4], (ENVS, OBS))
        example = {"obs": obs[0], "action": push[:, 0], "reward": 0.0, "next_obs": obs[0], "done": False}
        self.carry = buffer.init(example), obs, jnp.arange(ENVS) % 200, keys[0], weights
        self._run = jax.jit(lambda carry: jax.lax.scan(step, carry, length=STEPS)[0], donate_argnums=0)

    def turn(self):
        """Microseconds for each step. On an accelerator, the process only waits."""
        clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
        start = clock()
        self.carry = jax.block_until_ready(self._run(self.carry))
        return (clock() - start) / STEPS * 1e6


def measure(work, samples):
    loops = bare, twin, guarded = [
        Loop(buffer, samples) for buffer in (make_buffer(), make_buffer(), specguard.guard(make_buffer()))
    ]
    times = {loop: [] for loop in loops}
    for number in range(TURNS + 2):  # the first two compile, and fill the buffer
        for loop in loops[number % 3 :] + loops[: number % 3]:
            times[loop].append(loop.turn())
    theirs = statistics.median(times[bare][2:])
    noise, ratio = (
        statistics.median(ours / own for ours, own in zip(times[loop][2:], times[bare][2:], strict=True))
        for loop in (twin, guarded)
    )
    same = jax.tree.all(jax.tree.map(jnp.array_equal, bare.carry, guarded.carry))
    at_most(f"{work}, per step", theirs * ratio, "the bare loop", theirs, 1.15)
    row("  a bare twin", theirs * noise, "the bare loop", theirs, f"{noise:.3f}x the time")
    print(f"  the guarded loop ends in {'the same' if same else 'ANOTHER'} state")


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    measure("flashbax under jit: act and add", samples=False)
    measure("flashbax under jit: act, add and learn", samples=True)
