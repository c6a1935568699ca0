import pytest
import torch
from torchrl import data
from torchrl.envs import GymEnv, SerialEnv

from specguard import Field, Spec, SpecError, as_spec, check, export


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (data.Unbounded((3,)), Field("float32[3]")),
        (data.Unbounded((1,), dtype=torch.int64), Field("int64[1]")),
        (data.Bounded(-1, torch.tensor([0.1, 2]), (2,)), Field("float32[2]", min=-1, max=[0.1, 2])),
        (data.Bounded(-1, 1, (2,), dtype=torch.bfloat16), Field("bfloat16[2]", min=-1, max=1)),
        (data.Categorical(4), Field("int64", min=0, max=3)),
        (data.Categorical(2, (1,), dtype=torch.bool), Field("bool[1]")),
        (data.MultiCategorical([2, 5]), Field("int64[2]", min=0, max=[1, 4])),
        (data.OneHot(3, dtype=torch.int64), Field("int64[3]", min=0, max=1)),
        (data.MultiOneHot([2, 3]), Field("bool[5]")),
        (data.Binary(4), Field("int8[4]", min=0, max=1)),
    ],
)
def test_a_torchrl_spec_becomes_a_spec_that_its_samples_match(source, field):
    assert as_spec(source) == Spec(field)
    assert check(source.rand(), source).ok


def test_a_composites_batch_axes_are_no_part_of_the_step_and_an_inner_ones_are():
    agents = data.Composite(obs=data.Unbounded((4, 2, 3)), shape=(4, 2))
    source = data.Composite(agents=agents, unset=None, shape=(4,))
    expected = Spec({"agents": Field(fields={"obs": "float32[2, 3]"})})
    assert as_spec(source) == as_spec(source, leading=("env",)) == expected


def test_an_entry_that_is_no_tensor_is_let_through():
    source = data.Composite(obs=data.Unbounded((3,)), task=data.NonTensor(example_data="open the door"))
    assert as_spec(source) == Spec({"obs": "float32[3]"}, extra="allow")
    assert check(source.zero(), source).ok


def test_the_steps_of_parallel_environments_match_their_own_specs():
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1"))
    steps = env.rollout(3)
    for source in (env.observation_spec, env.full_reward_spec, env.full_done_spec):
        assert check(steps["next"].select(*source.keys()), source, leading=(2, "time")).ok
    assert check(steps.select("action"), env.full_action_spec, leading=(2, "time")).ok


def test_export_gives_a_composite_with_the_leading_axes_as_its_batch_size():
    fields = {"obs": Field("float32[2]", min=[0, -1], max=1), "action": Field("int64", min=0, max=3)}
    spec = Spec({**fields, "next": Field(fields={"reward": "float32[1]"})})
    composite = export(spec, to="torchrl", leading=(5,))
    assert composite.shape == (5,)
    assert composite["action"] == data.Categorical(4, (5,))
    assert isinstance(composite["next", "reward"], data.Unbounded)
    assert check(composite.rand(), spec, leading=(5,)).ok
    assert check(composite["obs"].space.low, fields["obs"], leading=(5,)).ok


@pytest.mark.parametrize(
    ("fields", "leading", "what"),
    [
        ({"x": Field(items=["bool"])}, (), "a tuple"),
        ({"x": "complex64"}, (), "a complex64 field"),
        ({"shape": "int64"}, (), "a field named 'shape'"),
        ({"x": "bool"}, ("batch",), "a leading axis with no size"),
    ],
)
def test_export_says_what_torchrl_cannot_express(fields, leading, what):
    with pytest.raises(SpecError, match=f"torchrl cannot express {what}"):
        export(Spec(fields), to="torchrl", leading=leading)
