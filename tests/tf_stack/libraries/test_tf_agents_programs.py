"""Ways of using TF-Agents that lie off the main road."""

import subprocess
import sys

import gin
import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import (
    ReverbAddEpisodeObserver,
    ReverbAddTrajectoryObserver,
    ReverbReplayBuffer,
    TFUniformReplayBuffer,
)
from tf_agents.replay_buffers.episodic_replay_buffer import EpisodicReplayBuffer
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec
from tf_agents.trajectories import Transition, time_step, trajectory

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError
from specguard.testing.conformance import filled
from specguard.testing.planted_faults import VECTOR
from tests.support.reverb_server import serving, size, table
from tests.support.subjects import tensorflow as subjects
from tests.support.subjects.tensorflow import step, trajectory_spec
from tests.tf_stack.libraries.test_reverb import stored

STEP = trajectory_spec(VECTOR)
ROLES = {"step_type": "step_type", "next_step_type": "next_step_type"}


def signature_of(spec):
    return specguard.export(spec, "reverb", ("time",))


def row(value, kind):
    return step(np.full(3, value, "f"), kind=kind, following=(kind + 1) % 3)


def rows(*steps):
    return tf.nest.map_structure(lambda *columns: np.stack(columns), *steps)


class TestObservers:
    def test_a_signature_without_names_goes_by_position(self):
        with serving(table(signature=tf.nest.flatten(signature_of(STEP)))) as address:
            observer = specguard.guard(ReverbAddTrajectoryObserver(reverb.Client(address), "table", 1))
            observer(trajectory=row(1, 0))
            with pytest.raises(ValidationError, match="non_finite"):
                observer(row(np.nan, 1))
            observer.close()
            assert size(address) == 1

    def test_tables_that_contradict_each_other_are_refused_at_once(self):
        other = signature_of(trajectory_spec(Field("float64[3]")))
        with (
            serving(table(signature=signature_of(STEP)), table("other", other)) as address,
            pytest.raises(SpecError, match="contradicts"),
        ):
            specguard.guard(ReverbAddEpisodeObserver(reverb.Client(address), ["table", "other"], 5))

    def test_a_subclass_of_a_guarded_class_is_checked_after_its_own_changes(self):
        class Unbatching(specguard.guard(ReverbAddEpisodeObserver)):
            def __call__(self, trajectory):
                super().__call__(tf.nest.map_structure(lambda column: column[0], trajectory))

        with serving(table(signature=signature_of(STEP))) as address:
            observer = Unbatching(reverb.Client(address), "table", 5)
            observer(rows(row(1, 0)))
            with pytest.raises(ValidationError, match="non_finite"):
                observer(rows(row(np.nan, 1)))

    def test_a_client_like_object_will_do(self):
        class Relay:
            def __init__(self, client):
                self.trajectory_writer, self.server_info = client.trajectory_writer, client.server_info

        with serving(table(signature=signature_of(STEP))) as address:
            observer = specguard.guard(ReverbAddEpisodeObserver(Relay(reverb.Client(address)), "table", 5))
            with pytest.raises(ValidationError, match="batch_axis"):
                observer(rows(row(1, 0)))

    @pytest.mark.parametrize("then", [row(1, 1), rows(*[row(1, 1)] * 2), rows(*[row(1, 1)] * 4)])
    def test_the_number_of_envs_changes_only_after_a_reset(self, then):
        with serving(table(signature=signature_of(STEP))) as address:
            observer = specguard.guard(
                ReverbAddEpisodeObserver(reverb.Client(address), "table", 5), adapt=True
            )
            observer(rows(*[row(1, 0)] * 3))
            with pytest.raises(ValidationError, match="batch_axis"):
                observer(then)
            observer.reset(write_cached_steps=False)
            observer(then)
            assert (specguard.stats(observer).inserts, specguard.stats(observer).rejected) == (2, 1)

    def test_dropping_the_first_batch_stores_no_episode_without_its_beginning(self):
        with serving(table(signature=signature_of(STEP))) as address:
            observer = specguard.guard(
                ReverbAddEpisodeObserver(reverb.Client(address), "table", 9), adapt=True, on_violation="drop"
            )
            with pytest.warns(SpecWarning):
                observer(rows(row(np.nan, 0), row(10, 0)))
            for time, kinds in enumerate([(1, 1), (2, 1), (0, 1), (1, 2), (2, 0)], 1):
                observer(rows(row(time, kinds[0]), row(10 + time, kinds[1])))
            observer.flush()
            assert [item.observation[:, 0].tolist() for item in stored(address)] == [[3, 4, 5]]


class TestReverbBuffer:
    @pytest.mark.parametrize("spec", [None, Spec(STEP.root, roles=ROLES)], ids=["bounds", "roles"])
    def test_padding_raises_no_alarm(self, spec):
        layout = spec or trajectory_spec(Field("float32[3]", min=1, max=9))
        with serving(table(signature=signature_of(layout))) as address:
            data_spec = specguard.export(layout, "tf_agents")
            buffer = specguard.guard(ReverbReplayBuffer(data_spec, "table", 8, server_address=address), spec)
            observer = ReverbAddTrajectoryObserver(buffer.py_client, "table", 8, pad_end_of_episodes=True)
            for kind in (0, 1, 2):
                observer(row(1, kind))
            observer.flush()
            assert next(iter(buffer.as_dataset(2, 8)))[0].observation[0, :, 0].numpy().sum() == 3
            assert len(next(buffer.py_client.sample("table"))) == 8

    def test_its_client_may_serve_other_tables(self):
        weights = table("weights", {"kernel": tf.TensorSpec([2])})
        with serving(table(signature=signature_of(STEP)), weights) as address:
            data_spec = specguard.export(STEP, "tf_agents")
            client = specguard.guard(ReverbReplayBuffer(data_spec, "table", 2, address)).py_client
            client.insert({"kernel": np.ones(2, "f")}, {"weights": 1.0})
            with pytest.raises(ValidationError, match="non_finite"):
                client.insert({"kernel": np.full(2, np.nan, "f")}, {"weights": 1.0})
            assert len(next(client.sample("weights"))) == 1


class TestBuffers:
    @pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
    def test_strings_and_nests(self, wrap):
        spec = {"text": tf.TensorSpec([], tf.string), "obs": (tf.TensorSpec([2], tf.bfloat16), {"none": ()})}
        buffer = specguard.guard(TFUniformReplayBuffer(spec, 1, 4))
        items = {"text": tf.constant([b"\xff"]), "obs": (tf.ones([1, 2], tf.bfloat16), {"none": ()})}

        @wrap
        def add():
            buffer.add_batch(items=items)

        add()
        assert wrap(lambda: buffer.get_next())()[0]["text"] == b"\xff"
        assert next(iter(buffer.as_dataset()))[0]["text"] == b"\xff"

    def test_gin_may_supply_arguments(self):
        gin.bind_parameter("TFUniformReplayBuffer.batch_size", 2)
        try:
            buffer = specguard.guard(TFUniformReplayBuffer)(tf.TensorSpec([]))
        finally:
            gin.clear_config()
        buffer.add_batch(tf.ones(2))
        assert buffer.gather_all().shape == [2, 1]

    def test_a_subclass_may_pass_on_any_keywords(self):
        class Passing(ReverbReplayBuffer):
            def as_dataset(self, *args, **kwargs):
                return super().as_dataset(*args, **kwargs)

        def scale(steps):
            return steps._replace(observation=steps.observation * 1000)

        with serving(table(signature=signature_of(STEP))) as address:
            buffer = specguard.guard(Passing(specguard.export(STEP, "tf_agents"), "table", 1, address))
            observer = ReverbAddTrajectoryObserver(buffer.py_client, "table", 1)
            observer(row(2, 0))
            observer.flush()
            for dataset in (
                buffer.as_dataset(1, sequence_preprocess_fn=scale),
                buffer.as_dataset(1, 1, None, scale),
            ):
                assert next(iter(dataset))[0].observation[0, 0, 0] == 2000

    @pytest.mark.parametrize("subject", [subjects.TFUniform(), subjects.PyUniform()])
    def test_an_unstacked_sample_counts_once(self, subject):
        buffer = filled(subject, subject.guarded(), 5)
        buffer.get_next(2, 3, time_stacked=False)
        assert specguard.stats(buffer).samples == 1


class TestWhatTheLibraryDeclares:
    @pytest.mark.parametrize(
        "form", [trajectory.from_transition, Transition], ids=["trajectory", "transition"]
    )
    def test_a_log_density_may_be_positive(self, form):
        narrow = tensor_spec.BoundedTensorSpec([1], tf.float32, -0.1, 0.1)
        policy = RandomTFPolicy(
            time_step.time_step_spec(tf.TensorSpec([2])), narrow, emit_log_probability=True
        )
        first = time_step.restart(tf.ones([1, 2]), batch_size=1)
        data_spec = policy.collect_data_spec
        if form is Transition:
            data_spec = form(policy.time_step_spec, policy.policy_step_spec, policy.time_step_spec)
        action = policy.action(first)
        buffer = specguard.guard(TFUniformReplayBuffer(data_spec, 1, 4))
        buffer.add_batch(form(first, action, first))
        broken = action._replace(info=action.info._replace(log_probability=tf.constant([np.nan])))
        with pytest.raises(ValidationError, match="non_finite"):
            buffer.add_batch(form(first, broken, first))

    def test_a_policys_info_has_bounds_only_in_a_written_spec(self):
        spec = Spec({**STEP.fields, "policy_info": Field("int32", min=1, max=2)})
        record = row(1, 0)._replace(policy_info=np.int32(4))
        with serving(table(signature=signature_of(spec))) as address:
            client = specguard.guard(reverb.Client(address))
            observer = specguard.guard(ReverbAddTrajectoryObserver(client, "table", 1))
            observer(record)
            observer.flush()
            next(client.sample("table"))
            with pytest.raises(ValidationError, match="bounds"):
                specguard.guard(observer, spec)(record)

    @pytest.mark.parametrize("kind", ["py", "tf", "episodic"])
    def test_numpy_values_that_the_buffer_stores_exactly_are_accepted(self, kind):
        def adder(spec=None):
            if kind == "episodic":
                never = dict.fromkeys(("begin_episode_fn", "end_episode_fn"), lambda _: False)
                buffer = specguard.guard(EpisodicReplayBuffer(tf.TensorSpec([], tf.int32), **never), spec)
                return lambda x: buffer.add_sequence(x, buffer.create_episode_ids())
            if kind == "py":
                return specguard.guard(PyUniformReplayBuffer(ArraySpec((), np.int32), 9), spec).add_batch
            return specguard.guard(TFUniformReplayBuffer(tf.TensorSpec([], tf.int32), 1, 9), spec).add_batch

        add = adder()
        for value in (7, 7.0, 7, 7.0):
            add(np.array([value]))
        for value in (0.7, 2**40, np.nan):
            with pytest.raises(ValidationError, match="dtype"):
                add(np.array([value]))
        with pytest.raises(ValidationError, match="dtype"):
            adder(Spec(Field("int32")))(np.array([7]))

    @pytest.mark.parametrize("sizes", [(None, None), (2, None), (2, 1)])
    def test_an_empty_py_buffers_dataset_is_checked_only_once_it_has_data(self, sizes):
        bounded = BoundedArraySpec((64,), np.int32, 1234, 1235)
        buffer = specguard.guard(PyUniformReplayBuffer({"action": bounded}, 1))
        samples = iter(buffer.as_dataset(*sizes))
        next(samples)
        assert specguard.stats(buffer).samples == 0
        buffer._add_batch({"action": np.zeros((1, 64), np.int32)})
        with pytest.raises(tf.errors.InvalidArgumentError, match="bounds"):
            for _ in range(200):  # past whatever was prefetched
                next(samples)


PREFETCHING = """
import reverb, specguard, tensorflow as tf
from tf_agents.replay_buffers import TFUniformReplayBuffer
buffer = specguard.guard(TFUniformReplayBuffer(tf.TensorSpec([3]), 1))
buffer.add_batch(tf.ones([1, 3]))
server = reverb.Server([reverb.Table.queue("table", 5)])
writer = specguard.guard(server.localhost_client()).trajectory_writer(2)
samples = iter(buffer.as_dataset(2, num_parallel_calls=2).prefetch(100_000))
next(samples)
"""


def test_the_interpreter_exits_cleanly_while_a_dataset_prefetches():
    result = subprocess.run([sys.executable, "-c", PREFETCHING], capture_output=True, text=True, timeout=90)
    assert (result.returncode, "Exception ignored" in result.stderr) == (0, False), result.stderr
