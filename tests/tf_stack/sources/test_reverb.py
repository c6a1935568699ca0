import pathlib
import socket
import zlib

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.replay_buffers import reverb_utils
from tf_agents.trajectories import Trajectory

import specguard
from tests.support import reverb_server
from tests.support.commands import Checked, command, contents, inferred, statuses_when_damaged

SPEC = specguard.loads("fields: {obs: 'float32[2]', action: {dtype: int32, max: 100}}")
SIGNATURE = specguard.export(SPEC, "reverb", leading=("time",))
EPISODES = specguard.loads("""
fields:
  step_type: int32
  observation: float64[18]
  action: float32[2]
  policy_info: {fields: {}}
  next_step_type: int32
  reward: float32
  discount: float32
roles: {step_type: step_type, next_step_type: next_step_type}
""")


def step(n, bad=()):
    return {"obs": np.full(2, np.nan if n in bad else n, np.float32), "action": np.int32(n)}


def write(address, steps, window=None, table="table"):
    """One episode, as one item or as a sliding window."""
    with reverb.Client(address).trajectory_writer(len(steps), validate_items=False) as writer:
        for count, each in enumerate(steps, 1):
            writer.append(each)
            if count >= (window or len(steps)):
                writer.create_item(
                    table, 1.0, {k: v[-(window or count) :] for k, v in writer.history.items()}
                )
        writer.end_episode(timeout_ms=reverb_server.TIMEOUT_MS)


def checkpoint(folder, fill, *tables):
    checkpointer = reverb.checkpointers.DefaultCheckpointer(str(folder / "checkpoints"))
    tables = tables or [reverb_server.table(signature=SIGNATURE)]
    with reverb_server.serving(*tables, checkpointer=checkpointer) as address:
        fill(address)
        return pathlib.Path(reverb.Client(address).checkpoint())


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_a_checkpoint_exposes_a_batched_environment(tmp_path, batched, signed):
    def fill(address):
        observer = reverb_utils.ReverbAddEpisodeObserver(reverb.Client(address), "table", 100)
        types = [0, *[1] * 90, 2]
        for now, following in [*zip(types, [*types[1:], 0], strict=True)] * 2:
            parts = (
                np.int32(now),
                np.zeros(18),
                np.zeros(2, np.float32),
                (),
                np.int32(following),
                *np.ones(2, "f"),
            )
            observer(tf.nest.map_structure(lambda x: x[None] if batched else x, Trajectory(*parts)))
        observer.flush()
        observer.close()

    signature = specguard.export(EPISODES, "reverb", leading=("time",)) if signed else None
    source = checkpoint(tmp_path, fill, reverb_server.table(signature=signature))
    before = contents(source)
    for path in (source, source.parent):
        result = Checked(tmp_path, EPISODES, path)
        if batched:
            assert [(code, v["rows"]) for (code, _), v in result.faults.items()] == [("batch_axis", 184)] * 6
            assert result.faults["batch_axis", "observation"]["actual"] == "float64[92, 1, 18]"
        else:
            assert result.outcome == 184
    assert contents(source) == before


def test_overlapping_items_count_each_step_once_and_place_it_in_its_episode(tmp_path):
    def fill(address):
        write(address, [step(n) for n in range(6)], window=3)
        write(address, [step(n, bad=[4]) for n in range(9)], window=3)

    result = Checked(tmp_path, SPEC, checkpoint(tmp_path, fill))
    assert (result.rows, [v["first"] for v in result.faults.values()]) == (15, [[{"episode": 1, "step": 4}]])


@pytest.mark.parametrize("window", [2, 6])
@pytest.mark.parametrize("bad", [(), (3,)])
def test_items_over_the_same_steps_may_hold_other_columns(tmp_path, window, bad):
    spec = specguard.loads(
        "fields: {obs: float32, next_obs: float32}\nroles: {observation: obs, next_observation: next_obs}"
    )

    def fill(address):
        with reverb.Client(address).trajectory_writer(6) as writer:
            for n in range(6):
                red, blue = np.float32([n, n + 1]), np.float32([np.nan if n in bad else 50 + n, 51 + n])
                writer.append({"red": tuple(red), "blue": tuple(blue)})
                for obs, next_obs in writer.history.values() if n + 1 >= window else ():
                    writer.create_item("table", 1.0, {"obs": obs[-window:], "next_obs": next_obs[-window:]})
            writer.flush(timeout_ms=reverb_server.TIMEOUT_MS)

    table = reverb_server.table(signature=specguard.export(spec, "reverb", ("time",)))
    result = Checked(tmp_path, spec, checkpoint(tmp_path, fill, table))
    assert (result.rows, result.status) == (12, len(bad))
    assert [v["rows"] for (code, _), v in result.faults.items() if code == "non_finite"] == [1] * len(bad)


def test_delta_encoded_chunks_and_text_are_decoded(tmp_path):
    def fill(address):
        with reverb.Client(address).writer(4, delta_encoded=True, chunk_length=2) as writer:
            for n in (250, 7, 250, 7):
                writer.append(
                    {"a": np.full((2, 3), n, np.uint8), "b": np.int64(n), "c": "go", "d": np.full(2, n)}
                )
            writer.create_item("table", 4, 1.0)

    field = {"dtype": "int", "values": [7, 250]}
    text = {"dtype": "string", "values": ["go"]}
    spec = specguard.Spec(
        {"a": {**field, "shape": [2, 3]}, "b": field, "c": text, "d": {**field, "shape": [2]}}
    )
    assert Checked(tmp_path, spec, checkpoint(tmp_path, fill, reverb_server.table())).outcome == 4


def test_one_of_several_tables_is_chosen_by_name(tmp_path):
    def fill(address):
        write(address, [step(0)], table="a")
        write(address, [step(0), step(1)], table="b")

    source = checkpoint(tmp_path, fill, *(reverb_server.table(name, SIGNATURE) for name in "abc"))
    assert Checked(tmp_path, SPEC, source).refused("--table: ")
    assert Checked(tmp_path, SPEC, source, "--table", "b").outcome == 2
    assert Checked(tmp_path, SPEC, source, "--table", "c").refused("no rows")
    assert str(inferred(tmp_path, source, "--table", "b").fields["obs"]) == "float32[2]"


def test_a_damaged_or_unfinished_checkpoint_gets_one_line(tmp_path, monkeypatch):
    source = checkpoint(tmp_path, lambda address: write(address, [step(n) for n in range(5)], window=2))
    assert 2 in statuses_when_damaged(tmp_path, SPEC, source, 30)
    chunks = source / "chunks.tfrecord"
    whole = chunks.read_bytes()
    # Damage under the compression, where zlib's checksum does not turn it away.
    for file in source.glob("*.tfrecord"):
        original = file.read_bytes()
        plain = zlib.decompress(original)
        for at in range(0, len(plain), 7):
            file.write_bytes(zlib.compress(plain[:at] + bytes([plain[at] ^ 0x15]) + plain[at + 1 :]))
            result = Checked(tmp_path, SPEC, source)
            assert result.err.count("\n") == (result.status == 2)
        file.write_bytes(original)
    chunks.write_bytes(whole[:-6])
    assert Checked(tmp_path, SPEC, source).refused("chunks.tfrecord is cut short")
    (source / "DONE").unlink()
    assert Checked(tmp_path, SPEC, source.parent).refused("never finished")


def info(address):
    return reverb.Client(address).server_info(timeout=20)["table"]


@pytest.mark.parametrize("leading", [(), ("time",), (3,)])
def test_by_default_only_the_signature_is_compared(tmp_path, leading):
    table = reverb_server.table(signature=specguard.export(SPEC, "reverb", leading), max_times_sampled=1)
    with reverb_server.serving(table) as address:
        write(address, [step(n, bad=[0]) for n in range(3)])
        source = f"reverb://{address}/table"
        result = Checked(tmp_path, SPEC, source)
        assert (result.outcome, list(result.skipped)) == (0, ["1 item"])
        other = "fields: {obs: 'float64[2]', act: int32}"
        assert {code for code, _ in Checked(tmp_path, other, source).faults} == {
            "dtype",
            "missing_field",
            "unexpected_field",
        }
        assert inferred(tmp_path, source).fields["obs"] == SPEC.fields["obs"]
        assert (info(address).current_size, info(address).num_unique_samples) == (1, 0)


@pytest.mark.parametrize("signature", [SIGNATURE, None])
def test_sampled_items_have_their_values_checked(tmp_path, signature):
    with reverb_server.serving(reverb_server.table(signature=signature)) as address:
        write(address, [step(n, bad=[1]) for n in range(3)])
        result = Checked(tmp_path, SPEC, f"reverb://{address}", "--sample", "2")
        assert (result.rows, list(result.faults)) == (3, [("non_finite", "obs")])
        assert result.faults["non_finite", "obs"]["first"] == [{"sample": 0, "step": 1}]


def test_an_item_that_is_drawn_again_counts_once(tmp_path):
    table = reverb_server.table(signature=SIGNATURE, sampler=reverb.selectors.Fifo())
    with reverb_server.serving(table) as address:
        write(address, [step(n, bad=range(1, 5)) for n in range(5)], window=1)
        result = Checked(tmp_path, SPEC, f"reverb://{address}", "--sample", "5")
        assert result.rows == 1
        assert "5 samples gave 1 of 5 items, since" in result.skipped["items that were not drawn"]


def test_a_signature_may_leave_a_rank_open(tmp_path):
    with reverb_server.serving(
        reverb_server.table(signature={**SIGNATURE, "obs": tf.TensorSpec(None)})
    ) as address:
        write(address, [step(0), step(1)])
        assert Checked(tmp_path, SPEC, f"reverb://{address}").status == 0
        assert Checked(tmp_path, SPEC, f"reverb://{address}", "--sample", "1").outcome == 2
        assert "pass --sample" in command("infer", f"reverb://{address}").err


def test_a_queue_is_sampled_only_with_consume_and_loses_no_more_than_was_asked(tmp_path):
    with reverb_server.serving(reverb.Table.queue("table", 20, signature=SIGNATURE)) as address:
        write(address, [step(n) for n in range(10)], window=1)
        source = f"reverb://{address}/table"
        assert Checked(tmp_path, SPEC, source, "--sample", "3").refused("--consume")
        assert reverb_server.size(address) == 10
        assert Checked(tmp_path, SPEC, source, "--sample", "3", "--consume").outcome == 3
        assert reverb_server.size(address) == 7
        assert Checked(tmp_path, SPEC, source, "--sample", "50", "--consume").outcome == 7


def test_a_port_that_listens_and_never_answers_ends_at_the_time_limit(tmp_path):
    with socket.create_server(("localhost", 0)) as silent:
        source = f"reverb://localhost:{silent.getsockname()[1]}/table"
        assert Checked(tmp_path, SPEC, source, "--timeout", "1").refused("within 1 s")


def test_a_table_that_cannot_answer_ends_with_the_reason(tmp_path):
    limiter = reverb.rate_limiters.SampleToInsertRatio(1, 1, 3)
    held = reverb.Table("held", reverb.selectors.Uniform(), reverb.selectors.Fifo(), 9, limiter)
    with reverb_server.serving(reverb_server.table(), held) as address:
        write(address, [step(0)], table="held")
        for path, options, cause in [
            ("table", ["--sample", "1"], "is empty"),
            ("table", [], "no signature"),
            ("tabel", [], "Did you mean 'table'?"),
            ("", [], "name one of"),
            ("held", ["--sample", "50", "--timeout", "2"], "rate limiter"),
        ]:
            assert Checked(tmp_path, SPEC, f"reverb://{address}/{path}", *options).refused(cause)
    assert Checked(tmp_path, SPEC, f"reverb://{address}/table", "--timeout", "1").refused("no Reverb server")
    assert "reverb://HOST:PORT/TABLE" in command("infer", "reverb://localhost/table").err


def test_an_empty_table_is_no_pass_but_its_signature_is_still_compared(tmp_path):
    with reverb_server.serving(reverb_server.table(signature=SIGNATURE)) as address:
        source = f"reverb://{address}/table"
        assert Checked(tmp_path, SPEC, source).refused("signature matches, but it is empty")
        assert Checked(tmp_path, "fields: {obs: 'float64[2]'}", source).status == 1
        assert specguard.loads(command("infer", source).out).fields["obs"] == SPEC.fields["obs"]


@pytest.mark.parametrize("options", [[], ["--bounds"]])
def test_a_spec_that_is_inferred_from_a_signature_gets_roles_on_request(options):
    with reverb_server.serving(reverb_server.table(signature=SIGNATURE)) as address:
        plain, with_roles = (
            specguard.loads(command("infer", f"reverb://{address}/table", *options, *more).out)
            for more in ([], ["--roles"])
        )
    assert not plain.roles and with_roles.roles == {"observation": ("obs",), "action": ("action",)}
