"""Ways of using Reverb that lie off the main road."""

import collections

import numpy as np
import pytest
import reverb
import tensorflow as tf
import tree
from reverb import structured_writer

import specguard
from specguard import Spec, SpecWarning, ValidationError
from tests.support.reverb_server import TIMEOUT_MS, serving, size, table
from tests.tf_stack.libraries.test_reverb import SEQUENCES, SPEC, STEPS, client_of, good, stored, write

UNSORTED = Spec({"reward": "float32", "obs": "float32[3]"})
Unsorted = collections.namedtuple("Unsorted", "reward obs")


def whole(writer):
    return tree.map_structure(lambda column: column[:], writer.history)


def pairs_writer(client, keys=("obs", "reward")):
    step = structured_writer.create_reference_step(dict.fromkeys(keys))
    pattern = {key: step[key][-2:] for key in ("obs", "reward")}
    return client.structured_writer([structured_writer.create_config(pattern, "table")])


class TestCorrectPrograms:
    @pytest.mark.parametrize("signature", [None, [tf.TensorSpec([]), tf.TensorSpec([3])]])
    @pytest.mark.parametrize("container", [Unsorted._make, tuple, list])
    def test_a_step_may_be_in_the_specs_own_order(self, signature, container):
        step = container([np.float32(1), np.ones(3, "f")])
        with serving(table(signature=signature)) as address:
            client = client_of(address, UNSORTED)
            client.insert(data=step, priorities={"table": 1.0})
            with client.writer(max_sequence_length=2) as writer:
                writer.append(data=step)
                writer.append_sequence(sequence=tree.map_structure(lambda x: x[None], step))
                writer.create_item(table="table", num_timesteps=2, priority=1.0)
            assert len(list(client.sample(table="table", num_samples=3))) == 3

    @pytest.mark.parametrize("spec", [None, SPEC])
    @pytest.mark.parametrize("signature", [None, SEQUENCES])
    def test_an_items_columns_may_differ_in_length(self, spec, signature):
        with serving(table(signature=signature)) as address:
            client = client_of(address, spec)
            write(client, good(), good(), rename=lambda item: {**item, "reward": item["reward"][1:]})
            assert next(client.sample("table", emit_timesteps=False)).data[1].shape == (1,)

    @pytest.mark.parametrize("given", [False, True])
    @pytest.mark.parametrize("signed", [False, True])
    def test_strings_and_nests(self, given, signed):
        spec = specguard.loads(
            "fields: {text: string, raw: string, obs: {fields: {pair: {items: [bool, 'uint8[2]']}}}}"
        )
        signature = specguard.export(spec, "reverb", ("time",)) if signed else None
        with serving(table(signature=signature)) as address:
            client = client_of(address, spec if given else None)
            for text in ("a", "longer"):
                write(client, {"text": text, "raw": b"\xff", "obs": {"pair": (True, np.ones(2, "B"))}})
            for timesteps in (False, True):
                next(client.sample("table", emit_timesteps=timesteps))
            assert (specguard.stats(client).inserts, specguard.stats(client).samples) == (2, 2)

    def test_a_table_with_no_signature_takes_inserts_and_items_in_any_order(self):
        with serving(table()) as address:
            for order in (1, -1):
                client = client_of(address)
                ways = [lambda c: c.insert(good(), {"table": 1.0}), lambda c: write(c, good(), good())]
                for way in ways[::order]:
                    way(client)
                list(client.sample("table", 5))
                assert specguard.stats(client).unchecked == 0
            assert size(address) == 4

    def test_a_structured_writer_with_no_spec_may_leave_columns_out_or_unused(self):
        with serving(table(signature=SEQUENCES)) as address:
            writer = pairs_writer(client_of(address), ("obs", "reward", "unused"))
            for step in ({**good(), "reward": None}, good(), good()):
                writer.append({**step, "unused": -np.inf})
            writer.flush(timeout_ms=TIMEOUT_MS)
            assert size(address) == 1

    def test_a_structured_writer_with_no_signature_learns_each_column_when_it_first_has_data(self):
        with serving(table()) as address:
            writer = pairs_writer(client_of(address), ("obs", "reward", "unused"))
            for _ in range(4):
                writer.append({**good(), "reward": None, "unused": np.nan})
            with pytest.raises(ValidationError, match="non_finite"):
                writer.append({**good(), "reward": np.nan, "unused": None})
            for _ in range(2):
                writer.append({**good(), "unused": None})
            writer.flush(timeout_ms=TIMEOUT_MS)
            assert size(address) == 1

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_datasets_may_be_made_under_interleave(self, spec):
        with serving(table(signature=SEQUENCES, sampler=reverb.selectors.Lifo())) as address:
            dtypes, shapes = (
                tree.map_structure(f, SEQUENCES) for f in (lambda s: s.dtype, lambda s: s.shape)
            )

            def make(name):
                return specguard.guard(reverb.TrajectoryDataset, spec)(
                    address, name, dtypes, shapes, 1, rate_limiter_timeout_ms=TIMEOUT_MS
                )

            dataset = tf.data.Dataset.from_tensor_slices(["table"] * 2).interleave(make, num_parallel_calls=2)
            write(reverb.Client(address), good())
            assert next(iter(dataset)).data["obs"].shape == [1, 3]
            write(reverb.Client(address), good(np.nan))
            with pytest.raises(tf.errors.InvalidArgumentError, match="non_finite"):
                next(iter(dataset))


class TestFaults:
    def test_the_older_writer_is_checked_with_neither_spec_nor_signature(self):
        with serving(table()) as address:
            with client_of(address).writer(1) as writer:
                writer.append(good(np.nan))
                with pytest.raises(ValidationError, match="non_finite"):
                    writer.create_item("table", 1, 1.0)
            assert size(address) == 0

    def test_a_rejected_first_item_teaches_nothing(self):
        with serving(table()) as address:
            client = client_of(address)
            with pytest.raises(ValidationError, match="non_finite"):
                write(client, {"obs": np.full(3, np.nan), "reward": 1.0})
            write(client, good())
            assert size(address) == 1

    def test_a_rejected_first_step_teaches_a_structured_writer_nothing(self):
        with serving(table(signature=SEQUENCES)) as address:
            writer = pairs_writer(client_of(address))
            with pytest.raises(ValidationError):
                writer.append({"action": 0, **good()})
            writer.append(good())
            writer.append(good())
            writer.flush(timeout_ms=TIMEOUT_MS)
            assert size(address) == 1

    def test_parts_with_no_spec_are_reported_as_not_checked(self):
        with serving(table()) as address:
            writer = specguard.guard(reverb.Client(address).trajectory_writer(2))
            writer.append({"obs": good()["obs"]}, partial_step=True)
            assert specguard.stats(writer).unchecked == 1

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_an_insert_that_one_of_its_tables_drops_is_counted_once(self, spec):
        other = {**STEPS, "reward": tf.TensorSpec([], tf.float64)}
        with serving(table(signature=STEPS), table("other", other)) as address:
            client = client_of(address, spec, on_violation="drop")
            with pytest.warns(SpecWarning):
                client.insert(good(), {"table": 1.0, "other": 1.0})
            assert (specguard.stats(client).inserts, specguard.stats(client).rejected) == (0, 1)
            assert size(address) == 0

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_any_object_at_all_is_a_violation(self, spec):
        loop = {}
        loop["obs"] = loop
        with serving(table(signature=STEPS)) as address:
            client = client_of(address, spec)
            for data in (loop, {1: 0, "obs": 0}, None, [], iter(())):
                with pytest.raises(ValidationError):
                    client.insert(data, {"table": 1.0})

    def test_a_list_of_numbers_would_become_several_columns(self):
        with serving(table()) as address, pytest.raises(ValidationError):
            write(client_of(address, SPEC), {**good(), "obs": [np.float32(0)] * 3})


class TestSplit:
    SPEC = Spec({"done": "bool", "obs": "float32"}, roles={"done": "done"})

    def test_an_episode_end_counts_in_whichever_part_of_a_step_it_comes(self):
        with serving(table(signature=specguard.export(self.SPEC, "reverb", (2,)))) as address:
            with client_of(address, self.SPEC, adapt=True).trajectory_writer(2) as writer:
                for time in range(2):
                    writer.append({"done": np.array([time == 0, False])}, partial_step=True)
                    writer.append({"obs": np.array([time, 10 + time], "f")})
                writer.create_item("table", 1.0, whole(writer))
            assert [item["obs"].tolist() for item in stored(address)] == [[10, 11]]

    @pytest.mark.parametrize(("first", "then"), [((2,), ()), ((2,), (3,)), ((), (2,))])
    def test_the_number_of_envs_cannot_change(self, first, then):
        with serving(table()) as address:
            client = client_of(address, self.SPEC, adapt=True)
            writer = client.trajectory_writer(3)
            writer.append({"done": np.zeros(first, bool), "obs": np.zeros(first, "f")})
            with pytest.raises(ValidationError, match="batch_axis"):
                writer.append({"done": np.zeros(then, bool), "obs": np.zeros(then, "f")})
            assert (writer.episode_steps, specguard.stats(client).rejected) == (1, 1)
