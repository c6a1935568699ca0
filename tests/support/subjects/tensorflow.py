"""TF-Agents' buffers, and the ways into a Reverb table, for the conformance suite."""

import contextlib

import numpy as np
import reverb
import tensorflow as tf
from reverb import structured_writer
from tf_agents.replay_buffers import (
    episodic_replay_buffer,
    py_hashed_replay_buffer,
    py_uniform_replay_buffer,
    reverb_replay_buffer,
    reverb_utils,
    tf_uniform_replay_buffer,
)
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

import specguard
from specguard import Field, Spec
from tests.support.conformance import Subject
from tests.support.reverb_server import TIMEOUT_MS, serving, size, table


def trajectory_spec(obs):
    scalars = dict.fromkeys(("step_type", "next_step_type"), "int32") | dict.fromkeys(
        ("reward", "discount"), "float32"
    )
    return Spec({"observation": obs, "action": "int64", "policy_info": Field(fields={}), **scalars})


def step(obs, leading=(), kind=1, following=1):
    def full(value, dtype):
        return np.full(leading, value, dtype)

    return Trajectory(
        full(kind, "int32"), obs, full(1, "int64"), (), full(following, "int32"), full(0.5, "f"), full(1, "f")
    )


class Agents(Subject):
    leading = (2,)
    path = ("observation",)
    can = frozenset({"declares", "sample", "contents", "rows", "save"})

    def spec(self, obs):
        return trajectory_spec(obs)

    def data_spec(self, obs):
        return specguard.export(self.spec(obs), "tf_agents")

    def record(self, obs):
        return step(obs, self.leading)

    def insert(self, buffer, record):
        buffer.add_batch(record)

    def sample(self, buffer):
        return buffer.get_next(sample_batch_size=2, num_steps=2)

    def saved_and_loaded(self, buffer, obs, folder):
        """From a guarded buffer to a bare one, and from that to a guarded one."""
        for target in (self.build(self.cls(), obs), self.guarded(obs)):
            path = tf.train.Checkpoint(buffer=buffer).save(str(folder / "checkpoint"))
            tf.train.Checkpoint(buffer=target).restore(path).assert_existing_objects_matched()
            buffer = target
        return buffer


class TFUniform(Agents):
    def cls(self):
        return tf_uniform_replay_buffer.TFUniformReplayBuffer

    def build(self, cls, obs):
        return cls(self.data_spec(obs), batch_size=2, max_length=20)

    def held(self, buffer):
        obs = buffer._gather_all().observation.numpy()
        return obs.swapaxes(0, 1).reshape(-1, *obs.shape[2:])


class PyUniform(Agents):
    leading = (1,)

    def cls(self):
        return py_uniform_replay_buffer.PyUniformReplayBuffer

    def build(self, cls, obs):
        return cls(tensor_spec.to_nest_array_spec(self.data_spec(obs)), capacity=20)

    def held(self, buffer):
        return [buffer._decode(buffer._storage.get(row)).observation for row in range(buffer.size)]


class PyHashed(PyUniform):
    can = PyUniform.can | {"references"}

    def cls(self):
        return py_hashed_replay_buffer.PyHashedReplayBuffer


class Episodic(Agents):
    leading = (1,)
    can = Agents.can - {"save"}

    def cls(self):
        return episodic_replay_buffer.EpisodicReplayBuffer

    def build(self, cls, obs):
        return cls(
            self.data_spec(obs), capacity=4, begin_episode_fn=lambda _: False, end_episode_fn=lambda _: False
        )

    def insert(self, buffer, record):
        buffer.add_batch(record, tf.constant([0 if len(self.held(buffer)) else -1], tf.int64))

    def held(self, buffer):
        return buffer._data_table.get_episode_values(tf.constant(0, tf.int64)).observation.numpy()

    def sample(self, buffer):
        return buffer.get_next()


class OnReverb(Subject):
    """Each buffer gets a table of its own, whose items are single steps."""

    can = frozenset({"keys", "declares_late", "rows"})
    item_axes = (1,)

    def __init__(self):
        self.stack, self.addresses = contextlib.ExitStack(), {}

    def __getstate__(self):
        return {"addresses": {}}

    def close(self):
        self.stack.close()

    def spec(self, obs):
        return Spec({"obs": obs, "action": "int64"})

    def record(self, obs):
        return {"obs": obs, "action": np.int64(1)}

    def serve(self, obs):
        signature = specguard.export(self.spec(obs), "reverb", self.item_axes)
        return self.stack.enter_context(serving(table(signature=signature)))

    def build(self, cls, obs):
        address = self.serve(obs)
        buffer = self.connect(cls, address, obs)
        self.addresses[id(buffer)] = address
        return buffer

    def connect(self, cls, address, obs):
        return cls(address)

    def held(self, buffer):
        """The table's items, oldest first. Sampling a small uniform table long enough shows them all."""
        address = self.addresses.get(id(buffer)) or buffer.server_address
        count, items = size(address), {}
        while len(items) < count:
            for sample in reverb.Client(address).sample(
                "table", 30, emit_timesteps=False, unpack_as_table_signature=True
            ):
                obs = sample.data["obs"] if isinstance(sample.data, dict) else sample.data.observation
                items[sample.info.key] = obs[0]
        return sorted(items.values(), key=lambda obs: obs.tobytes())


class ClientInsert(OnReverb):
    can = OnReverb.can | {"drop", "sample"}
    item_axes = ()

    def cls(self):
        return reverb.Client

    def insert(self, buffer, record):
        buffer.insert(record, {"table": 1.0})

    def sample(self, buffer):
        return list(buffer.sample("table", 2))


class ClientTrajectoryWriter(ClientInsert):
    can = OnReverb.can | {"sample", "drop_late"}
    item_axes = (1,)

    def insert(self, buffer, record):
        with buffer.trajectory_writer(1, validate_items=False) as writer:
            writer.append(record)
            writer.create_item(
                "table", 1.0, tf.nest.map_structure(lambda column: column[-1:], writer.history)
            )
            writer.flush(timeout_ms=TIMEOUT_MS)

    def sample(self, buffer):
        return list(buffer.sample("table", 2, emit_timesteps=False))


class ClientLegacyWriter(ClientTrajectoryWriter):
    item_axes = ()

    def insert(self, buffer, record):
        with buffer.writer(1) as writer:
            writer.append(record)
            writer.create_item("table", 1, 1.0)


class ClientStructuredWriter(ClientTrajectoryWriter):
    def insert(self, buffer, record):
        reference = structured_writer.create_reference_step({"obs": None, "action": None})
        pattern = tf.nest.map_structure(lambda column: column[-1:], reference)
        writer = buffer.structured_writer([structured_writer.create_config(pattern, "table")])
        writer.append(record)
        writer.flush(timeout_ms=TIMEOUT_MS)


class TrajectoryObserver(OnReverb):
    can = frozenset({"declares", "rows", "drop"})
    path = ("observation",)
    item_axes = ("time",)

    def cls(self):
        return reverb_utils.ReverbAddTrajectoryObserver

    def spec(self, obs):
        return trajectory_spec(obs)

    def record(self, obs):
        return step(obs)

    def connect(self, cls, address, obs):
        return cls(reverb.Client(address), "table", 1)

    def insert(self, buffer, record):
        buffer(record)
        buffer.flush()


class SequenceObserver(TrajectoryObserver):
    def cls(self):
        return reverb_utils.ReverbTrajectorySequenceObserver


class EpisodeObserver(TrajectoryObserver):
    def cls(self):
        return reverb_utils.ReverbAddEpisodeObserver

    def record(self, obs):
        return step(obs, kind=2, following=0)


class ReverbBuffer(TrajectoryObserver):
    can = frozenset({"declares", "rows", "sample"})

    def cls(self):
        return reverb_replay_buffer.ReverbReplayBuffer

    def connect(self, cls, address, obs):
        data_spec = specguard.export(self.spec(obs), "tf_agents")
        return cls(data_spec, "table", 1, server_address=address, rate_limiter_timeout_ms=TIMEOUT_MS)

    def insert(self, buffer, record):
        super().insert(reverb_utils.ReverbAddTrajectoryObserver(buffer.py_client, "table", 1), record)

    def sample(self, buffer):
        return next(iter(buffer.as_dataset(sample_batch_size=2, num_steps=1)))
