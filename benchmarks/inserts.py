"""A whole guarded insert, with written roles and every rule on. Run with `python -m benchmarks.inserts`.

Each turn inserts fresh steps of a correct run, episode ends included. The result is the time of all turns together, so
that reviews count in full.
"""

import collections
import sys
import time
import warnings

import numpy as np
from dm_env import specs as dm

import specguard
from benchmarks import checks
from benchmarks.timing import at_most, faster, row, target
from specguard import Field, Spec
from specguard.spec.model import RULES

ROLES = {"observation": "obs", "next_observation": "next_obs", **{x: x for x in ("action", "reward", "done")}}
RNG = np.random.default_rng(0)


def in_turns(make_steps, turns, *inserts):
    """The microseconds per step of each function, which is given each step's values by position."""
    spent, count = [0.0] * len(inserts), 0
    for turn in range(turns):
        steps = make_steps()
        count += len(steps)
        for at in np.roll(range(len(inserts)), turn):
            insert, start = inserts[at], time.process_time()
            for step in steps:
                insert(*step)
            spent[at] += time.process_time() - start
    return [seconds / count * 1e6 for seconds in spent]


class Memory:
    def __init__(self, capacity):
        self.steps = collections.deque(maxlen=capacity)

    def push(self, obs, action, reward, discount, next_obs, done):
        self.steps.append((obs, action, reward, discount, next_obs, done))


def one_env(start, move, action, length):
    """An endless run, with episodes of about `length` steps."""
    obs = start()
    while True:
        reached, done = move(obs), np.bool_(RNG.random() < 1 / length)
        yield obs, action(), np.float32(RNG.random()), np.float32(not done), reached, done
        obs = start() if done else reached


def small_push():
    run = one_env(
        lambda: RNG.uniform(-1, 1, 18).astype("f"),
        lambda obs: obs + RNG.normal(0, 0.01, 18).astype("f"),
        lambda: RNG.uniform(-1, 1, 2).astype("f"),
        200,
    )
    names = "obs", "action", "reward", "discount", "next_obs"
    peers = [dm.BoundedArray(checks.SHAPES[x], np.float32, *checks.BOUNDS[x]) for x in names] + [
        dm.Array((), bool)
    ]

    def dm_env(*step):
        for spec, value in zip(peers, step, strict=True):
            spec.validate(value)

    def push(*off):
        spec = Spec(checks.SMALL.root, roles=ROLES, rules=dict.fromkeys(off, False))
        return specguard.guard(Memory, spec, insert="push")(10_000).push

    def steps():
        return [next(run) for _ in range(500)]

    ours, theirs = in_turns(steps, 200, push(), dm_env)
    faster("a guarded push into a deque, with roles", ours, "dm_env's check alone", theirs, target(5, 2))
    checks_of_steps = "continuity", "auto_reset", "shared_memory"
    reviews = set(RULES) - {*checks_of_steps, "reused_array"}
    fewer = push(), push("reused_array"), push("reused_array", *reviews), push(*RULES), Memory(10_000).push
    times = in_turns(steps, 200, *fewer)
    parts = "reused arrays", "reviews", "the other rules", "values and the call", "the push itself"
    shares = -np.diff([*times, 0]) / times[0]
    print("  of which:", ", ".join(f"{part} {share:.0%}" for part, share in zip(parts, shares, strict=True)))


class Rollout:
    def __init__(self, envs):
        self.obs, self.next_obs = np.ones((2, 24, envs, 48), "f")
        self.action, self.reward = np.ones((24, envs, 12), "f"), np.ones((24, envs), "f")
        self.done, self.at = np.ones((24, envs), bool), 0

    def add(self, obs, action, reward, next_obs, done):
        self.obs[self.at] = obs
        self.action[self.at] = action
        self.reward[self.at] = reward
        self.next_obs[self.at] = next_obs
        self.done[self.at] = done
        self.at = (self.at + 1) % 24


def many_envs(envs=4096):
    """About 20 envs end in each step."""
    obs = RNG.random((envs, 48), "f")

    def step():
        nonlocal obs
        given, reached, done = obs, obs + (RNG.random(obs.shape, "f") - 0.5) / 50, RNG.random(envs) < 1 / 200
        obs = reached.copy()
        obs[done] = RNG.random((done.sum(), 48), "f")
        return given, RNG.random((envs, 12), "f"), RNG.random(envs, "f"), reached, done

    fields = {"obs": "float32[48]", "action": "float32[12]", "reward": "float32", "next_obs": "float32[48]"}
    guarded = specguard.guard(
        Rollout, Spec({**fields, "done": "bool"}, roles=ROLES), insert={"add": ("env",)}
    )(envs)
    ours, bare, twin = in_turns(lambda: [step()], 6000, guarded.add, Rollout(envs).add, Rollout(envs).add)
    at_most(f"an insert of {envs:,} envs, with roles", ours, "the bare insert", bare, target(3, 4))
    row("  a bare twin", twin, "the bare insert", bare, f"{twin / bare:.3f}x the time")


#: Microseconds that stand in for one step of an Atari env with the usual wrappers. Pong took 520 with ale-py 0.12.
ATARI_STEP = 500


def frames():
    def frame():
        return np.frombuffer(RNG.bytes(84 * 84), np.uint8).reshape(1, 84, 84)

    run = one_env(
        lambda: np.repeat(frame(), 4, axis=0),
        lambda obs: np.concatenate([obs[1:], frame()]),
        lambda: RNG.integers(6),
        1000,
    )
    stack = Field("uint8[4, 84, 84]")
    fields = {
        "obs": stack,
        "action": Field("int64", min=0, max=5),
        "reward": "float32",
        "discount": "float32",
    }
    spec = Spec({**fields, "next_obs": stack, "done": "bool"}, roles=ROLES)
    guarded = specguard.guard(Memory, spec, insert="push")(1000)
    # The reviews take in the first 8,192 steps, and from then on 512 in every 16,384.
    first, later = (
        np.subtract(*in_turns(lambda: [next(run) for _ in range(16)], turns, guarded.push, Memory(1000).push))
        for turns in (512, 4096)
    )
    work = "an Atari frame stack into a deque, with roles"
    at_most(work, ATARI_STEP + later, "a stand-in for the env", ATARI_STEP, target(1.01, 1.02))
    print(f"  added: {later:.1f} us, and {first:.1f} us in each of the first 8,192 steps")


if __name__ == "__main__":
    warnings.simplefilter("error", specguard.SpecWarning)
    for part in (small_push, many_envs, frames):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
