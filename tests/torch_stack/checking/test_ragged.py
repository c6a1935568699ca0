"""Nested tensors and lazy stacks, whose rows differ in size."""

import pytest
import torch
from tensordict import TensorDict, lazy_stack
from torchrl.data import (
    LazyStackStorage,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    TensorDictReplayBuffer,
)

import specguard
from specguard import Field, Spec, SpecWarning, ValidationError
from specguard.guarding import quarantine
from tests.support.devices import on_each_device
from tests.support.generated import verdict

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
SPEC = Spec({"tokens": Field("int64[t]", max=9), "logits": Field("float32[t, 2]", max=[1, 5])})


def rows(*sizes):
    return [{"tokens": torch.zeros(n, dtype=torch.long), "logits": torch.zeros(n, 2)} for n in sizes]


def nested(layout):
    return lambda steps: {
        key: torch.nested.nested_tensor([step[key] for step in steps], layout=layout) for key in steps[0]
    }


def stacked(steps):
    return lazy_stack([TensorDict(step, []) for step in steps])


FORMS = {
    "jagged": nested(torch.jagged),
    "strided": nested(torch.strided),
    "lazy stack": stacked,
    "lists": lambda steps: {key: [step[key] for step in steps] for key in steps[0]},
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def check(record, spec=SPEC, leading=("batch",)):
    report = specguard.check(record, spec, leading)
    assert not report.unchecked
    return verdict(report)


@forms
def test_values_are_read_and_placed(form):
    steps = rows(3, 0, 5)
    for _ in range(4):
        assert check(form(steps)) == []
    steps[2]["logits"][1, 0], steps[2]["logits"][4, 1], steps[0]["tokens"][2] = 3, torch.nan, 10
    assert check(form(steps)) == [
        ("bounds", ("tokens",), (0, 2)),
        ("non_finite", ("logits",), (2, 4, 1)),
        ("bounds", ("logits",), (2, 1, 0)),
    ]


@forms
def test_sizes_must_agree_row_by_row(form):
    steps = rows(3, 4)
    fixed = Spec({"tokens": "int64[t]", "logits": "float32[3, n]"})
    assert check(form(steps), fixed) == [("shape", ("logits",), (1,))]
    steps[0]["logits"], steps[1]["logits"] = steps[1]["logits"], steps[0]["logits"]
    assert check(form(steps)) == [("shape", ("logits",), (0,))]


@forms
def test_infer(form):
    steps = rows(3, 5)
    steps[1]["logits"][0, 0] = torch.nan
    with pytest.warns(SpecWarning, match="logits: holds NaN"):
        spec = specguard.infer(form(steps), leading=("batch",))
    assert spec == Spec({"tokens": "int64[null]", "logits": "float32[null, 2]"})


def test_what_lies_between_or_beside_the_rows_is_not_read():
    padded = torch.tensor([[0, 0, torch.nan], [0, torch.nan, torch.nan]])
    holes = torch.nested.narrow(padded, 1, 0, torch.tensor([2, 1]), layout=torch.jagged)
    short = torch.nested.nested_tensor_from_jagged(padded[0], torch.tensor([0, 1, 2]))
    assert check(holes, Spec("float32[t]")) == check(short, Spec("float32[t]")) == []


def test_a_transposed_jagged_tensor_and_a_ragged_time_axis():
    x = torch.nested.nested_tensor([torch.zeros(2, 3), torch.zeros(4, 3)], layout=torch.jagged)
    x.values()[5, 1] = torch.inf
    assert check(x.transpose(1, 2), Spec("float32[3, t]")) == [("non_finite", (), (1, 1, 3))]
    assert check(x, Spec("float32[3]"), ("batch", "time")) == [("non_finite", (), (1, 3, 1))]


def test_members_of_a_lazy_stack_may_differ_in_dtype_and_keys():
    steps = rows(3, 4)
    steps[1]["tokens"] = steps[1]["tokens"].int()
    assert check(stacked(steps)) == [("dtype", ("tokens",), None)]
    steps = [{"a": torch.zeros(2)}, {"a": torch.zeros(2), "b": torch.tensor([0, torch.nan])}]
    optional = Spec({"a": "float32[2]", "b": Field("float32[2]", optional=True)})
    assert check(stacked(steps), optional) == [("non_finite", ("b",), (1, 1))]
    assert check(stacked(steps), Spec({"a": "float32[2]"})) == [("unexpected_field", ("b",), None)]
    assert check(stacked(steps), Spec({"a": "float32[2]", "b": "float32[2]"}))[0] == (
        "missing_field",
        ("b",),
        (0,),
    )
    with pytest.warns(SpecWarning):
        assert specguard.infer(stacked(steps), leading=("batch",)) == optional


def test_unlike_agents_stacked_behind_the_batch():
    agents = [TensorDict({"obs": torch.zeros(4, size)}, [4]) for size in (2, 3)]
    agents[1]["obs"][3, 2] = torch.nan
    record = TensorDict({"agents": lazy_stack(agents, 1)}, [4])
    spec = Spec({"agents": {"fields": {"obs": "float32[2, null]"}}})
    assert check(record, spec) == [("non_finite", ("agents", "obs"), (3, 1, 2))]


def test_adapters_on_a_nested_tensor():
    x = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], dtype=torch.float64, layout=torch.jagged)
    spec = Spec({"x": Field("float32[t]")})
    new = specguard.adapt({"x": x.requires_grad_()}, spec, ("batch",), allow=["cast", "detach"])["x"]
    assert (new.dtype, new.requires_grad, [len(row) for row in new]) == (torch.float32, False, [2, 1])
    with pytest.raises(ValidationError, match="Not adapted"):
        specguard.adapt({"x": new}, Spec({"x": Field("float32[t]", max=0)}), ("batch",), allow=["clip"])


class Memory:
    def __init__(self):
        self.steps = []

    def push(self, step):
        self.steps.append(step)


@forms
@pytest.mark.parametrize("spec", [None, Spec({"tokens": "int64[n, t]", "logits": "float32[n, t, 2]"})])
def test_a_guard_finds_nan(form, spec, recwarn, tmp_path):
    memory = specguard.guard(Memory(), spec, insert="push", quarantine=tmp_path)
    for size in range(3, 9):
        memory.push(form(rows(2, size)))
    steps = rows(2, 8)
    steps[1]["logits"][7, 1] = torch.nan
    with pytest.raises(ValidationError, match="non_finite"):
        memory.push(form(steps))
    saved = quarantine.load(next(tmp_path.iterdir()))
    assert saved.layout.lists or spec is None
    assert check(saved.record) == [("non_finite", ("logits",), (1, 7, 1))]
    assert len(memory.steps) == 6
    assert not [str(w.message) for w in recwarn if issubclass(w.category, SpecWarning)]


@pytest.mark.parametrize("storage", [ListStorage, LazyStackStorage])
def test_a_torchrl_sample_passes_check_as_it_passes_the_guard(storage):
    buffer = specguard.guard(
        ReplayBuffer(storage=storage(10), collate_fn=lambda x: lazy_stack(list(x))), SPEC
    )
    buffer.extend(stacked(rows(2, 3, 4)))
    assert check(buffer.sample(16)) == []


def test_torchrl_keeps_lists_of_tokens_in_a_list_storage():
    buffer = ReplayBuffer(storage=ListStorage(10), collate_fn=list)
    buffer = specguard.guard(buffer, Spec({"tokens": Field("int64[t]", max=9)}))
    buffer.extend([{"tokens": [1, 2]}, {"tokens": [3]}])
    buffer.sample(4)
    with pytest.raises(ValidationError, match="bounds"):
        buffer.add({"tokens": [1, 10]})


def test_the_keys_that_torchrl_adds_are_no_members_of_an_each():
    spec = Spec(Field(each={"fields": {"obs": "float32[2]"}}))
    buffer = specguard.guard(TensorDictReplayBuffer(storage=LazyTensorStorage(10)), spec)
    buffer.extend(TensorDict({team: {"obs": torch.zeros(3, 2)} for team in ("red", "blue")}, [3]))
    assert "index" in buffer.sample(2)


@on_each_device
@pytest.mark.parametrize("values", [True, "deferred"])
def test_rows_on_an_accelerator_are_reduced_there(place, values):
    def record(value):
        parts = [place(torch.zeros(3)), place(torch.tensor([0, value]))]
        is_real = type(parts[0]) is torch.Tensor  # the stand-in cannot be nested
        return {"x": torch.nested.nested_tensor(parts, layout=torch.jagged) if is_real else parts}

    spec, good, bad = Spec({"x": "float32[n, t]"}), record(0.0), record(torch.nan)
    memory = specguard.guard(Memory(), spec, insert="push", values=values)
    memory.push(good)
    with place.waits() as waits:
        assert specguard.check(good, spec).ok
    assert len(waits) == 1
    with pytest.raises(ValidationError) as caught:
        memory.push(bad)
        specguard.stats(memory)
    assert verdict(caught.value.report) == [("non_finite", ("x",), (1, 1))]


def test_a_member_of_a_lazy_stack_may_lack_a_whole_agent_or_optional_group_but_not_a_part():
    def stack(*groups):
        return lazy_stack([TensorDict({"obs": group}, []) for group in groups])

    def found(record, field):
        return verdict(specguard.check(record, Spec({"obs": field}), leading=("batch",)))

    x, car = torch.ones(2), Field(fields={"at": "float32[2]", "speed": "float32[2]"})
    cars = stack({"car_0": x}, {"car_1": x})
    assert specguard.check(cars, specguard.infer(cars, leading=("batch",)), leading=("batch",)).ok
    whole = {"at": x, "speed": x}
    for field in (Field(each=car), Field(fields={"a": Field(fields=car.fields, optional=True)})):
        assert found(stack({"a": whole}, {}), field) == []
        assert found(stack({"a": whole}, {}, {"a": {"at": x}}), field) == [
            ("missing_field", ("obs", "a", "speed"), (2,))
        ]
