"""Hand-written buffers whose sampling can be made wrong, and steps to fill them with."""

import contextlib
import warnings

import numpy as np

from specguard import SpecWarning, guard

FIELDS = ("obs", "action", "reward", "next_obs", "done")


def episodes(count, length=7, kind="real", seed=0):
    """Yields (obs, action, reward, next_obs, done). Observations are `real` vectors, `image`s or `discrete`."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        if kind == "discrete":
            walk = list(1 + np.cumsum(rng.integers(1, 3, length + 1)))
        elif kind == "image":
            walk = [rng.integers(256, size=(6, 6, 3), dtype=np.uint8) for _ in range(length + 1)]
        else:
            walk = [rng.normal(size=3).astype("f") for _ in range(length + 1)]
        for t in range(length):
            yield walk[t], int(rng.integers(3)), float(rng.integers(2)), walk[t + 1].copy(), t == length - 1


class Ring:
    """`draw(ring, count)` gives the sample."""

    def __init__(self, draw, capacity=200, fill=0):
        self.draw, self.capacity, self.fill, self.added = draw, capacity, fill, 0
        self.columns, self.rng = {}, np.random.default_rng(0)

    def add(self, obs, action, reward, next_obs, done):
        for name, value in zip(FIELDS, map(np.asarray, (obs, action, reward, next_obs, done)), strict=True):
            if name not in self.columns:
                self.columns[name] = np.full((self.capacity, *value.shape), self.fill, value.dtype)
            self.columns[name][self.added % self.capacity] = value
        self.added += 1

    def indices(self, count, short_by=0):
        return self.rng.integers(min(self.added, self.capacity) - short_by, size=count)

    def rows(self, indices):
        return {name: column[indices % self.capacity] for name, column in self.columns.items()}

    def sample(self, count=64):
        return self.draw(self, count)


def correct(ring, count):
    return ring.rows(ring.indices(count))


def whole_capacity(ring, count):
    return ring.rows(ring.rng.integers(ring.capacity, size=count))


def filled(draw, steps, *spec, leading=("batch",), ring=(), **options):
    buffer = guard(Ring(draw, **dict(ring)), *spec, insert="add", sample={"sample": leading}, **options)
    for step in steps:
        buffer.add(*step)
    return buffer


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("error", SpecWarning)
        yield
