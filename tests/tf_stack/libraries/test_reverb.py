import collections
import concurrent.futures
import pickle
import subprocess
import sys
import warnings

import numpy as np
import portpicker
import pytest
import reverb
import tensorflow as tf
from reverb import structured_writer
from tf_agents.replay_buffers import ReverbAddEpisodeObserver, ReverbAddTrajectoryObserver, ReverbReplayBuffer

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError
from specguard.testing.planted_faults import VECTOR
from tests.support.reverb_server import TIMEOUT_MS, serving, size, table
from tests.support.subjects.tensorflow import step, trajectory_spec

SPEC = Spec({"obs": VECTOR, "reward": "float32"})
SEQUENCES = specguard.export(SPEC, "reverb", ("time",))
STEPS = specguard.export(SPEC, "reverb")


def good(value=1.0):
    return {"obs": np.full(3, value, "f"), "reward": np.float32(value)}


def faults(caught):
    return [(fault.code, fault.path) for fault in caught.value.report.violations]


def write(client, *steps, rename=lambda item: item):
    with client.trajectory_writer(len(steps), validate_items=False) as writer:
        for each in steps:
            writer.append(each)
        writer.create_item("table", 1.0, rename(tf.nest.map_structure(lambda h: h[:], writer.history)))
        writer.flush(timeout_ms=TIMEOUT_MS)


def stored(address):
    found, count = {}, size(address)
    while len(found) < count:
        for sample in reverb.Client(address).sample(
            "table", 50, emit_timesteps=False, unpack_as_table_signature=True
        ):
            found[sample.info.key] = sample.data
    return list(found.values())


@pytest.fixture
def sequences():
    with serving(table(signature=SEQUENCES)) as address:
        yield address


@pytest.fixture
def steps():
    with serving(table(signature=STEPS)) as address:
        yield address


def client_of(address, spec=None, **options):
    return specguard.guard(reverb.Client, spec, **options)(address)


class TestItemsAgainstTheSignature:
    def test_a_wrong_dtype_is_named_by_field(self, sequences):
        with pytest.raises(ValidationError, match=r"reward +expected float32 +got float64") as caught:
            write(client_of(sequences), {**good(), "reward": 1.0})
        assert (faults(caught), size(sequences)) == ([("dtype", ("reward",))], 0)

    def test_one_leaf_too_many(self, sequences):
        with pytest.raises(ValidationError) as caught:
            write(client_of(sequences), {**good(), "value": np.float32(0)})
        assert faults(caught) == [("unexpected_field", ("value",))]

    def test_a_renamed_key_is_not_matched_by_position(self, sequences):
        with pytest.raises(ValidationError, match="Did you mean 'reward'"):
            write(
                client_of(sequences),
                good(),
                rename=lambda item: {"obs": item["obs"], "rewards": item["reward"]},
            )

    def test_the_same_names_in_another_order_would_swap_and_are_refused(self):
        pair = collections.namedtuple("Pair", "b a")
        signature = {key: tf.TensorSpec([None], tf.float32) for key in "ab"}
        with serving(table(signature=signature)) as address:
            with pytest.raises(ValidationError, match="by position") as caught:
                write(client_of(address), pair(np.float32(1), np.float32(2)))
            assert (faults(caught), size(address)) == ([("structure", ("b",)), ("structure", ("a",))], 0)

    def test_an_item_without_names_goes_by_position(self, sequences):
        write(client_of(sequences), good(), rename=lambda item: [item["obs"], item["reward"]])
        with pytest.raises(ValidationError) as caught:
            write(client_of(sequences), good(), rename=lambda item: [item["obs"]])
        assert (faults(caught), size(sequences)) == ([("missing_field", ("reward",))], 1)

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_an_item_may_be_shaped_unlike_a_step(self, spec):
        signature = {"frames": tf.TensorSpec([2, 3], tf.float32), "last": tf.TensorSpec([], tf.float32)}
        with serving(table(signature=signature)) as address:
            client = client_of(address, spec)
            write(
                client,
                good(1),
                good(2),
                rename=lambda item: {"frames": item["obs"], "last": item["reward"][-1]},
            )
            assert next(client.sample("table", emit_timesteps=False)).data[1] == 2

    @pytest.mark.parametrize("spec", [None, SPEC])
    def test_a_table_with_no_signature_takes_episodes_of_any_length(self, spec):
        with serving(table()) as address:
            client = client_of(address, spec)
            write(client, good())
            write(client, good(), good())
            with pytest.raises(ValidationError, match="non_finite"):
                write(client, good(np.nan))
            assert len(list(client.sample("table", 4))) == len(
                list(client.sample("table", 4, emit_timesteps=False))
            )
            assert (size(address), specguard.stats(client).samples) == (2, 8)


class TestWriters:
    def test_a_rejected_step_leaves_the_writer_usable_and_unchanged(self, sequences):
        with client_of(sequences, SPEC).trajectory_writer(5) as writer:
            for value in (1.0, 2.0):
                with pytest.raises(ValidationError):
                    writer.append({**good(), "obs": np.zeros((1, 3), "f")})
                writer.append(good(value))
            writer.create_item("table", 1.0, {key: column[:] for key, column in writer.history.items()})
        assert stored(sequences)[0]["reward"].tolist() == [1, 2]

    def test_a_python_float_would_be_stored_as_float64_unless_cast(self, sequences):
        with pytest.raises(ValidationError, match=r"(?s)stores a Python float as float64.*'cast' adapter"):
            write(client_of(sequences, SPEC), {**good(), "reward": 0.5})
        write(client_of(sequences, SPEC, adapt=True), {**good(), "reward": 0.5})
        assert stored(sequences)[0]["reward"].dtype == np.float32

    def test_a_step_may_come_in_parts_but_must_be_whole_when_it_closes(self, sequences):
        writer = client_of(sequences, SPEC).trajectory_writer(5)
        writer.append({"obs": good()["obs"], "reward": None}, partial_step=True)
        with pytest.raises(ValidationError) as caught:
            writer.append({"reward": None})
        assert faults(caught) == [("missing_field", ("reward",))]
        writer.append({"reward": np.float32(4)})
        assert writer.history["reward"][:].numpy().tolist() == [4]

    def test_append_sequence_has_a_time_axis(self, steps):
        batch = {key: np.stack([value, value]) for key, value in good().items()}
        with client_of(steps, SPEC).writer(2) as writer:
            with pytest.raises(ValidationError, match="batch_axis"):
                writer.append_sequence(good())
            writer.append_sequence(batch)
            writer.create_item("table", 2, 1.0)
        assert stored(steps)[0]["obs"].shape == (2, 3)

    def test_a_writer_can_be_guarded_on_its_own(self, sequences):
        writer = specguard.guard(reverb.Client(sequences).trajectory_writer(2), SPEC)
        with pytest.raises(ValidationError, match="bounds"):
            writer.append(good(500))
        assert isinstance(writer, reverb.TrajectoryWriter) and writer.episode_steps == 0

    @pytest.mark.parametrize("kind", ["trajectory", "legacy", "structured"])
    def test_split_gives_each_env_a_stream_and_never_spans_episodes(self, kind):
        spec = Spec({"done": "bool", "obs": "float32"}, roles={"done": "done"})
        signature = specguard.export(spec, "reverb", () if kind == "legacy" else (2,))
        with serving(table(signature=signature)) as address:
            client = client_of(address, spec, adapt=True)
            pattern = {
                k: c[-2:]
                for k, c in structured_writer.create_reference_step(dict.fromkeys(spec.fields)).items()
            }
            writer = {
                "trajectory": lambda: client.trajectory_writer(2),
                "legacy": lambda: client.writer(2),
                "structured": lambda: client.structured_writer(
                    [structured_writer.create_config(pattern, "table")]
                ),
            }[kind]()
            for time in range(4):
                with pytest.raises(ValidationError, match=r"at index \[1\]"):  # one bad row stops them all
                    writer.append({"done": np.zeros(2, bool), "obs": np.array([7, np.nan], "f")})
                writer.append({"done": np.array([time == 1, False]), "obs": np.array([time, 10 + time], "f")})
                if time and kind == "trajectory":
                    writer.create_item(
                        "table", 1.0, {key: column[-2:] for key, column in writer.history.items()}
                    )
                elif time and kind == "legacy":
                    writer.create_item("table", 2, 1.0)
            writer.flush()
            windows = sorted(item["obs"].tolist() for item in stored(address))
        assert windows == [[0, 1], [2, 3], [10, 11], [11, 12], [12, 13]]


class TestTensorFlowSide:
    @pytest.mark.parametrize("spec", [None, SPEC])
    @pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
    def test_tf_client_checks_inserts_and_samples(self, steps, spec, wrap):
        client = specguard.guard(reverb.TFClient(steps), spec)

        @wrap
        def insert(obs):
            client.insert([obs, tf.constant(1.0)], tf.constant(["table"]), tf.constant([1.0], tf.float64))

        with pytest.raises((ValidationError, tf.errors.InvalidArgumentError), match="non_finite"):
            insert(tf.constant([0, np.nan, 0]))
        with pytest.raises(ValidationError, match=r"obs +expected float32 +got float64"):
            insert(tf.zeros(3, tf.float64))
        assert size(steps) == 0
        insert(tf.ones(3))
        sample = wrap(lambda: client.sample("table", {"obs": tf.float32, "reward": tf.float32}))()
        assert sample.data["obs"].numpy().tolist() == [1, 1, 1]
        assert (specguard.stats(client).inserts, specguard.stats(client).samples) == (1, 1)

    @pytest.mark.parametrize("spec", [None, SPEC])
    @pytest.mark.parametrize("kind", [reverb.TrajectoryDataset, reverb.TimestepDataset])
    def test_a_dataset_checks_what_it_yields(self, kind, spec):
        whole = kind is reverb.TrajectoryDataset
        with serving(
            table(signature=SEQUENCES if whole else STEPS, sampler=reverb.selectors.Lifo())
        ) as address:
            options = {"rate_limiter_timeout_ms": TIMEOUT_MS, "get_signature_timeout_secs": 20}
            write(reverb.Client(address), good(), good())
            dataset = specguard.guard(kind, spec).from_table_signature(address, "table", 1, **options)
            assert isinstance(dataset, kind)
            assert next(iter(dataset.batch(2))).data["obs"].shape == ([2, 2, 3] if whole else [2, 3])
            assert specguard.stats(dataset).samples >= 2
            write(reverb.Client(address), good(np.nan))
            existing = specguard.guard(kind.from_table_signature(address, "table", 1, **options), spec)
            with pytest.raises(
                tf.errors.InvalidArgumentError, match=r"(?s)sample 1 from Reverb table 'table'.*non_finite"
            ):
                next(iter(existing))

    def test_a_client_sample_exposes_a_table_filled_by_a_batched_env(self, sequences):
        write(reverb.Client(sequences), {key: value[None] for key, value in good().items()})
        for options in ({}, {"emit_timesteps": False}):
            with pytest.raises(ValidationError) as caught:
                next(client_of(sequences).sample("table", **options))
            assert faults(caught) == [("batch_axis", ("obs",)), ("batch_axis", ("reward",))]


class TestObservers:
    STEP = trajectory_spec(VECTOR)

    def episode(self, observer, values):
        for time, value in enumerate(values):
            kind = 0 if time == 0 else 2 if time == len(values) - 1 else 1
            observer(
                step(np.full(3, value, "f"), kind=kind, following=(1, 2, 0)[max(time - len(values) + 3, 0)])
            )

    def test_drop_discards_the_whole_episode(self):
        with serving(table(signature=specguard.export(self.STEP, "reverb", ("time",)))) as address:
            observer = specguard.guard(ReverbAddEpisodeObserver, on_violation="drop")(
                reverb.Client(address), "table", 9
            )
            with pytest.warns(SpecWarning):
                for values in ([1, 2, 3], [4, np.nan, 5, 6], [7, 8, np.nan], [9, 10, 11]):
                    self.episode(observer, values)
            observer.reset()
            observer.close()
            assert sorted(item.observation[:, 0].tolist() for item in stored(address)) == [
                [1, 2, 3],
                [9, 10, 11],
            ]

    def test_first_after_mid_is_refused_unless_the_observer_was_reset(self):
        spec = Spec(self.STEP.root, roles={"step_type": "step_type", "next_step_type": "next_step_type"})
        with serving(table()) as address:
            observer = specguard.guard(ReverbAddTrajectoryObserver, spec)(
                reverb.Client(address), "table", 2, pad_end_of_episodes=True
            )
            first = step(np.ones(3, "f"), kind=0)
            self.episode(observer, [1, 2, 3])
            observer(first)
            observer.reset(write_cached_steps=False)
            observer(first)
            with pytest.raises(ValidationError, match="FIRST in mid-episode"):
                observer(first)

    @pytest.mark.parametrize("leading", [(), (5,)])
    def test_a_signature_that_its_items_cannot_match_is_refused_at_once(self, leading):
        signature = specguard.export(self.STEP, "reverb", leading)
        with serving(table(signature=signature)) as address, pytest.raises(SpecError, match="time axis"):
            specguard.guard(ReverbAddTrajectoryObserver)(reverb.Client(address), "table", 2)

    def test_a_data_spec_that_contradicts_its_table_is_refused_at_once(self):
        other = specguard.export(trajectory_spec(Field("float64[3]")), "tf_agents")
        signature = specguard.export(self.STEP, "reverb", ("time",))
        with (
            serving(table(signature=signature)) as address,
            pytest.raises(SpecError, match="data_spec contradicts"),
        ):
            specguard.guard(ReverbReplayBuffer)(other, "table", None, server_address=address)


ACTOR = """
import pickle, sys
import numpy as np
import specguard
client, actor = pickle.loads(bytes.fromhex(sys.argv[1])), int(sys.argv[2])
for step in range(20):
    obs = np.full(3, np.nan if actor == 3 and step % 2 else actor, "f")
    try:
        client.insert({"obs": obs, "reward": np.float32(step)}, {"table": 1.0})
    except specguard.ValidationError as error:
        print(error)
"""
SERVER = """
import sys
from tests.tf_stack.libraries.test_reverb import STEPS, serving, table
with serving(table(signature=STEPS)) as address:
    print(address, flush=True)
    sys.stdin.read()
"""


class TestManyProcessesAndThreads:
    def test_of_four_actors_the_faulty_one_is_told_and_the_table_holds_every_good_item(self, pytestconfig):
        def start(*arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            return subprocess.Popen(
                [sys.executable, "-c", *arguments], text=True, cwd=pytestconfig.rootpath, **pipes
            )

        with start(SERVER) as server:
            address = server.stdout.readline().strip()
            client = pickle.dumps(client_of(address, SPEC)).hex()
            outputs = [
                actor.communicate(timeout=200)[0]
                for actor in [start(ACTOR, client, str(n)) for n in range(4)]
            ]
            held = sorted((int(item["obs"][0, 0]), int(item["reward"][0])) for item in stored(address))
        assert held == [
            (actor, step) for actor in range(4) for step in range(20) if actor < 3 or step % 2 == 0
        ]
        assert [output.count("[non_finite]") for output in outputs] == [0, 0, 0, 10]

    def test_a_dead_server_gives_a_clear_error(self, monkeypatch):
        monkeypatch.setenv("SPECGUARD_REVERB_TIMEOUT", "1")
        with serving(table(), port=portpicker.pick_unused_port()) as address:
            pass
        with pytest.raises(ConnectionError, match=f"no answer from {address} within 1 s"):
            client_of(address).insert(good(), {"table": 1.0})

    def test_an_unknown_table_is_named(self, steps):
        with pytest.raises(ValueError, match="Did you mean 'table'"):
            client_of(steps).insert(good(), {"tabel": 1.0})

    def test_counters_are_exact_under_threads(self, steps):
        client = client_of(steps, SPEC, on_violation="drop")
        with warnings.catch_warnings(), concurrent.futures.ThreadPoolExecutor(4) as pool:
            warnings.simplefilter("ignore", SpecWarning)
            list(
                pool.map(
                    lambda n: client.insert(good(np.nan if n % 4 == 0 else 1), {"table": 1.0}), range(200)
                )
            )
        assert (specguard.stats(client).inserts, specguard.stats(client).rejected, size(steps)) == (
            150,
            50,
            150,
        )
