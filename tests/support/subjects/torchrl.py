"""TorchRL's buffers, for the conformance suite."""

import numpy as np
import torch
from tensordict import TensorDict
from torchrl import data as rl

from specguard import Spec
from specguard.arrays import containers
from tests.support.conformance import Subject


def _tensor(_, leaf):
    """torch has no big-endian tensors, so such an array stays what it is."""
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.isnative:
        return torch.from_numpy(np.asarray(leaf))
    return leaf


class AddTensorDict(Subject):
    can = Subject.can | {"torch", "save"}
    buffer, storage = "TensorDictReplayBuffer", "LazyTensorStorage"
    arguments = {}  # noqa: RUF012

    def cls(self):
        return getattr(rl, self.buffer)

    def build(self, cls, obs):
        return cls(storage=getattr(rl, self.storage)(100), **self.arguments)

    def spec(self, obs):
        return Spec({"obs": obs, "action": "int64", "next": {"fields": {"reward": "float32[1]"}}})

    def record(self, obs):
        reward = np.full((*self.leading, 1), 0.5, np.float32)
        return {"obs": obs, "action": np.ones(self.leading, np.int64), "next": {"reward": reward}}

    def pack(self, record):
        tensors = containers.map_leaves(record, _tensor)
        if not isinstance(tensors.get("obs", tensors["action"]), torch.Tensor):
            return tensors  # no TensorDict could hold it
        return TensorDict(tensors, self.leading[: tensors["action"].ndim] if self.fits(tensors) else ())

    def fits(self, tensors):
        return tensors["action"].shape[: len(self.leading)] == self.leading

    def insert(self, buffer, record):
        (buffer.extend if self.leading else buffer.add)(self.pack(record))

    def held(self, buffer):
        storage = buffer.storage
        return [storage.get(row)["obs"].detach().numpy() for row in range(len(storage))]

    def sample(self, buffer):
        return buffer.sample(4)

    def saved_and_loaded(self, buffer, obs, folder):
        buffer.dumps(folder)
        new = self.guarded(obs)
        new.loads(folder)
        return new


class ExtendTensorDict(AddTensorDict):
    leading = (2,)


class Memmap(ExtendTensorDict):
    # A copy of a memmap storage shares the original's files.
    can = ExtendTensorDict.can - {"pickle"}
    storage = "LazyMemmapStorage"


class List(AddTensorDict):
    can = AddTensorDict.can | {"references"}
    storage = "ListStorage"

    def saved_and_loaded(self, buffer, obs, folder):
        new = self.guarded(obs)
        new.load_state_dict(buffer.state_dict())
        return new


class ExtendList(List):
    leading = (2,)


class LazyStack(List):
    storage = "LazyStackStorage"


class Plain(ExtendTensorDict):
    buffer = "ReplayBuffer"


class Pytree(Plain):
    can = Plain.can - {"save"}

    def pack(self, record):
        return containers.map_leaves(record, _tensor)


class ListOfPytrees(Pytree):
    leading = ()
    can = Pytree.can | {"references"}
    storage = "ListStorage"

    def insert(self, buffer, record):
        buffer.extend([self.pack(record)])


class Sliced(ExtendTensorDict):
    """[env, time] inserts into a storage of two axes."""

    leading = (2, 4)
    can = ExtendTensorDict.can - {"drop"}

    def build(self, cls, obs):
        sampler = rl.SliceSampler(slice_len=2, traj_key="action", truncated_key=None)
        return cls(storage=rl.LazyTensorStorage(200, ndim=2), sampler=sampler)

    def held(self, buffer):
        return buffer.storage[:]["obs"].flatten(0, 1).numpy() if len(buffer) else []


class Prioritized(Plain):
    buffer = "PrioritizedReplayBuffer"
    arguments = {"alpha": 0.7, "beta": 0.5}  # noqa: RUF012


class PrioritizedTensorDict(Prioritized):
    buffer = "TensorDictPrioritizedReplayBuffer"


class PrioritizedMemmap(Memmap, PrioritizedTensorDict):
    pass


class PrioritizedList(List):
    buffer, arguments = PrioritizedTensorDict.buffer, Prioritized.arguments
