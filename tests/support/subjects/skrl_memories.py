"""skrl's memories."""

import numpy as np
import torch
from skrl.memories.torch import RandomMemory

from specguard import Spec
from specguard.arrays import containers
from tests.support.conformance import Subject


class Torch(Subject):
    leading = (2,)
    can = frozenset({"pickle", "declares", "drop", "sample", "contents", "torch"})

    def cls(self):
        return RandomMemory

    def dtype(self, name):
        return getattr(torch, name)

    def array(self, x):
        return torch.from_numpy(x) if x.dtype.isnative else x

    def build(self, cls, obs):
        memory = cls(memory_size=20, num_envs=2, device="cpu")
        memory.create_tensor("actions", size=1, dtype=self.dtype("float32"))
        memory.create_tensor("obs", size=obs.shape, dtype=self.dtype(obs.dtype[0]), keep_dimensions=True)
        return memory

    def spec(self, obs):
        return Spec({"actions": "float32", "obs": obs})

    def record(self, obs):
        return {"actions": np.ones((2, 1), np.float32), "obs": obs}

    def insert(self, buffer, record):
        arrays = containers.map_leaves(record, lambda _, x: self.array(x) if isinstance(x, np.ndarray) else x)
        buffer.add_samples(**arrays)

    def held(self, buffer):
        stored = buffer.tensors["obs"]
        return np.asarray(stored).reshape(-1, *stored.shape[2:])[: len(buffer)]

    def sample(self, buffer):
        return buffer.sample(["obs", "actions"], batch_size=4, mini_batches=2)


class Jax(Torch):
    can = frozenset({"declares", "drop", "sample", "contents"})

    def cls(self):
        from skrl.memories.jax import RandomMemory

        return RandomMemory

    def dtype(self, name):
        return np.dtype(name.replace("int64", "int32"))

    def array(self, x):
        return x
