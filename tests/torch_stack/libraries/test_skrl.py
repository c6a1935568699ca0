"""skrl's memories, used by hand."""

import jax.numpy as jnp
import pytest
import torch
from skrl.memories import jax as jax_memories
from skrl.memories.torch import RandomMemory

import specguard
from specguard import Spec, SpecError, SpecWarning, ValidationError
from specguard.guarding.attachment import attached
from tests.support.sessions import counts, guarding

ENVS, SIZE = 4, 6
TENSORS = {"observations": (3, torch.float32), "actions": (1, torch.int64), "rewards": (1, torch.float32)}


def memory(spec=None, more=(), envs=ENVS, cls=RandomMemory, **options):
    made = specguard.guard(cls(memory_size=SIZE, num_envs=envs, device="cpu"), spec, **options)
    for name, (size, dtype) in (TENSORS | dict.fromkeys(more, (1, torch.float32))).items():
        made.create_tensor(name, size=size, dtype=dtype)
    return made


def step(*rows, **changes):
    actions = torch.ones(*rows, 1, dtype=torch.int64)
    return {
        "observations": torch.rand(*rows, 3),
        "actions": actions,
        "rewards": torch.rand(*rows, 1),
    } | changes


def filled(made, count=SIZE, **changes):
    for _ in range(count):
        made.add_samples(**step(made.num_envs, **changes))
    return made


def faults(function, *args, **kwargs):
    with pytest.raises(ValidationError) as caught:
        function(*args, **kwargs)
    return [(fault.code, *fault.path) for fault in caught.value.report.violations]


@pytest.mark.parametrize("rows", [(), (1,)])
@pytest.mark.parametrize("spec", [None, Spec({"actions": "int64", "rewards": "float32"})])
def test_one_env_may_give_a_single_number_without_its_axis(rows, spec):
    made = memory(spec, envs=1, strict=True)
    for reward in (0.5, 1, torch.tensor(2.0)):
        made.add_samples(**step(*rows, actions=2, rewards=reward))
    assert made.tensors["rewards"][:3].flatten().tolist() == [0.5, 1, 2]
    assert faults(made.add_samples, **step(*rows, rewards=float("nan"))) == [("non_finite", "rewards")]
    assert faults(made.add_samples, **step(*rows, actions=0.5)) == [("dtype", "actions")]


def test_steps_may_come_for_all_envs_for_some_or_for_one():
    made = memory(strict=True)
    for rows in ((ENVS,), (3,), (1,), (), (), (2,)) * 3:
        made.add_samples(**step(*rows))
    assert specguard.stats(made).inserts == 18
    assert faults(made.add_samples, **step(2, rewards=torch.ones(1, 1))) == [("batch_axis", "rewards")]
    assert faults(made.add_samples, **step(rewards=torch.tensor([torch.nan]))) == [("non_finite", "rewards")]


def test_a_memory_of_one_env_takes_many_rows_at_once_and_columns_with_no_axis():
    made = memory(envs=1, strict=True)
    made.add_samples(**step(1, rewards=torch.tensor(1.0), actions=torch.tensor([1])))
    motions = memory(envs=1, strict=True)
    motions.add_samples(observations=torch.rand(4, 3))
    assert (len(made), len(motions)) == (1, 4)
    with pytest.warns(SpecWarning, match="capacity"):
        memory(envs=1).add_samples(observations=torch.rand(SIZE + 2, 3))


def test_many_rows_of_several_fields_get_a_warning_since_skrl_stores_them_apart():
    made = memory(envs=1)
    with pytest.warns(SpecWarning, match="rows of their own"):
        made.add_samples(observations=torch.rand(2, 3), rewards=torch.ones(2, 1))
    assert made.tensors["rewards"][:2].isnan().all()


def test_what_the_memory_would_broadcast_or_lose_is_a_fault():
    made = filled(memory())
    assert faults(filled, made, rewards=torch.ones(1)) == [("batch_axis", "rewards")]
    assert faults(filled, made, observations=torch.ones(ENVS, 1)) == [("shape", "observations")]
    assert faults(filled, made, actions=torch.full((ENVS, 1), 0.7)) == [("dtype", "actions")]


def test_unknown_names_are_skipped_as_skrl_does_but_a_slip_gets_a_warning():
    filled(memory(more=["returns"], strict=True), next_observations=torch.ones(ENVS, 3), states=None)
    with pytest.warns(SpecWarning, match="leaves values unwritten"):
        filled(memory(more=["values"]), value=torch.ones(ENVS, 1))


def test_a_field_that_stops_coming_gets_a_warning_or_is_a_fault_under_a_spec():
    with pytest.warns(SpecWarning, match="rewards"):
        filled(filled(memory()), rewards=None)
    assert faults(filled, memory(Spec({"rewards": "float32"})), rewards=None) == [
        ("missing_field", "rewards")
    ]


def test_a_tensor_that_was_never_written_is_named_as_the_cause_of_its_nan():
    made = filled(memory(more=["returns", "states"]), states=None)
    ((states, absent, rewards),) = made.sample(["states", "absent", "rewards"], batch_size=5)
    assert states.isnan().all() and absent is None and rewards.shape == (5, 1)
    with pytest.raises(ValidationError, match="Nothing was written to returns"):
        made.sample_all(["rewards", "returns"])


def test_set_tensor_by_name_is_checked_before_it_writes():
    made, returns = filled(memory(more=["returns"])), torch.ones(SIZE, ENVS, 1)
    made.set_tensor_by_name("returns", torch.zeros(()))
    made.set_tensor_by_name("returns", returns.clone().requires_grad_())
    assert faults(made.set_tensor_by_name, "returns", returns[0]) == [("batch_axis", "returns")]
    returns[2, 3] = torch.nan
    with pytest.raises(ValidationError, match=r"(?s)\[2, 3, 0\].*given to set_tensor_by_name"):
        made.set_tensor_by_name(name="returns", tensor=returns)
    assert made.sample_all(["returns"], mini_batches=2)[1][0].eq(1).all()


def test_rows_that_are_not_yet_written_may_be_nan():
    made = filled(memory(), 2)
    made.set_tensor_by_name("rewards", made.get_tensor_by_name("rewards") * 2)
    assert made.sample(["rewards"], batch_size=8)[0][0].isfinite().all()
    with pytest.warns(SpecWarning, match=r"(?s)sample_all\(\) of RandomMemory.*6 steps of each env +got 2"):
        made.sample_all(["rewards"])
    with pytest.raises(ValidationError, match="holds 2 of its 6 steps"):
        made.sample_by_index(["rewards"], indexes=[20])


@pytest.mark.parametrize("indexes", [3, [1, 2], torch.tensor([[0, 1], [4, 5]])])
def test_an_index_may_have_any_shape(indexes):
    made = filled(memory(strict=True))
    ((rewards,),) = made.sample_by_index(["rewards"], indexes=indexes)
    assert torch.equal(rewards, made.tensors_view["rewards"][indexes]) and specguard.stats(made).samples == 1


def test_a_field_with_no_tensor_contradicts_the_spec_at_the_first_insert():
    made = memory(Spec({"reward": "float32"}))
    with pytest.raises(SpecError, match="reward: the spec says float32, the buffer has no such field"):
        filled(made)


def test_a_tensor_may_be_created_after_steps_have_come():
    made = filled(memory())
    made.create_tensor("costs", size=1, dtype=torch.float32)
    assert faults(filled, made, costs=torch.full((ENVS, 1), torch.inf)) == [("non_finite", "costs")]


def test_drop_is_refused_for_an_on_policy_agent():
    with pytest.raises(ValueError, match="'drop' cannot be used"):
        memory(more=["advantages"], on_violation="drop")


def test_ordinary_inserts_go_past_the_intercept(monkeypatch):
    made = filled(memory(), 5, states=None)
    monkeypatch.setattr(attached(made).guard, "insert", None)
    assert specguard.stats(filled(made, 1, states=None)).inserts == 6


def test_a_batch_in_a_form_of_its_own_is_counted_as_unchecked():
    class Prioritised(RandomMemory):
        def sample(self, names, *, batch_size):
            return super().sample(names, batch_size=batch_size), torch.ones(batch_size)

    made = filled(memory(cls=Prioritised))
    assert len(made.sample(["rewards", "actions"], batch_size=2)) == 2
    assert (specguard.stats(made).samples, specguard.stats(made).unchecked) == (0, 1)


def test_a_jax_memory_is_guarded_as_it_is_built():
    with guarding() as rows:
        made = jax_memories.RandomMemory(memory_size=SIZE, num_envs=ENVS)
        made.create_tensor("observations", size=3, dtype=jnp.float32)
        made.add_samples(observations=jnp.ones((ENVS, 3)))
        made.sample(["observations"], batch_size=2)
        assert faults(made.add_samples, observations=jnp.ones((ENVS, 1))) == [("shape", "observations")]
    assert counts(rows) == [("RandomMemory", 1, 1)]
