"""What a guard says about the version of its library. `make test-oldest` has a really old one."""

import gymnasium
import pytest
import stable_baselines3
from stable_baselines3.common.buffers import ReplayBuffer

import specguard
from specguard.guarding import library, needs
from tests.support.docs import ROOT

SPACES = gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Discrete(2)


@pytest.fixture(autouse=True)
def _nothing_has_been_said(monkeypatch):
    monkeypatch.setattr(needs, "_SAID", set())


@pytest.mark.parametrize("version", ["2.3.0a1", "2.10.0", "3.0.0+local", "unknown"])
def test_a_version_that_is_not_too_old_is_not_mentioned(monkeypatch, recwarn, version):
    monkeypatch.setattr(stable_baselines3, "__version__", version)
    specguard.guard(ReplayBuffer(9, *SPACES, "cpu"))
    assert not recwarn.list


def test_an_older_version_is_guarded_and_named_once(monkeypatch):
    monkeypatch.setattr(stable_baselines3, "__version__", "2.2.1")
    with pytest.warns(specguard.SpecWarning, match=r"2\.2\.1 is installed.* from 2\.3.*add\(\)") as caught:
        for _ in range(2):
            specguard.guard(ReplayBuffer(9, *SPACES, "cpu"))
    assert len(caught) == 1


def test_what_a_version_lacks_is_said_once_with_its_number(monkeypatch):
    monkeypatch.delattr(ReplayBuffer.__base__, "reset")
    version = stable_baselines3.__version__
    with pytest.warns(specguard.SpecWarning, match=rf"no reset\(\).*stable_baselines3 {version}") as caught:
        for _ in range(2):
            specguard.guard(ReplayBuffer(9, *SPACES, "cpu"))
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["stable_baselines3", "gymnasium", "torchrl", "tianshou"])
def test_the_readme_and_the_oldest_environments_have_each_range(name):
    oldest = library.library(name).oldest
    page = f"docs/libraries/{name.replace('_', '-')}.md"
    assert any(
        page in row and f"| {oldest} |" in row for row in (ROOT / "README.md").read_text().splitlines()
    )
    assert any(f"\n{name}=={oldest}." in pins.read_text() for pins in ROOT.glob("requirements/oldest*.txt"))
