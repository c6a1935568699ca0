"""A small env and the usual ways, right and wrong, in which a loop stores its steps."""

import warnings

import numpy as np

import specguard


class Walk:
    """It drifts away from a start near zero, and terminates at random or is truncated at `limit`."""

    def __init__(self, seed=0, limit=None, ends=0.06):
        self.rng, self.limit, self.ends = np.random.default_rng(seed), limit, ends

    def reset(self):
        self.time, self.state = 0, self.rng.uniform(-0.05, 0.05, 4).astype("f")
        return self.state

    def step(self):
        self.time += 1
        self.state = (self.state + self.rng.uniform(0, 0.2, 4)).astype("f")
        terminated = self.time > 8 and bool(self.rng.random() < self.ends)
        return (
            self.state,
            float(1 + self.rng.random()),
            terminated,
            self.time == self.limit and not terminated,
        )


def episodes(steps=600, mode="right", **options):
    """`mode` is "right", "auto_reset", "filler" or "lost_reset"."""
    env, rows = Walk(**options), []
    obs = env.reset()

    def add(obs, next_obs, reward, terminated, truncated):
        flags = {"terminated": terminated, "truncated": truncated}
        rows.append({"obs": obs, "action": len(rows) % 3, "reward": reward, "next_obs": next_obs, **flags})

    while len(rows) < steps:
        reached, reward, *flags = env.step()
        start = env.reset() if any(flags) else reached
        add(obs, start if mode == "auto_reset" else reached, reward, *flags)
        if any(flags) and mode == "filler":
            add(reached, start, 0.0, False, False)
        obs = reached if mode == "lost_reset" else start
    return rows[:steps]


def edited(rows, drop=(), **columns):
    """`columns` are functions of a row and its number."""
    rows = [{**row, **{name: make(row, at) for name, make in columns.items()}} for at, row in enumerate(rows)]
    return [{name: value for name, value in row.items() if name not in drop} for row in rows]


def stacked(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def side_by_side(*streams):
    return [stacked(step) for step in zip(*streams, strict=True)]


class Memory(list):
    def push(self, step):
        self.append(step)


def heard(rows, spec=None, **options):
    """The warnings of a guard that is given these rows, and its stats."""
    memory = specguard.guard(Memory, spec, **{"insert": "push", **options})()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for row in rows:
            memory.push(row)
    stats = specguard.stats(memory)
    assert stats.inserts == len(memory) == len(rows) and not stats.unchecked
    return [str(warning.message) for warning in caught], stats
