import cpprb
import numpy as np
import pytest

import specguard

NAME = "example.running_return"


def episodes(totals):
    """Eight episodes of 15 steps that pay about 1 each, with the rewards or with their running totals."""
    random = np.random.default_rng(0)
    rewards = random.uniform(0.5, 1.5, (8, 15))
    return {
        "obs": random.normal(size=(120, 3)),
        "rew": (rewards.cumsum(axis=1) if totals else rewards).ravel(),
        "done": np.arange(120) % 15 == 14,
    }


def fill(data):
    buffer = specguard.guard(cpprb.ReplayBuffer)(128, {"obs": {"shape": 3}, "rew": {}, "done": {}})
    for step in zip(*data.values(), strict=True):
        buffer.add(**dict(zip(data, step, strict=True)))
    return specguard.stats(buffer)


def test_a_guard_warns_of_running_totals():
    with pytest.warns(specguard.SpecWarning, match="the return so far") as caught:
        fill(episodes(totals=True))
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_guard_runs_the_rule_on_true_rewards_and_says_nothing():
    stats = fill(episodes(totals=False))
    assert NAME in stats.coverage.rules and not stats.warned


@pytest.mark.parametrize("totals", [True, False])
def test_an_audit_runs_it_too(tmp_path, totals):
    np.savez(tmp_path / "steps.npz", **episodes(totals))
    report = specguard.audit(tmp_path / "steps.npz")
    assert [warning.rule for warning in report.warnings] == [NAME] * totals
    assert NAME in report.coverage.rules
