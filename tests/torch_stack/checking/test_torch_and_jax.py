import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from tensordict import TensorDict, tensorclass

import specguard
from specguard import Field, Spec, ValidationError, adapt, check
from tests.support.frameworks import FrameworkChecks

SPEC = Spec({"obs": "float32[2]", "mask": "float32[2]", "reward": "float32"})


def step(device="cpu", **changes):
    return {name: torch.zeros(field.shape, device=device) for name, field in SPEC.fields.items()} | changes


def faults(data, spec=SPEC):
    return [(fault.code, *fault.path) for fault in check(data, spec).violations]


class TestTorch(FrameworkChecks):
    tensor = staticmethod(torch.from_numpy)

    def bfloat16(self, values):
        return torch.tensor(values, dtype=torch.bfloat16)


class TestJax(FrameworkChecks):
    tensor = staticmethod(jnp.asarray)

    def bfloat16(self, values):
        return jnp.asarray(values, jnp.bfloat16)


@tensorclass
class Step:
    obs: torch.Tensor
    mask: torch.Tensor
    reward: torch.Tensor


@pytest.mark.parametrize("container", [TensorDict, Step])
def test_tensordicts_are_containers_and_stay_so_when_adapted(container):
    batched = container(**{name: value[None].double() for name, value in step().items()}, batch_size=[1])
    assert {fault.code for fault in check(batched, SPEC).violations} == {"batch_axis", "dtype"}
    fixed = adapt(batched, SPEC)
    assert type(fixed) is container and check(fixed, SPEC).ok and batched.batch_size == (1,)


def test_a_tensor_that_holds_its_graph():
    value = torch.nn.Linear(2, 1)(torch.zeros(2))[0]
    assert faults(step(reward=value)) == [("autograd", "reward")]
    assert adapt(step(reward=value), SPEC)["reward"].data_ptr() == value.data_ptr()


def test_the_odd_device_is_named_and_numpy_arrays_do_not_count():
    assert faults(step("meta", mask=torch.zeros(2))) == [("device", "mask")]
    assert faults(step("meta", mask=np.zeros(2, "f"))) == []
    assert faults(step("meta", mask=torch.zeros(2)), Spec(SPEC.root, device="any")) == []
    assert faults(step(), Spec(SPEC.root, device="cuda")) == [("device", name) for name in SPEC.fields]


def test_the_device_adapter_moves_only_to_a_device_that_the_spec_names():
    mixed = step("meta", mask=torch.zeros(2))
    assert adapt(mixed, Spec(SPEC.root, device="meta"))["mask"].is_meta
    with pytest.raises(ValidationError, match="names no device"):
        adapt(mixed, SPEC)
    with pytest.raises(ValidationError, match="cannot be moved to cpu"):
        adapt(mixed, Spec(SPEC.root, device="cpu"))


def test_values_that_cannot_be_read_are_reported_as_not_checked():
    reports = [check(torch.zeros(2, device="meta"), Field("float32[2]"))]
    jax.jit(lambda x: reports.append(check(x, Field("float32[2]"))))(jnp.zeros(2))
    assert [len(report.unchecked) for report in reports] == [1, 1]
    with pytest.raises(ValidationError, match="cannot be read"):
        adapt(torch.zeros(2, device="meta"), Field("uint8[2]"))
    assert jax.jit(lambda x: adapt(x, Field("float32[2]")))(jnp.zeros((1, 2), jnp.uint8)).shape == (2,)


def test_odd_tensors_give_a_verdict():
    assert check(torch.eye(2).to_sparse(), Field("float32[2, 2]", max=1)).ok
    assert not check(torch.nested.nested_tensor([torch.zeros(1), torch.zeros(2)]), Field("float32[2, 2]")).ok


def test_a_warning_points_at_the_users_line_once_the_compiler_is_loaded():
    torch.compile(abs)
    memory = specguard.guard(list, Field("float32"), insert="append", on_violation="warn")()
    with pytest.warns(specguard.SpecWarning) as caught:
        memory.append(torch.tensor(np.nan))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_reused_tensor_is_caught():
    class Memory(list):
        def push(self, obs):
            self.append(obs)

    memory, frame = specguard.guard(Memory, Spec({"obs": "float32[1, 2]"}), insert="push")(), np.zeros(2, "f")
    memory.push(torch.from_numpy(frame)[None])
    frame += 1
    with pytest.raises(ValidationError, match="reused array"):
        memory.push(torch.from_numpy(frame)[None])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_list_of_tensors_is_not_made_into_a_numpy_array(requires_grad):
    with pytest.raises(specguard.ValidationError, match="stack its tensors"):
        specguard.adapt([torch.ones(2, requires_grad=requires_grad)] * 2, specguard.Field("float32[2, 2]"))


def test_what_torch_cannot_do_to_a_sparse_tensor_is_a_refusal():
    with pytest.raises(ValidationError, match="Not adapted: its framework cannot"):
        adapt(torch.ones(1, 2).to_sparse(), Field("float32[2]"))
    with pytest.raises(ValidationError, match="Not adapted: its framework cannot"):
        adapt(torch.ones(2).to_sparse(), Field("float32[2]", max=0.5), allow=["clip"])


def test_an_8_bit_float_as_an_end_flag_is_a_dtype_fault():
    flag = torch.ones(()).to(torch.float8_e4m3fn)
    shared = torch.ones(2)
    record = {"obs": shared, "next_obs": shared, "done": flag}
    report = check(record, Spec({"obs": "float32[2]", "next_obs": "float32[2]", "done": "bool"}))
    assert [fault.code for fault in report.violations] == ["dtype"]
