"""Automatic guards on TF-Agents and a real Reverb server."""

import textwrap

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils, tf_uniform_replay_buffer
from tf_agents.trajectories import trajectory

import specguard
from tests.support import reverb_server
from tests.support.sessions import RUN, completed, counts, guarding


def step(batched=False):
    parts = [np.int32(1), np.zeros(3, np.float32), np.int32(0), (), np.int32(1), np.float32(0), np.float32(1)]
    return tf.nest.map_structure(lambda x: x[None] if batched else x, trajectory.Trajectory(*parts))


STEP = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), step())


@pytest.fixture
def address():
    signature = tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), STEP)
    with reverb_server.serving(reverb_server.table("steps", signature)) as address:
        yield address


def test_a_uniform_buffer_is_guarded_in_a_graph_and_still_checkpoints(tmp_path):
    with guarding() as rows:
        buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(tf.TensorSpec([3]), batch_size=1)

        @tf.function
        def add(rows):
            buffer.add_batch(rows)

        add(tf.zeros((1, 3)))
        with pytest.raises(tf.errors.OpError, match="non_finite"):
            add(tf.fill((1, 3), np.nan))
        saved = tf.train.Checkpoint(buffer=buffer).save(str(tmp_path / "checkpoint"))
    restored = tf_uniform_replay_buffer.TFUniformReplayBuffer(tf.TensorSpec([3]), batch_size=1)
    tf.train.Checkpoint(buffer=restored).restore(saved)
    assert counts(rows) == [("TFUniformReplayBuffer", 1, 0)]
    assert restored.num_frames() == 1


def test_an_observer_on_a_guarded_client_counts_each_step_once(address):
    with guarding() as rows:
        buffer = reverb_replay_buffer.ReverbReplayBuffer(STEP, "steps", 2, server_address=address)
        observer = reverb_utils.ReverbAddTrajectoryObserver(buffer.py_client, "steps", 2)
        for _ in range(3):
            observer(step())
        with pytest.raises(specguard.ValidationError, match="batch_axis"):
            observer(step(batched=True))
        observer.close()
    assert sum(row.count("insert") for row in rows) == 3
    assert {row.name for row in rows} <= {"ReverbReplayBuffer", "ReverbAddTrajectoryObserver"}


def test_an_observer_that_the_program_guards_still_adapts(address):
    with guarding() as rows:
        observer = reverb_utils.ReverbAddTrajectoryObserver(reverb.Client(address), "steps", 2)
        observer = specguard.guard(observer, adapt=True)
        for _ in range(3):
            observer(step(batched=True))
        observer.close()
    assert counts(rows) == [("ReverbAddTrajectoryObserver", 3, 0)]


def test_the_writers_of_a_client_count_with_it_and_are_bare_afterwards(address):
    with guarding() as rows:
        writer = reverb.Client(address).trajectory_writer(2)
        writer.append(step())
        writer.create_item("steps", 1.0, tf.nest.map_structure(lambda column: column[:], writer.history))
        writer.flush(timeout_ms=reverb_server.TIMEOUT_MS)
    assert counts(rows) == [("Client", 1, 0)]
    assert type(writer) is reverb.TrajectoryWriter
    writer.close()


def test_run_guards_classes_that_gin_has_decorated(tmp_path):
    script = """
        import gin, tensorflow as tf
        from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

        @gin.configurable
        class Own(TFUniformReplayBuffer):
            def __init__(self, rows):
                super().__init__(tf.TensorSpec([5]), rows)

        gin.parse_config("Own.rows = 1")
        Own().add_batch(tf.zeros((1, 5)))
        TFUniformReplayBuffer(tf.TensorSpec([5]), 1).add_batch(tf.zeros(5))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    done = completed(*RUN, tmp_path / "train.py")
    assert done.returncode == 1
    assert "Own (train.py:11): 1 insert" in done.stderr
    assert "(train.py:12): 0 inserts, 0 samples, 1 rejected (batch_axis 1)" in done.stderr
