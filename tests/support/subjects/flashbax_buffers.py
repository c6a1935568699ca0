"""flashbax's buffers. The suite expects a buffer to hold its steps, so each keeps its state as an attribute."""

import flashbax
import jax
import numpy as np

from specguard import Field, Spec
from tests.support.conformance import Subject

_PRIORITISED = flashbax.make_prioritised_item_buffer(32, 1, 2, add_batches=True)
# Without jit, its sum tree is compiled anew for each call.
_PRIORITISED = _PRIORITISED.replace(sample=jax.jit(_PRIORITISED.sample))


class Item(Subject):
    can = frozenset({"keys", "declares", "drop", "sample", "rows"})

    def make(self):
        return flashbax.make_item_buffer(32, 1, 2)

    def cls(self):
        return type(self.make())

    def build(self, cls, obs):
        buffer = cls(**vars(self.make()))
        with jax.enable_x64(True):  # the suite has an int64 field
            example = {"obs": np.zeros(obs.shape, obs.dtype[0]), "reward": np.float32(0)}
            vars(buffer)["state"] = buffer.init(example)
        return buffer

    def spec(self, obs):
        return Spec({"obs": obs, "reward": Field("float32")})

    def record(self, obs):
        return {"obs": obs, "reward": np.zeros(self.leading, np.float32)}

    def insert(self, buffer, record):
        with jax.enable_x64(True):
            vars(buffer)["state"] = buffer.add(buffer.state, record)

    def position(self, state):
        return int(state.current_index)

    def held(self, buffer):
        rows = np.asarray(buffer.state.experience["obs"])[:, : self.position(buffer.state)]
        return rows.swapaxes(0, 1).reshape(-1, *rows.shape[2:])

    def sample(self, buffer):
        with jax.enable_x64(True):
            return buffer.sample(buffer.state, jax.random.key(0))


class PrioritisedItems(Item):
    leading = (2,)

    def make(self):
        return _PRIORITISED


class Flat(Item):
    leading = (2,)
    can = Item.can - {"drop"}

    def make(self):
        return flashbax.make_flat_buffer(32, 2, 2, add_batch_size=2)


class Trajectory(Flat):
    leading = (2, 4)
    can = Flat.can | {"pickle"}

    def make(self):
        return flashbax.make_trajectory_buffer(2, 2, 2, 1, 2, max_length_time_axis=64)


class Queue(Trajectory):
    def make(self):
        return flashbax.make_trajectory_queue(64, 2, 4, 4)

    def position(self, state):
        return int(state.write_index)

    def sample(self, buffer):
        with jax.enable_x64(True):
            return buffer.sample(buffer.state)
