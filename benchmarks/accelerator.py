"""What a guard adds to a rollout on a GPU: `python -m benchmarks.accelerator`. It needs torch with CUDA."""

import statistics
import time

import torch

import specguard

ENVS, WIDTH, ACTIONS, STEPS, TURNS = 4096, 48, 12, 200, 9
FIELDS = {"obs": [WIDTH], "action": [ACTIONS], "reward": [], "next_obs": [WIDTH]}


class Rollout:
    def __init__(self):
        self.columns = {name: torch.zeros(24, ENVS, *shape, device="cuda") for name, shape in FIELDS.items()}
        self.columns["done"] = torch.zeros(24, ENVS, dtype=torch.bool, device="cuda")
        self.at = 0

    def add(self, **step):
        for name, value in step.items():
            self.columns[name][self.at] = value
        self.at = (self.at + 1) % 24


class Loop:
    """A policy, and matrix products of `size` that stand in for a simulator's work on the device."""

    def __init__(self, storage, size):
        layers = torch.nn.Linear(WIDTH, 256), torch.nn.ELU(), torch.nn.Linear(256, ACTIONS)
        self.policy, self.storage = torch.nn.Sequential(*layers).cuda(), storage
        self.obs, self.work = torch.randn(ENVS, WIDTH, device="cuda"), torch.randn(size, size, device="cuda")

    @torch.no_grad()
    def microseconds_per_step(self):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            action = self.policy(self.obs)
            self.work @ self.work
            reached, done = (
                self.obs + 0.01 * torch.randn_like(self.obs),
                torch.rand(ENVS, device="cuda") < 0.01,
            )
            self.storage.add(obs=self.obs, action=action, reward=action[:, 0], next_obs=reached, done=done)
            self.obs = torch.where(done[:, None], torch.randn_like(reached), reached)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS * 1e6


def main():
    print(torch.cuda.get_device_name())
    for size in (8, 4096):
        loops = {"bare": Loop(Rollout(), size), "a bare twin": Loop(Rollout(), size)}
        for values in (True, "deferred", False):
            guarded = specguard.guard(Rollout, insert={"add": ("env",)}, values=values)
            loops[f"values={values!r}"] = Loop(guarded(), size)
        turns = [{name: loop.microseconds_per_step() for name, loop in loops.items()} for _ in range(TURNS)]
        print(f"With a product of two matrices of {size} in each step:")
        for name in loops:
            ratio = statistics.median(turn[name] / turn["bare"] for turn in turns)
            print(f"  {name:20}{statistics.median(turn[name] for turn in turns):8,.0f} µs  {ratio:.2f} times")


if __name__ == "__main__":
    main()
