"""Under values="deferred", rsl_rl's and skrl's inserts do not wait for the device, and a fault is still placed."""

import pytest
import torch
from rsl_rl.storage import RolloutStorage
from skrl.memories.torch import RandomMemory
from tensordict import TensorDict

import specguard
from specguard import SpecWarning, ValidationError
from tests.support.devices import on_each_device

pytestmark = on_each_device
ENVS, STEPS = 4, 40


def device_of(place):
    return "cuda" if torch.cuda.is_available() and type(place).__name__ == "Cuda" else "cpu"


def steps(place, nan_at=None):
    made = [
        [torch.rand(ENVS, 3), torch.rand(ENVS, 1), torch.zeros(ENVS, 1, dtype=torch.long)]
        for _ in range(STEPS)
    ]
    if nan_at:
        made[nan_at - 1][0][2, 1] = torch.nan
    return [list(map(place, step)) for step in made]


def rollout(place):
    example = TensorDict(policy=torch.zeros(ENVS, 3), batch_size=[ENVS])
    return specguard.guard(
        RolloutStorage("rl", ENVS, STEPS, example, [1], device_of(place)), values="deferred"
    )


def add(storage, observation, column, flags, env_step=lambda: None):
    step = RolloutStorage.Transition()
    step.observations, step.dones = TensorDict(policy=observation, batch_size=[ENVS]), flags
    step.actions = step.rewards = step.values = step.actions_log_prob = column
    step.distribution_params = column, column
    env_step()
    storage.add_transition(step)


def test_rsl_rl_waits_only_in_its_first_inserts(place):
    storage, made = rollout(place), steps(place, nan_at=30)
    for step in made[:8]:
        add(storage, *step)
    with place.waits() as waits:
        for step in made[8:]:
            add(storage, *step)
    assert not waits
    with pytest.raises(ValidationError, match=r"(?s)insert 30 into .*observations\.policy.*\[2, 1\]"):
        next(storage.mini_batch_generator(2))


def test_rsl_rl_finds_an_overwritten_observation(place):
    storage, (live, *others) = rollout(place), steps(place)[0]
    with pytest.warns(SpecWarning, match="overwritten"):
        for _ in range(3):
            add(storage, live, *others, env_step=lambda: live.add_(1))


def test_skrl_does_not_wait_and_blames_the_insert_before_what_was_computed_from_it(place):
    memory = specguard.guard(
        RandomMemory(memory_size=STEPS, num_envs=ENVS, device=device_of(place)), values="deferred"
    )
    for name, size in (("observations", 3), ("rewards", 1), ("terminated", 1), ("returns", 1)):
        memory.create_tensor(name, size=size, dtype=torch.bool if name == "terminated" else torch.float32)
    first, *made = (
        dict(zip(("observations", "rewards", "terminated"), x, strict=True)) for x in steps(place, 30)
    )
    memory.add_samples(**first)
    with place.waits() as waits:
        for step in made:
            memory.add_samples(**step)
    assert not waits
    with pytest.raises(ValidationError, match=r"(?s)insert 30 into .*observations.*\[2, 1\]") as caught:
        memory.set_tensor_by_name("returns", place(torch.full((STEPS, ENVS, 1), torch.nan)))
    assert "set_tensor_by_name" not in str(caught.value)


def test_skrl_does_not_wait_when_the_envs_take_turns(place):
    memory = specguard.guard(
        RandomMemory(memory_size=STEPS, num_envs=ENVS, device=device_of(place)), values="deferred"
    )
    memory.create_tensor("observations", size=3, dtype=torch.float32)
    halves = [place(torch.rand(ENVS // 2, 3)) for _ in range(STEPS)]
    with place.waits() as waits:
        for half in halves:
            memory.add_samples(observations=half)
    assert not waits and specguard.stats(memory).inserts == STEPS
