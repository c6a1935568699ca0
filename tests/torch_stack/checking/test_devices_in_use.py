"""What programs do with data on an accelerator: other buffers, ragged rows, threads, and several devices."""

import gc
import os
import threading
import weakref
from pathlib import Path

import pytest
import torch
from torch.nested._internal.nested_tensor import NestedTensor

import specguard
from specguard import Field, Spec, ValidationError
from specguard.arrays import devices
from specguard.arrays.torch_reductions import REDUCTIONS
from specguard.guarding.attachment import attached
from specguard.guarding.backlog import Backlog, Entry
from specguard.libraries._nans import check_for_nan
from specguard.libraries.custom import first_insert
from specguard.report import OK
from tests.support.devices import OnDevice, StandIn, on_each_device
from tests.support.sessions import RUN, completed, guarding

ROLES = {"observation": "obs", "next_observation": "next_obs", "done": "done"}
STEP = {"obs": "float32[3]", "next_obs": "float32[3]", "done": "bool"}


class Sink:
    def add(self, **step):
        pass


class Table:
    """Its source does not show which array a field goes to."""

    def __init__(self, place, action=torch.float32):
        self.data = {"obs": torch.zeros(200, 3), "action": torch.zeros(200, dtype=action)}
        self.data = {name: place(x) for name, x in {**self.data, "done": torch.zeros(200)}.items()}
        self.pos = 0

    def add(self, **step):
        for name, value in step.items():
            self.data[name][self.pos] = value
        self.pos += 1


@pytest.fixture
def jagged(place, monkeypatch):
    """torch's jagged tensors hand out their values as plain tensors, and so not as the stand-in."""
    if isinstance(place, StandIn):
        own = NestedTensor.values
        monkeypatch.setattr(NestedTensor, "values", lambda self: place(own(self)))
    return torch.nested.nested_tensor_from_jagged


def step_of(place, action):
    return {"obs": place(torch.rand(3)), "action": place(action), "done": place(0)}


def chain(place, count):
    states = torch.rand(count + 1, 3)
    return [
        {"obs": place(states[t].clone()), "next_obs": place(states[t + 1].clone()), "done": place(False)}
        for t in range(count)
    ]


@on_each_device
def test_arrays_of_other_dtypes_make_only_the_first_inserts_wait(place):
    table = specguard.guard(Table, insert="add", values="deferred")(place)
    made = [step_of(place, 2 + t) for t in range(30)]
    for step in made[:5]:
        table.add(**step)
    with place.waits() as waits:
        for step in made[5:]:
            table.add(**step)
    assert not waits and specguard.stats(table).warned == 0


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
def test_a_loss_in_an_array_that_no_value_has_pointed_to_yet_is_still_seen(place, values):
    table = specguard.guard(Table, insert="add", values=values)(place, torch.uint8)
    with pytest.raises(ValidationError, match="300, stored as 44"):
        for t in range(110):
            table.add(**step_of(place, 300 if t >= 20 else t % 2))
    assert table.pos == (21 if values is True else 101)


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
def test_a_field_on_the_host_may_be_assigned_to_an_array_on_the_device(place, values):
    table = specguard.guard(Table, insert="add", values=values, strict=True)(place)
    for t in range(20):
        table.add(**{**step_of(place, t), "done": torch.tensor(0.0)})
    assert str(specguard.stats(table)) == "20 inserts, 0 samples, 0 rejected"
    with pytest.raises(ValidationError, match="another device than the rest"):
        specguard.guard(Sink, insert="add")().add(**{**step_of(place, 1), "done": torch.tensor(0.0)})


@on_each_device
def test_complex_numbers_are_not_copied_to_the_host(place):
    sink, x = specguard.guard(Sink, insert="add", values="deferred")(), place(torch.ones(3) * 1j)
    with place.waits() as waits:
        sink.add(x=x)
    assert not waits


@on_each_device
@pytest.mark.parametrize("spec", [None, Spec({"x": Field("float32", shape=("T",))})])
def test_a_late_verdict_on_ragged_rows_neither_waits_nor_keeps_them(place, jagged, spec):
    sink = specguard.guard(Sink, spec, insert={"add": ("batch",)}, values="deferred")()
    values, offsets = place([1.0, 2.0, 3.0, torch.nan, 5.0]), place([0, 2, 5])
    memory = weakref.ref(values.untyped_storage())
    rows = jagged(values, offsets)
    with place.waits() as waits:
        sink.add(x=rows)
    offsets[1] = 4
    del values, rows
    gc.collect()
    assert not waits and memory() is None
    with pytest.raises(ValidationError, match=r"nan at index \[1, 1\]"):
        specguard.stats(sink)


@on_each_device
def test_ragged_rows_that_no_spec_describes_are_searched_on_the_device(place, jagged):
    sink = specguard.guard(Sink, insert="add", values="deferred", on_violation="warn")()
    sink.add(x=place(1.0))
    rows = jagged(place([1.0, 2.0, torch.nan]), place([0, 2, 3]))
    with pytest.warns(specguard.SpecWarning) as heard:
        with place.waits() as waits:
            sink.add(x=place(1.0), more=rows)
        specguard.stats(sink)
    assert not waits and "nan at index [1, 0]" in str(heard[-1].message)


def test_a_second_thread_does_not_judge_later_inserts_while_the_first_waits_for_the_device():
    backlog, judged, waiting, may_go_on = Backlog(), [], threading.Event(), threading.Event()

    def add(number):
        def judge():
            if number == 1:
                waiting.set()
                may_go_on.wait(30)
            judged.append(number)
            return OK

        backlog.add(Entry(number, [devices.Later(REDUCTIONS, (), judge)], None, lambda: None))

    add(1)
    learner = threading.Thread(target=backlog.read)
    learner.start()
    assert waiting.wait(30)
    add(2)
    backlog.read()
    may_go_on.set()
    learner.join()
    backlog.read()
    assert judged == [1, 2]


class OnSecondDevice(OnDevice):
    device = property(lambda self: torch.device("cuda:1"))


@pytest.mark.parametrize("values", [True, "deferred"])
def test_observations_on_two_devices_are_still_compared(values):
    sink = specguard.guard(Sink, Spec(STEP, roles=ROLES, device="any"), insert="add", values=values)()
    made = chain(StandIn(), 8)
    for step in made:
        step["next_obs"] = step["next_obs"].as_subclass(OnSecondDevice)
        sink.add(**step)
    assert specguard.stats(sink).warned == 0
    with pytest.raises(ValidationError, match="continuity"):
        for _ in range(8):
            sink.add(**made[0])
        specguard.stats(sink)


def test_observations_on_two_devices_are_still_reviewed():
    sink = specguard.guard(Sink, Spec(STEP, device="any"), insert="add", strict=True)()
    for step in chain(StandIn(), 30):
        sink.add(**{**step, "next_obs": step["next_obs"].as_subclass(OnSecondDevice)})
    assert "continuity" in specguard.stats(sink).coverage.rules


class OnAppleGpu(OnDevice):
    device = property(lambda self: torch.device("mps:0"))

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if (kwargs or {}).get("dtype") is torch.float64 or getattr(function, "__name__", "") == "isinf":
            raise TypeError("this device lacks that")
        return super().__torch_function__(function, types, args, kwargs)


def test_python_floats_are_reviewed_beside_tensors_on_a_device_without_float64():
    sink = specguard.guard(Sink, insert="add", strict=True)()
    for step in chain(lambda x: torch.as_tensor(x).as_subclass(OnAppleGpu), 30):
        sink.add(**step, reward=torch.rand(()).item())
    assert "continuity" in specguard.stats(sink).coverage.rules


def test_a_deferred_check_that_the_device_cannot_make_is_made_on_the_host():
    spec = Spec({"x": Field("float32[3]", max=[1, 2, 3])})
    sink = specguard.guard(Sink, spec, insert="add", values="deferred")()
    for last in (3.0, 4.0):
        sink.add(x=torch.tensor([0.0, 0.0, last]).as_subclass(OnAppleGpu))
    with pytest.raises(ValidationError, match=r"(?s)insert 2 .* 4.0 at index \[2\]"):
        specguard.stats(sink)


@pytest.mark.parametrize(("shift", "leading"), [(1, ("time",)), (2, ("env",))])
def test_the_order_of_a_first_batch_is_told_without_a_copy(shift, leading):
    place, states = StandIn(), torch.rand(66, 100)
    record = {
        "obs": place(states[:64]),
        "next_obs": place(states[shift:][:64]),
        "reward": place(states[:64, 0]),
    }
    with place.waits() as waits:
        assert first_insert.leading_axes(record, "add", None) == leading
    assert waits == [1]


def test_a_batch_in_a_form_of_its_own_is_searched_without_a_copy():
    place, sink = StandIn(), specguard.guard(Sink, insert="add")()
    sink.add(x=1.0)
    guard, x = attached(sink).guard, place(torch.rand(256, 100))
    with place.waits() as waits:
        assert check_for_nan(guard, {"x": x}, "sample")
    x[7, 3] = torch.nan
    with pytest.raises(ValidationError, match=r"\[7, 3\]"):
        check_for_nan(guard, {"x": x}, "sample")
    assert sum(waits) < 32


def test_a_found_buffer_with_two_inserts_reads_its_verdicts_at_a_sample():
    place = StandIn()
    with guarding(discover=True, deferred=True, strict=True):

        class ReplayBuffer(list):
            def add(self, obs, reward):
                self.append((obs, reward))

            def push(self, obs, reward):
                self.append((obs, reward))

            def sample(self):
                return self[0]

        buffer = ReplayBuffer()
        buffer.add(place(torch.rand(3)), place(1.0))
        buffer.push(place(torch.rand(3)), place(torch.nan))
        with pytest.raises(ValidationError, match="insert 2 into"):
            buffer.sample()


@pytest.mark.parametrize(("ending", "status"), [("", 1), ("raise SystemExit", 1), ("raise SystemExit(7)", 7)])
def test_a_fault_in_the_last_inserts_makes_a_run_fail(tmp_path, ending, status):
    script = tmp_path / "train.py"
    script.write_text(f"""
from tests.support.devices import StandIn
class Memory:
    def add(self, obs): pass
import specguard
specguard.guard(Memory, insert="add", values="deferred")().add(StandIn()(float("nan")))
{ending}
""")
    done = completed(*RUN, script, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])})
    assert done.returncode == status and "insert 1 into Memory has a fault" in done.stderr
