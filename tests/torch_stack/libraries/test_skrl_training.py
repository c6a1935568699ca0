"""skrl's own agents, on an env that behaves as Isaac Lab's do."""

import functools

import pytest
import torch

import specguard
from specguard import ValidationError
from tests.support.point_masses import DEVICES
from tests.support.sessions import counts, guarding
from tests.support.skrl_runs import AGENTS, STEPS, trained

pytestmark = pytest.mark.parametrize("device", DEVICES)
STEP = """
fields:
  observations: {dtype: float32, shape: [4], min: -5, max: 5}
  rewards: {dtype: float32, min: 0, max: 1}
  terminated: bool
"""
SPECS = {
    "ppo": STEP + "  actions: {dtype: float32, shape: [2], min: -1, max: 1}\n  returns: float32",
    "sac": STEP + "  next_observations: float32[4]\n"
    "roles: {observation: observations, next_observation: next_observations, terminated: terminated}",
}


@pytest.mark.parametrize("name", [*AGENTS, "mappo"])
def test_a_run_is_quiet_and_ends_with_the_same_weights(name, device, caplog):
    plain, _ = trained(name, device)
    with guarding(strict=True) as rows:
        weights, memories = trained(name, device)
        stats = list(map(specguard.stats, memories))
    assert torch.equal(weights, plain) and weights.isfinite().all()
    assert all(each.inserts == STEPS and each.samples and not each.notes for each in stats)
    assert sum(inserts for _, inserts, _ in counts(rows)) == STEPS * len(memories)
    assert not [record for record in caplog.records if record.name == "specguard"]


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_allows_for_time_outs_and_for_resets_within_the_step(name, device):
    guard = functools.partial(specguard.guard, spec=specguard.loads(SPECS[name]), strict=True)
    _, (memory,) = trained(name, device, guard)
    assert specguard.stats(memory).inserts == STEPS


def test_a_nan_is_placed_by_env_and_element(device):
    with pytest.raises(ValidationError, match=r"(?s)insert 12 into .*next_observations.*\[5, 2\]"):
        trained("sac", device, specguard.guard, nan_at=12)


def test_a_memory_larger_than_the_rollout_is_named_as_the_cause_of_the_nan(device):
    with pytest.raises(
        ValidationError, match=r"(?s)returns.*holds 24 of its 32 steps.*memory_size=cfg.rollouts"
    ):
        trained("ppo", device, specguard.guard, size=32)
