"""Priorities, unwritten rows and the origin of samples, in Reverb and TF-Agents."""

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers import reverb_utils
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer
from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from specguard import SpecWarning, ValidationError, guard, stats
from tests.support.reverb_server import TIMEOUT_MS, serving, size, table
from tests.support.rings import episodes, quiet

NAN, INF = float("nan"), float("inf")
STEP = {"obs": np.ones(3, "f")}
SIGNATURE = {"obs": tf.TensorSpec([3])}
BAD = pytest.mark.parametrize("value", [NAN, INF, -1.0])


@pytest.fixture
def address():
    samplers = {
        "table": reverb.selectors.Prioritized(0.6),
        "heap": reverb.selectors.MinHeap(),
        "uniform": None,
    }
    with serving(*(table(name, SIGNATURE, sampler=each) for name, each in samplers.items())) as address:
        yield address


def bad_priority():
    return pytest.raises(ValidationError, match="was given a bad priority")


@BAD
def test_a_client_checks_inserts_and_updates(address, value):
    client = guard(reverb.Client(address))
    for _ in range(4):
        client.insert(STEP, {"table": 1.0})
    key = next(client.sample("table"))[0].info.key
    with bad_priority():
        client.insert(STEP, {"table": value})
    with bad_priority():
        client.mutate_priorities("table", {key: value})
    assert size(address) == 4 and {step[0].info.priority for step in client.sample("table", 20)} == {1}


def test_a_priority_is_judged_by_the_tables_selectors(address):
    client = guard(reverb.Client(address), trace_samples=True)
    client.insert(STEP, {"heap": -1.0, "uniform": -INF})
    with bad_priority():
        client.insert(STEP, {"heap": NAN})
    assert size(address, "heap") == size(address, "uniform") == 1
    assert "other clients may write" in " ".join(stats(client).notes)


@BAD
def test_writers_check_each_item(address, value):
    client = guard(reverb.Client(address))
    with client.trajectory_writer(1) as writer:
        writer.append(STEP)
        with bad_priority():
            writer.create_item("table", value, {"obs": writer.history["obs"][-1]})
        writer.flush(timeout_ms=TIMEOUT_MS)
    with client.writer(1) as legacy:
        legacy.append(STEP)
        with bad_priority():
            legacy.create_item("table", 1, priority=value)
    assert size(address) == 0


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_a_tf_client_checks_updates_before_they_are_sent(address, wrap):
    tf_client = guard(reverb.TFClient(address))
    client = reverb.Client(address)
    client.insert(STEP, {"table": 1.0})
    keys = tf.constant([next(client.sample("table"))[0].info.key], tf.uint64)

    @wrap
    def update(priorities):
        tf_client.update_priorities("table", keys, priorities)

    update(tf.constant([2.0], tf.float64))
    with pytest.raises((ValidationError, tf.errors.OpError), match="an infinite priority"):
        update(tf.constant([INF], tf.float64))
    assert next(client.sample("table"))[0].info.priority == 2


def test_a_replay_buffer_checks_updates():
    # Nothing may be sent: all these buffers share one TFClient, which stays with the process's first server.
    with serving(table(sampler=reverb.selectors.Prioritized(0.6))) as address:
        buffer = guard(ReverbReplayBuffer(SIGNATURE, "table", None, address))
        with bad_priority():
            buffer.update_priorities(tf.constant([1], tf.uint64), tf.constant([NAN], tf.float64))


def test_a_tf_client_checks_inserts(address):
    client = guard(reverb.TFClient(address))
    with bad_priority():
        client.insert([tf.ones(3)], tf.constant(["table"]), tf.constant([NAN], tf.float64))
    assert size(address) == 0


def trajectories(count):
    for number, (s, a, r, _, _) in enumerate(episodes(count)):
        now, then = (np.int32({0: 0, 6: 2}.get(t % 7, 1)) for t in (number, number + 1))
        yield Trajectory(now, s, np.int64(a), (), then, np.float32(r), np.float32(1))


def test_an_observer_checks_its_priority():
    with serving(table(sampler=reverb.selectors.Prioritized(0.6))) as address:
        observer = guard(reverb_utils.ReverbAddEpisodeObserver(reverb.Client(address), "table", 10, NAN))
        with bad_priority():
            observer(next(trajectories(1)))
        observer.update_priority(2.0)
        with bad_priority():
            observer.update_priority(-1.0)
        for step in trajectories(1):
            observer(step)
        observer.close()
        assert next(reverb.Client(address).sample("table", emit_timesteps=False)).info.priority == 2


def uniform(kind, count, wrap=lambda f: f):
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), next(trajectories(1)))
    bare = (
        kind(spec, 1, 100)
        if kind is TFUniformReplayBuffer
        else kind(tensor_spec.to_nest_array_spec(spec), 100)
    )
    buffer = guard(bare, trace_samples=True)

    @wrap
    def add(items):
        buffer.add_batch(items)

    for step in trajectories(count):
        add(tf.nest.map_structure(lambda x: x[None], step))
    return buffer


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (TFUniformReplayBuffer, lambda f: f),
        (TFUniformReplayBuffer, tf.function),
        (PyUniformReplayBuffer, lambda f: f),
    ],
    ids=["eager", "graph", "python"],
)
def test_windows_that_cross_a_flagged_end_are_traced_in_silence(kind, wrap):
    buffer = uniform(kind, 20, wrap)
    with quiet():
        buffer.get_next(64, 3), buffer.get_next(64)
        next(iter(buffer.as_dataset(64, 3)))
    assert {"sample_origin", "unwritten_rows"} <= set(stats(buffer).coverage.rules) and not stats(
        buffer
    ).warned


def test_a_write_position_that_ran_ahead_gives_unwritten_rows():
    buffer = uniform(TFUniformReplayBuffer, 3)
    buffer._last_id.assign(90)
    with pytest.warns(SpecWarning, match="never written"):
        buffer.get_next(64, 2)
