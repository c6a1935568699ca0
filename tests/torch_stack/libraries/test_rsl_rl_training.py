"""rsl_rl's own runners, on an env that behaves as Isaac Lab's do."""

import os
from pathlib import Path

import pytest
import torch

import specguard
from specguard import SpecWarning, ValidationError
from tests.support.point_masses import DEVICES
from tests.support.rsl_rl_runs import ALGORITHMS, runner, trained
from tests.support.sessions import RUN, completed, counts, guarding

pytestmark = pytest.mark.parametrize("device", DEVICES)
SPEC = specguard.loads("""
fields:
  observations: {fields: {policy: {dtype: float32, shape: [4], min: -5, max: 5}, critic: "float32[8]"}}
  actions: {dtype: float32, shape: [2], min: -1, max: 1}
  rewards: {dtype: float32, min: 0, max: 1}
  dones: int64
roles: {observation: observations, action: actions, reward: rewards, done: dones}
""")


def guarded(*args, spec=None, **options):
    built = runner(*args, **options)
    specguard.guard(built.alg.storage, spec, strict=spec is not None)
    return built


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_is_quiet_and_ends_with_the_same_weights(algorithm, device, caplog):
    plain = trained(runner(algorithm, device))
    with guarding(strict=True) as rows:
        built = runner(algorithm, device)
        assert torch.equal(trained(built), plain)
        stats = specguard.stats(built.alg.storage)
    samples = {"sac": 8, "distillation": 96}.get(algorithm, 16)
    assert counts(rows) == [(type(built.alg.storage).__name__, 96, samples)]
    assert not stats.notes and not [record for record in caplog.records if record.name == "specguard"]
    assert not hasattr(built.alg.storage.Transition, "observations")


@pytest.mark.parametrize("algorithm", ["ppo", "lstm", "rnd"])
def test_a_spec_allows_for_the_value_added_at_a_time_out_and_for_unclipped_actions(algorithm, device):
    built = guarded(algorithm, device, spec=SPEC)
    trained(built)
    storage = built.alg.storage
    assert storage.actions.abs().max() > 1 and specguard.stats(storage).inserts == 96


def test_a_nan_is_placed_by_env_and_element(device):
    built = guarded("sac", device, nan_at=12)
    with pytest.raises(ValidationError, match=r"(?s)insert 12 into .*next_observations\.policy.*\[5, 2\]"):
        trained(built)
    assert built.alg.storage.num_steps == 11


@pytest.mark.parametrize("algorithm", ["ppo", "gru", "distillation", "sac"])
def test_an_env_that_writes_in_place_gets_a_warning(algorithm, device):
    built = guarded(algorithm, device, in_place=True)
    with pytest.warns(SpecWarning) as heard:
        trained(built, 1)
    assert "overwritten between act and the insert" in str(heard[0].message)
    assert "observations.policy" in str(heard[0].message) and "critic" not in str(heard[0].message)


def test_sac_is_checked_inside_cuda_graphs(device):
    options = {"use_cuda_graph": device == "cuda"}
    plain, built = trained(runner("sac", device, options), 6), guarded("sac", device, options=options)
    assert torch.equal(trained(built, 6), plain)
    assert specguard.stats(built.alg.storage).inserts == 144
    with pytest.raises(ValidationError, match=r"insert 12 into ReplayBuffer"):
        trained(guarded("sac", device, options=options, nan_at=12))


def test_run_finds_the_storage_of_an_unchanged_script(device, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        f"from tests.support.rsl_rl_runs import runner\nrunner('ppo', {device!r}, in_place=True).learn(2)"
    )
    done = completed(*RUN, script, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])})
    assert done.returncode == 0, done.stderr
    assert "--ignore reused_array:observations.policy" in done.stderr and "RolloutStorage" in done.stderr
