"""SB3 training on CartPole with the default guard, beside the bare run.

The two models have one seed, so they do the same work. They train in short turns, which cancels the drift of a
shared machine: that is larger than the difference being measured.
"""

import statistics
import time

import torch
from stable_baselines3 import DQN, PPO

import specguard
from benchmarks.timing import at_most


def turn(model, steps):
    start = time.process_time()
    model.learn(steps, reset_num_timesteps=False)
    return (time.process_time() - start) / steps * 1e6


def measure(algorithm, steps, turns):
    bare, guarded = (algorithm("MlpPolicy", "CartPole-v1", seed=0, device="cpu") for _ in range(2))
    specguard.guard(guarded)
    times = {bare: [], guarded: []}
    for number in range(turns + 1):
        for model in (bare, guarded) if number % 2 else (guarded, bare):
            model.set_random_seed(number)
            times[model].append(turn(model, steps))
    ratio = statistics.median(
        ours / theirs for ours, theirs in zip(times[guarded][1:], times[bare][1:], strict=True)
    )
    theirs = statistics.median(times[bare][1:])
    assert specguard.stats(guarded).inserts == steps * (turns + 1)
    at_most(
        f"SB3 {algorithm.__name__} on CartPole, per env step", theirs * ratio, "the bare run", theirs, 1.03
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    measure(DQN, steps=200, turns=100)
    measure(PPO, steps=2048, turns=20)
