"""SB3 training on CartPole with the default guard, beside the bare run and a bare twin, which shows the noise.

The models have one seed, so they do the same work. They train in short turns, which cancels the drift of a shared
machine: that is larger than the difference being measured. All turns count, from the first step on, so reviews do too.
"""

import sys
import time

import torch
from stable_baselines3 import DQN, PPO

import specguard
from benchmarks.timing import at_most, row, target


def turn(model, steps):
    start = time.process_time()
    model.learn(steps, reset_num_timesteps=False)
    return (time.process_time() - start) / steps * 1e6


def measure(algorithm, steps, turns):
    models = [algorithm("MlpPolicy", "CartPole-v1", seed=0, device="cpu") for _ in range(3)]
    specguard.guard(models[0])
    turn(algorithm("MlpPolicy", "CartPole-v1", device="cpu"), steps)  # torch's first calls are slow
    times = [0.0] * 3
    for number in range(turns):
        for at in ((number + offset) % 3 for offset in range(3)):
            models[at].set_random_seed(number)
            times[at] += turn(models[at], steps) / turns
    assert specguard.stats(models[0]).inserts == steps * turns
    guarded, bare, twin = times
    at_most(
        f"SB3 {algorithm.__name__} on CartPole, per env step",
        guarded,
        "the bare run",
        bare,
        target(1.01, 1.03),
    )
    row("  a bare twin", twin, "the bare run", bare, f"{twin / bare:.3f}x the time")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for algorithm, steps, turns in ((DQN, 400, 126), (PPO, 2048, 24)):
        if not sys.argv[1:] or algorithm.__name__ in sys.argv[1:]:
            measure(algorithm, steps, turns)
