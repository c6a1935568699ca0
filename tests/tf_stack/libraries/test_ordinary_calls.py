"""In TF-Agents and Reverb, an ordinary step with roles on takes a handful of Python calls."""

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer
from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import trajectory

import specguard
from specguard import Spec, ValidationError, guard
from tests.support.calls import ROLES, assert_ordinary_steps_take_a_handful
from tests.support.reverb_server import serving, table

SPEC = Spec({"obs": "float32[3]", "next_obs": "float32[3]", "reward": "float32", "done": "bool"}, roles=ROLES)
DATA_SPEC = specguard.export(SPEC, "tf_agents")


def step(obs, then):
    leading = obs.shape[:-1]
    return {"obs": obs, "next_obs": then, "reward": np.ones(leading, "f"), "done": np.zeros(leading, bool)}


def test_a_uniform_buffer_of_eager_tensors():
    buffer = guard(TFUniformReplayBuffer(DATA_SPEC, 2, 20), SPEC)

    def add(obs, then):
        buffer.add_batch(tf.nest.map_structure(tf.constant, step(obs, then)))

    assert_ordinary_steps_take_a_handful(add, 2)
    for obs, code in ((np.full((2, 3), np.nan, "f"), "non_finite"), (np.zeros((2, 3)), "dtype")):
        with pytest.raises(ValidationError, match=code):
            add(obs, np.ones((2, 3), "f"))


def test_a_uniform_buffer_of_arrays():
    buffer = guard(PyUniformReplayBuffer(tensor_spec.to_nest_array_spec(DATA_SPEC), 20), SPEC)
    assert_ordinary_steps_take_a_handful(lambda *pair: buffer.add_batch(step(*pair)), 1)


@pytest.mark.parametrize(
    "signature", [None, specguard.export(SPEC, "reverb")], ids=["no signature", "signature"]
)
def test_a_client(signature):
    with serving(table(signature=signature)) as address:
        client = guard(reverb.Client(address), SPEC)
        # `insert` opens a writer through the client, which is a second, unchecked, pass through the guard.
        assert_ordinary_steps_take_a_handful(
            lambda *pair: client.insert(step(*pair), {"table": 1.0}), most=16
        )


def test_a_trajectory_writer():
    with serving(table()) as address:
        writer = guard(reverb.Client(address), SPEC).trajectory_writer(2)
        assert_ordinary_steps_take_a_handful(lambda *pair: writer.append(step(*pair)))


def test_an_observer():
    def mid(obs):
        return trajectory.Trajectory(
            np.int32(1), obs, np.int64(0), (), np.int32(1), np.float32(1), np.float32(1)
        )

    spec = specguard.infer(mid(np.zeros(3, "f")), roles=True)
    assert "step_type" in spec.roles
    with serving(table()) as address:
        observer = guard(ReverbAddTrajectoryObserver(reverb.Client(address), "table", 2), spec)
        assert_ordinary_steps_take_a_handful(lambda obs, _: observer(mid(obs)))
        observer.close()
