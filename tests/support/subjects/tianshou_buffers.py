"""Tianshou's buffers."""

import numpy as np
from tianshou import data

from specguard import Spec
from tests.support.conformance import Subject


def as_batch(record):
    """A Batch of exactly these values: its constructor would refuse or convert some of the faulty ones."""
    batch = data.Batch()
    vars(batch).update(record)
    return batch


class Single(Subject):
    can = frozenset({"keys", "pickle", "save", "sample", "contents", "rows", "torch"})

    def cls(self):
        return data.ReplayBuffer

    def build(self, cls, obs):
        return cls(40)

    def spec(self, obs):
        return Spec({"obs": obs, "act": "int64", "rew": "float32", "terminated": "bool", "truncated": "bool"})

    def record(self, obs):
        return {
            "obs": obs,
            "act": np.ones(self.leading, np.int64),
            "rew": np.ones(self.leading),
            "terminated": np.zeros(self.leading, bool),
            "truncated": np.zeros(self.leading, bool),
        }

    def insert(self, buffer, record):
        buffer.add(as_batch(record))

    def held(self, buffer):
        return np.asarray(buffer.obs[buffer.sample_indices(0)]) if len(buffer) else []

    def sample(self, buffer):
        return buffer.sample(4)

    def saved_and_loaded(self, buffer, obs, folder):
        buffer.save_hdf5(folder / "buffer.hdf5")
        return type(buffer).load_hdf5(folder / "buffer.hdf5")


class Prioritised(Single):
    def cls(self):
        return data.PrioritizedReplayBuffer

    def build(self, cls, obs):
        return cls(40, alpha=0.6, beta=0.4)


class Vector(Single):
    leading = (2,)

    def cls(self):
        return data.VectorReplayBuffer

    def build(self, cls, obs):
        return cls(60, 3)

    def insert(self, buffer, record):
        buffer.add(as_batch(record), buffer_ids=[0, 2])


class PrioritisedVector(Vector):
    def cls(self):
        return data.PrioritizedVectorReplayBuffer

    def build(self, cls, obs):
        return cls(60, 3, alpha=0.6, beta=0.4)
