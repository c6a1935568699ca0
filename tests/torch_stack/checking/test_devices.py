"""Data on an accelerator gets the verdicts that it would get on the host, and stays where it is."""

import os
import subprocess
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import specguard
from specguard import Field, Spec, SpecWarning, ValidationError
from specguard.arrays import describe
from specguard.arrays.jax_reductions import REDUCTIONS as JAX
from specguard.checking import witnesses
from specguard.checking.limits import limits_of
from tests.support.devices import StandIn, on_each_device

FIELDS = [
    *(
        Field(f"{dtype}[3]", **options)
        for dtype in ("float32", "float64", "float16", "bfloat16")
        for options in (
            {},
            {"min": 0, "max": 2},
            {"min": 0, "finite": False},
            {"max": [1, 2, 3]},
            {"finite": "allow_inf"},
            {"values": [0, 1, 2.5]},
        )
    ),
    *(
        Field(f"{dtype}[3]", **options)
        for dtype in ("int8", "int64", "uint8", "uint16", "uint32", "uint64")
        for options in ({"max": 2}, {"min": [0, 1, 1]}, {"values": [1, 3]}, {"values": list(range(1, 40, 2))})
    ),
    Field("complex64[3]"),
]


def tensors(field):
    """Rows of ones, with each of some odd values in one place."""
    dtype = getattr(torch, field.dtype[0])
    odd = [np.nan, np.inf, -np.inf, -1, 2.5] if "int" not in field.dtype[0] else []
    for value in (1, 0, 2, 3, 100, *odd):
        x = np.ones((5, 3))
        x[3, 1] = value
        yield torch.from_numpy(x).to(dtype)
    if dtype is torch.uint64:
        yield torch.from_numpy(np.array([[1, 1, 1], [1, 2**63 + 5, 1]], np.uint64))


class Sink:
    def add(self, x):
        pass


@on_each_device
@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_each_dtype_and_limit_gets_the_verdict_of_the_host_at_once_and_deferred(place, field):
    spec = Spec({"x": field})
    for x in tensors(field):
        expected, moved = specguard.check({"x": x}, spec, ("env",)).violations, place(x)
        with place.waits() as waits:
            assert specguard.check({"x": moved}, spec, ("env",)).violations == expected
        assert len(waits) == 1 + bool(expected)
        sink = specguard.guard(Sink, spec, insert={"add": ("env",)}, values="deferred")()
        sink.add(moved)
        try:
            specguard.stats(sink)
        except ValidationError as error:
            assert error.report.violations == expected
        else:
            assert not expected


@pytest.mark.parametrize(
    "field", [f for f in FIELDS if "64" not in f.dtype[0] and f.dtype[0] != "bfloat16"], ids=str
)
def test_the_reductions_of_jax_find_the_same_witness(field):
    limits = limits_of(field, field.dtype[0])
    for x in tensors(field):
        found = witnesses.find(describe(jnp.asarray(x.numpy())), limits, JAX).now()
        assert (found and found.index) == (None if limits.passes(x.numpy()) else (3, 1))


def test_a_clean_batch_stays_on_the_device():
    place = StandIn()
    for field in (
        Field("float32[84]", min=0, finite=False),
        Field("uint8[84]", values=[0]),
        Field("uint16[84]", max=9),
    ):
        x = place(torch.zeros(256, 84, dtype=getattr(torch, field.dtype[0])))
        with place.waits() as waits:
            assert specguard.check({"x": x}, Spec({"x": field}), ("batch",)).ok
        assert sum(waits) < 32


ENVS, WIDTH = 64, 200
STEP = {
    "obs": f"float32[{WIDTH}]",
    "action": "int64",
    "reward": "float32",
    "next_obs": f"float32[{WIDTH}]",
    "done": "bool",
}
ROLES = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}


def steps(place, count, mistake=None):
    rng = np.random.default_rng(0)
    obs, made = rng.normal(size=(ENVS, WIDTH)).astype("f"), []
    for _ in range(count):
        reached, done = obs + rng.normal(0, 0.01, obs.shape).astype("f"), rng.random(ENVS) < 0.1
        following = np.where(done[:, None], rng.normal(size=obs.shape).astype("f"), reached)
        stored = following if mistake == "auto_reset" else reached
        step = obs.copy(), rng.integers(3, size=ENVS), rng.random(ENVS, "f") + 1, stored.copy(), done
        made.append(dict(zip(STEP, map(place, step), strict=True)))
        obs = obs if mistake == "continuity" else following
    return made


class Ring:
    def __init__(self, place, dtype=torch.int64):
        self.obs, self.next_obs = (place(torch.zeros(16, ENVS, WIDTH)) for _ in range(2))
        self.action, self.reward = place(torch.zeros(16, ENVS, dtype=dtype)), place(torch.zeros(16, ENVS))
        self.done, self.pos = place(torch.zeros(16, ENVS, dtype=torch.bool)), 0

    def add(self, obs, action, reward, next_obs, done):
        self.obs[self.pos] = obs
        self.action[self.pos] = action
        self.reward[self.pos] = reward
        self.next_obs[self.pos] = next_obs
        self.done[self.pos] = done
        self.pos = (self.pos + 1) % 16

    def sample(self):
        return {name: getattr(self, name)[0] for name in STEP}


def ring(place, spec, dtype=torch.int64, **options):
    return specguard.guard(Ring, spec, insert={"add": ("env",)}, sample="sample", **options)(place, dtype)


def findings(place, spec, mistake, **options):
    """The first line of each message, and the counts."""
    buffer = ring(place, spec, on_violation="warn", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SpecWarning)
        for step in steps(place, 100, mistake):
            buffer.add(**step)
        stats = specguard.stats(buffer)
    return [str(w.message).splitlines()[0] for w in caught if w.category is SpecWarning], stats


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("mistake", [None, "continuity", "auto_reset"])
def test_written_rules_across_steps_find_what_they_find_on_the_host(place, values, mistake):
    expected = findings(torch.as_tensor, Spec(STEP, roles=ROLES), mistake)
    assert bool(expected[0]) == bool(mistake)
    assert findings(place, Spec(STEP, roles=ROLES), mistake, values=values) == expected


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("mistake", [None, "continuity", "auto_reset"])
def test_reviews_with_no_spec_find_what_they_find_on_the_host(place, values, mistake):
    expected, got = (
        findings(torch.as_tensor, None, mistake)[1],
        findings(place, None, mistake, values=values)[1],
    )
    assert bool(expected.by_field) == bool(mistake)
    assert (got.by_field, got.coverage.rules) == (expected.by_field, expected.coverage.rules)


@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("spec", [None, Spec(STEP, roles=ROLES)])
def test_a_small_part_of_the_bytes_crosses_to_the_host(values, spec):
    place = StandIn()
    buffer, data = ring(place, spec, values=values), steps(place, 100)
    with place.waits() as waits:
        for step in data:
            buffer.add(**step)
        buffer.sample()
    assert sum(waits) < 0.03 * 100 * sum(x.nbytes for x in data[0].values())


@on_each_device
@pytest.mark.parametrize("spec", [None, Spec(STEP), Spec(STEP, roles=ROLES)])
def test_deferred_inserts_wait_only_at_every_hundredth(place, spec):
    buffer, waited = ring(place, spec, values="deferred"), []
    for number, step in enumerate(steps(place, 210), 1):
        with place.waits() as waits:
            buffer.add(**step)
        waited += [number] * bool(waits)
    assert waited == [100, 200]
    assert str(specguard.stats(buffer)) == "210 inserts, 0 samples, 0 rejected"


@on_each_device
@pytest.mark.parametrize("spec", [None, Spec(STEP)])
@pytest.mark.parametrize("read", ["sample", "stats", "inserts"])
def test_a_deferred_fault_names_the_first_bad_insert_its_field_and_its_env(place, spec, read):
    buffer, data = ring(place, spec, values="deferred"), steps(place, 100)
    data[6]["obs"][41, 5] = data[8]["reward"][2] = torch.nan
    for step in data[:20]:
        buffer.add(**step)
    with pytest.raises(ValidationError) as caught:
        buffer.sample() if read == "sample" else specguard.stats(buffer) if read == "stats" else None
        for step in data[20:]:
            buffer.add(**step)
    (fault,), message = caught.value.report.violations, str(caught.value)
    assert (fault.code, fault.path, fault.index) == ("non_finite", ("obs",), (41, 5))
    assert message.startswith("insert 7 into Ring") and "Nothing was written" not in message
    assert (
        f"this insert was written, and so were the {93 if read == 'inserts' else 13} inserts after it"
        in message
    )
    assert specguard.stats(buffer).by_field == {"obs": 1, "reward": 1}


@on_each_device
def test_infinity_that_only_warns_does_not_hide_a_later_nan(place):
    buffer, data = ring(place, None, values="deferred"), steps(place, 5)
    data[1]["reward"][0], data[3]["reward"][9] = -torch.inf, torch.nan
    for step in data:
        buffer.add(**step)
    with pytest.warns(SpecWarning, match="infinity"), pytest.raises(ValidationError, match="insert 4"):
        specguard.stats(buffer)


@on_each_device
def test_deferred_still_refuses_a_wrong_shape_at_once_and_a_bad_value_on_the_host(place):
    buffer, (step,) = ring(place, Spec(STEP, device="any"), values="deferred"), steps(place, 1)
    for change in ({"reward": step["reward"][:, None]}, {"reward": torch.full((ENVS,), torch.nan)}):
        with pytest.raises(ValidationError, match="Nothing was written"):
            buffer.add(**{**step, **change})


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
def test_a_value_that_the_storage_loses_is_found_without_a_copy(place, values):
    buffer, data = ring(place, None, torch.uint8, values=values), steps(place, 9)
    data[7]["action"][11] = 300
    with pytest.raises(ValidationError, match=r"(?s)insert 8 .* 300, stored as 44 at index .11."):
        for step in data:
            buffer.add(**step)
        specguard.stats(buffer)


class Memory(list):
    def push(self, obs, next_obs):
        self.append((obs, next_obs))


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("reused", [False, True])
@torch.inference_mode()
def test_reuse_is_told_by_the_values_and_not_by_the_count_of_writes(place, values, reused):
    memory, table = specguard.guard(Memory, insert="push", values=values)(), place(torch.zeros(10, 3))
    try:
        for t in range(5):
            table[t + 1] = table[9] = t + 1.0
            memory.push(table[t], table[9 if reused else t + 1])
        specguard.stats(memory)
    except ValidationError as error:
        assert reused and str(error).startswith("insert 2") and "reused array" in str(error)
    else:
        assert not reused


@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("spec", [None, Spec(STEP, roles=ROLES)])
def test_nothing_waits_while_a_graph_is_recorded(monkeypatch, values, spec):
    place = StandIn()
    buffer, data = ring(place, spec, values=values), steps(place, 104)
    for step in data[:98]:
        buffer.add(**step)
    with monkeypatch.context() as patch, place.waits() as waits:
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        for step in data[98:]:
            buffer.add(**step)
        buffer.sample()
    assert (waits, specguard.stats(buffer).unchecked) == ([], 7)


@pytest.mark.parametrize("options", [{"on_violation": "drop"}, {"adapt": ["clip"]}])
def test_deferred_refuses_options_that_must_act_before_the_write(options):
    with pytest.raises(ValueError, match="too late"):
        specguard.guard(Sink, insert="add", values="deferred", **options)


def test_verdicts_that_nobody_has_read_are_given_when_the_program_ends():
    script = """
import specguard, torch
from tests.support.devices import StandIn
class Sink:
    def add(self, x): pass
specguard.guard(Sink, insert="add", values="deferred")().add(StandIn()([1.0, torch.nan]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SpecWarning: insert 1 into Sink has a fault" in done.stderr


def test_run_defers_when_asked(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("""
import torch
from tests.support.devices import StandIn
class ReplayBuffer(list):
    def add(self, obs, reward):
        self.append((obs, reward))
    def sample(self):
        return self[0]
buffer = ReplayBuffer()
for reward in (1.0, torch.nan, 0.0):
    buffer.add(StandIn()(torch.rand(3)), StandIn()(reward))
""")
    command = [sys.executable, "-m", "specguard", "run", "--deferred", script]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": os.getcwd()}
    )
    assert "insert 2 into ReplayBuffer" in done.stderr and "so was the 1 insert after it" in done.stderr
    assert "non_finite 1" in done.stderr


@on_each_device
@pytest.mark.parametrize("inserts_too", [False, True])
def test_unwritten_rows_are_found_in_a_late_sample_on_a_device(place, inserts_too):
    class Slots:
        def __init__(self):
            self.rows, self.count = torch.zeros(32, 3), 0

        def push(self, obs):
            self.rows[self.count] = obs.cpu()
            self.count += 1

        def sample(self, start):
            return {"obs": place(self.rows[start : start + 4].clone())}

    memory = specguard.guard(Slots(), Spec({"obs": "float32[3]"}), insert="push", sample="sample")
    for t in range(10):
        memory.push((place if inserts_too else torch.clone)(torch.full((3,), t + 1.0)))
    for _ in range(8):
        memory.sample(0)
    with pytest.warns(specguard.SpecWarning, match="never written"):
        memory.sample(8)


@pytest.mark.parametrize("first", ["array", "tensor"])
@pytest.mark.parametrize("warm_up", [0, 12])
def test_reuse_is_seen_between_an_array_and_a_tensor_of_its_memory(first, warm_up):
    memory = specguard.guard(Memory, Spec({"obs": "float64[3]", "next_obs": "float64[3]"}), insert="push")()
    for t in range(warm_up):
        memory.push(np.zeros(3), torch.ones(3).double() if t > 5 else np.ones(3))
    y = np.ones(3)
    views = [y, torch.from_numpy(y)][:: 1 if first == "array" else -1]
    memory.push(np.zeros(3), views[0])
    y += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(np.zeros(3), views[1])


@pytest.mark.parametrize(
    "place", [torch.clone, torch.Tensor.bfloat16, StandIn()], ids=["cpu", "bfloat16", "device"]
)
def test_a_transposed_tensor_is_not_a_changed_one(place):
    memory = specguard.guard(Memory, insert="push")()
    for t in range(5):
        obs, then = (place(torch.arange(9.0).reshape(3, 3) + t + later) for later in (0, 1))
        memory.push(obs, then)
        memory.push(obs.T, then.T)
    assert len(memory) == 10
