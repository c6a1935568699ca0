import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

import specguard
from specguard import Field, Spec, testing
from tests.support import reverb_server

SPEC = Spec({"obs": "float32[3]", "task": "string", "action": Field("int32", min=0, max=3)})


def uniform_buffer():
    return TFUniformReplayBuffer(specguard.export(SPEC, "tf_agents"), batch_size=1, max_length=4)


def add(buffer, step):
    buffer.add_batch(tf.nest.map_structure(lambda x: x[None], step))


def test_a_tf_agents_buffer_passes_the_round_trip():
    def sample(buffer, count):
        return buffer.get_next(count)[0]

    result = testing.assert_round_trip(
        uniform_buffer, SPEC, insert=add, sample=sample, framework="tensorflow", steps=6
    )
    assert result is None


def test_a_fault_is_found_in_what_a_bare_buffer_holds():
    buffer = uniform_buffer()
    add(buffer, {"obs": tf.zeros(3), "task": tf.constant("go"), "action": tf.constant(4)})
    with pytest.raises(AssertionError, match=r"(?s)\[bounds\]\s+action"):
        testing.assert_buffer_conforms(buffer, SPEC)


def test_a_live_table_is_not_looked_into():
    with (
        reverb_server.serving(reverb_server.table()) as address,
        pytest.raises(TypeError, match="without changing"),
    ):
        testing.assert_buffer_conforms(reverb.Client(address), SPEC)
