"""Items that are not made of whole steps, and signatures that leave sizes or ranks open."""

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers import ReverbAddTrajectoryObserver, ReverbReplayBuffer

import specguard
from specguard import Spec, SpecWarning, ValidationError
from specguard.testing.planted_faults import VECTOR
from tests.support.reverb_server import TIMEOUT_MS, serving, size, table
from tests.support.subjects.tensorflow import step, trajectory_spec
from tests.tf_stack.libraries.test_reverb import SPEC, client_of, good, write

pytestmark = pytest.mark.filterwarnings("error::specguard.SpecWarning")
PAIR = {name: tf.TensorSpec([3]) for name in ("obs", "next_obs")}
SETS = {name: tf.TensorSpec([None, 3]) for name in ("allies", "enemies")}
OPEN = {"obs": tf.TensorSpec(None), "reward": tf.TensorSpec([])}


def pair(item):
    return {"obs": item["obs"][0], "next_obs": item["obs"][1]}


def draw(client, timesteps=False):
    return next(client.sample("table", emit_timesteps=timesteps))


def dataset(address, spec, shapes):
    dtypes = dict.fromkeys(shapes, tf.float32)
    shapes = {key: tf.TensorShape(shape) for key, shape in shapes.items()}
    cls = specguard.guard(reverb.TrajectoryDataset, spec)
    return cls(address, "table", dtypes, shapes, 1, rate_limiter_timeout_ms=TIMEOUT_MS)


@pytest.mark.parametrize("signature", [None, PAIR], ids=["unsigned", "signed"])
class TestPairsOfObservations:
    @pytest.mark.parametrize("spec", [None, SPEC])
    @pytest.mark.parametrize("timesteps", [False, True])
    def test_they_pass_and_nan_in_them_does_not(self, signature, spec, timesteps):
        with serving(table(signature=signature, max_times_sampled=1)) as address:
            client = client_of(address, spec)
            write(client, good(1), good(2), rename=pair)
            draw(client, timesteps)
            assert str(specguard.stats(client)).endswith("1 sample, 0 rejected")
            write(reverb.Client(address), good(), good(np.nan), rename=pair)
            with pytest.raises(ValidationError, match="non_finite"):
                draw(client, timesteps)

    def test_a_field_that_need_not_be_finite_stays_so(self, signature):
        spec = Spec({"obs": {"dtype": "float32", "shape": [3], "finite": False}, "reward": "float32"})
        with serving(table(signature=signature)) as address:
            write(reverb.Client(address), good(np.inf), good(np.inf), rename=pair)
            draw(client_of(address, spec))

    def test_bounds_only_warn_where_the_field_is_a_guess(self, signature):
        spec = Spec({"obs": VECTOR, "reward": "float64"})
        with serving(table(signature=signature)) as address:
            write(reverb.Client(address), good(), good(500), rename=pair)
            with pytest.warns(SpecWarning, match="bounds"):
                draw(client_of(address, spec))

    def test_columns_that_the_spec_cannot_explain_count_as_unchecked(self, signature):
        with serving(table(signature=signature)) as address:
            write(reverb.Client(address), good(), good(), rename=pair)
            client = client_of(address, Spec({"action": "int64"}))
            draw(client)
            assert specguard.stats(client).unchecked == 1


def test_whole_steps_of_the_wrong_dtype_are_still_a_fault_with_no_signature():
    with serving(table()) as address:
        write(reverb.Client(address), {**good(), "reward": 1.0})
        with pytest.raises(ValidationError, match="dtype"):
            draw(client_of(address, SPEC))


def test_a_datasets_own_shapes_do_not_overrule_the_spec():
    with serving(table()) as address:
        write(reverb.Client(address), {key: value[None] for key, value in good().items()})
        with pytest.raises(ValidationError, match="batch_axis"):
            dataset(address, SPEC, {"obs": [1, 1, 3], "reward": [1, 1]})


def test_a_table_with_no_signature_takes_items_of_several_cuts():
    with serving(table(max_times_sampled=1)) as address:
        client = client_of(address)
        for cut in (dict, pair, lambda item: [item["obs"]], lambda item: [item["obs"][0]]):
            write(client, good(), good(), rename=cut)
            draw(client)
            with pytest.raises(ValidationError, match="non_finite"):
                write(client, good(np.nan), good(), rename=cut)


@pytest.mark.parametrize("timesteps", [False, True])
class TestStepsWhoseFirstAxesAreOpen:
    def sets(self, allies, enemies, value=1):
        return {"allies": np.full((allies, 3), value, "f"), "enemies": np.ones((enemies, 3), "f")}

    @pytest.mark.parametrize("sizes", [(2, 5), (4, 4)])
    def test_a_learner_reads_them_as_steps(self, timesteps, sizes):
        with serving(table(signature=SETS, max_times_sampled=1)) as address:
            actor, learner = reverb.Client(address), client_of(address)
            for each in (sizes, (1, 1)):
                actor.insert(self.sets(*each), {"table": 1.0})
                draw(learner, timesteps)
            actor.insert(self.sets(2, 2, np.nan), {"table": 1.0})
            with pytest.raises(ValidationError, match="non_finite"):
                draw(learner, timesteps)

    def test_the_client_that_wrote_them_knows_that_they_are_steps(self, timesteps):
        with serving(table(signature=SETS)) as address:
            client = client_of(address)
            client.insert(self.sets(1, 1), {"table": 1.0})
            draw(client, timesteps)

    def test_what_may_as_well_be_parallel_envs_only_warns(self, timesteps):
        with serving(table(signature=SETS)) as address:
            write(reverb.Client(address), self.sets(4, 4), self.sets(4, 4))
            with pytest.warns(SpecWarning, match="batch_axis"):
                draw(client_of(address), timesteps)


class TestAnOpenRank:
    def test_it_takes_any_rank_but_no_other_dtype_and_no_nan(self):
        with serving(table(signature=OPEN, max_times_sampled=1)) as address:
            client = client_of(address)
            for shape in ((), (3,), (2, 2)):
                for timesteps in (False, True):
                    client.insert({**good(), "obs": np.ones(shape, "f")}, {"table": 1.0})
                    draw(client, timesteps)
            for obs, code in ((np.ones(3), "dtype"), (np.full(4, np.nan, "f"), "non_finite")):
                with pytest.raises(ValidationError, match=code):
                    client.insert({**good(), "obs": obs}, {"table": 1.0})
            assert (size(address), specguard.stats(client).unchecked) == (0, 0)

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_writers_and_datasets(self, spec):
        signature = {**OPEN, "reward": tf.TensorSpec([None])}
        with serving(table(signature=signature, sampler=reverb.selectors.Lifo())) as address:
            client, shapes = client_of(address, spec), {"obs": None, "reward": [None]}
            write(client, good(), good())
            draw(client), draw(client, timesteps=True)
            assert next(iter(dataset(address, spec, shapes))).data["obs"].shape == [2, 3]
            write(reverb.Client(address), good(np.nan))
            with pytest.raises(tf.errors.InvalidArgumentError, match="non_finite"):
                next(iter(dataset(address, spec, shapes)))

    def test_a_graph_that_does_not_know_the_rank_either(self):
        with serving(table(signature=OPEN)) as address:
            client = specguard.guard(reverb.TFClient(address))

            @tf.function(input_signature=[tf.TensorSpec(None)])
            def insert(obs):
                client.insert([obs, tf.ones(())], tf.constant(["table"]), tf.ones(1, tf.float64))

            with pytest.raises(tf.errors.InvalidArgumentError, match="non_finite"):
                insert(tf.constant([np.nan]))
            insert(tf.ones([2, 2]))
            assert tf.function(lambda: client.sample("table", [tf.float32] * 2))().data[0].shape == [2, 2]
            assert size(address) == 1

    def test_tf_agents(self):
        spec = trajectory_spec(VECTOR)
        signature = specguard.export(spec, "reverb", ("time",))._replace(observation=tf.TensorSpec(None))
        with serving(table(signature=signature)) as address:
            buffer = specguard.guard(
                ReverbReplayBuffer(specguard.export(spec, "tf_agents"), "table", 1, address)
            )
            observer = specguard.guard(ReverbAddTrajectoryObserver(reverb.Client(address), "table", 1))
            observer(step(np.ones(3, "f")))
            with pytest.raises(ValidationError, match="non_finite"):
                observer(step(np.full(3, np.nan, "f")))
            observer.flush()
            draw(buffer.py_client)
