import warnings

import pytest
import torch

import specguard
from specguard import Field, Spec

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
SPEC = Spec(
    {
        "obs": Field("float32[4]", min=-1, max=[1, 2, 3, 4]),
        "next_obs": "float32[4]",
        "value": "bfloat16",
        "action": Field("int64", values=[0, 2]),
        "frame": "uint8[8, 8]",
    }
)


def batch(device="cuda"):
    return {
        name: torch.zeros((32, *f.shape), dtype=getattr(torch, f.dtype[0]), device=device)
        for name, f in SPEC.fields.items()
    }


def synchronisations(call):
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(("values", "expected"), [(True, 1), (False, 0)])
def test_value_checks_wait_for_the_device_once_per_call(values, expected):
    validator, data = specguard.Validator(SPEC, ("batch",), values), batch()
    assert [synchronisations(lambda: validator.validate(data)) for _ in range(4)] == [expected] * 4


def test_a_sample_that_is_a_list_of_steps_waits_once_too():
    class Memory:
        def sample(self):
            return steps

    data = batch()
    steps = [{name: column[row] for name, column in data.items()} for row in range(32)]
    assert synchronisations(specguard.guard(Memory, SPEC, sample="sample")().sample) == 1


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [("obs", 9, "bounds"), ("value", torch.nan, "non_finite"), ("action", 1, "bounds")],
)
def test_a_fault_on_the_device_is_found_with_its_index(name, value, code):
    data = batch()
    data[name][7] = value
    (fault,) = specguard.check(data, SPEC, ("batch",)).violations
    assert (fault.code, fault.path, fault.index[0]) == (code, (name,), 7)


def test_a_field_left_on_the_cpu_is_named_and_can_be_moved():
    data = {**batch(), "obs": batch("cpu")["obs"]}
    assert [(f.code, f.path) for f in specguard.check(data, SPEC, ("batch",)).violations] == [
        ("device", ("obs",))
    ]
    assert specguard.adapt(data, Spec(SPEC.root, device="cuda"), ("batch",))["obs"].is_cuda


class Slot:
    def __init__(self):
        self.rows = batch()

    def add(self, step):
        for name, column in step.items():
            self.rows[name].copy_(column)

    def sample(self):
        return self.rows


@pytest.mark.parametrize("values", [True, "deferred"])
@pytest.mark.parametrize("spec", [None, SPEC])
@pytest.mark.parametrize("warm_up", [0, 3, 99])
def test_a_guarded_insert_and_sample_can_be_captured_in_a_graph(values, spec, warm_up):
    slot = specguard.guard(
        Slot, spec, insert={"add": ("env",)}, sample="sample", values=values, ignore="dead_field"
    )()
    data, graph = batch(), torch.cuda.CUDAGraph()
    for _ in range(warm_up):
        data["obs"].uniform_()
        slot.add(data)
    with torch.cuda.graph(graph):
        slot.add(data)
        slot.sample()
    data["obs"].fill_(0.5)
    graph.replay()
    assert (slot.rows["obs"] == 0.5).all() and specguard.stats(slot).unchecked == 2


def test_deferred_verdicts_from_a_side_stream_are_waited_for():
    slot, data = specguard.guard(Slot, SPEC, insert={"add": ("env",)}, values="deferred")(), batch()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        data["obs"][3, 1] = data["obs"][0, 0] / 0
        slot.add(data)
    with pytest.raises(specguard.ValidationError, match=r"nan at index .3, 1."):
        specguard.stats(slot)
