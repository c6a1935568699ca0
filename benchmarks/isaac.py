"""PPO with rsl_rl, guarded beside bare, and an insert of 4,096 envs into each of Isaac Lab's two learners."""

import contextlib
import io
import itertools

import torch
from rsl_rl.storage import RolloutStorage
from skrl.memories.torch import RandomMemory
from tensordict import TensorDict

import specguard
from benchmarks.timing import compare, row
from tests.support.rsl_rl_runs import runner

ENVS, STEPS, OBSERVED, JOINTS = 4096, 24, 48, 12


def guarded(buffer):
    """A few observations in turn are no episodes, and the rules that see so still run."""
    return specguard.guard(buffer, ignore="trajectory")


def rsl_rl_insert(wrap):
    observations = [TensorDict(policy=torch.randn(ENVS, OBSERVED), batch_size=[ENVS]) for _ in range(4)]
    storage, step = (
        wrap(RolloutStorage("rl", ENVS, STEPS, observations[0], [JOINTS])),
        RolloutStorage.Transition(),
    )
    step.actions, step.values = torch.randn(ENVS, JOINTS), torch.randn(ENVS, 1)
    step.rewards, step.actions_log_prob = torch.randn(2, ENVS)
    step.dones, step.distribution_params = torch.zeros(ENVS).long(), tuple(torch.rand(2, ENVS, JOINTS))
    observations = itertools.cycle(observations)

    def insert():
        if storage.step == STEPS:
            storage.clear()
        step.observations = next(observations)
        storage.add_transition(step)

    return insert


def skrl_insert(wrap):
    memory = wrap(RandomMemory(memory_size=STEPS, num_envs=ENVS, device="cpu"))
    sizes = {"observations": OBSERVED, "actions": JOINTS, "rewards": 1, "log_prob": 1, "values": 1}
    flags = dict.fromkeys(("terminated", "truncated"), torch.zeros(ENVS, 1, dtype=torch.bool))
    steps = [{name: torch.randn(ENVS, size) for name, size in sizes.items()} | flags for _ in range(4)]
    for name, tensor in steps[0].items():
        memory.create_tensor(name, size=tensor.shape[1], dtype=tensor.dtype)
    steps = itertools.cycle(steps)
    return lambda: memory.add_samples(**next(steps))


def ppo_iteration(wrap):
    built = runner(num_envs=ENVS)
    wrap(built.alg.storage)
    return lambda: built.learn(1)


if __name__ == "__main__":
    for name, make, rounds in (
        ("rsl_rl, insert of 4,096 envs", rsl_rl_insert, 15),
        ("skrl, insert of 4,096 envs", skrl_insert, 15),
        ("rsl_rl, PPO iteration, 4,096 envs, 16 units", ppo_iteration, 7),
    ):
        with contextlib.redirect_stdout(io.StringIO()):
            ours, theirs = compare(make(guarded), make(lambda bare: bare), rounds=rounds, seconds=0.1)
        row(name, ours, "bare", theirs, f"{ours / theirs:.2f}x the time")
