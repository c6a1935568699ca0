"""A library that is really older than the supported range: Tianshou 1.2 brings Gymnasium 0.28."""

import numpy as np
import pytest

import specguard
from tests.support.playing import faults
from tests.support.subjects.gym_envs import Noise


def test_it_is_guarded_and_its_version_is_named_once():
    with pytest.warns(specguard.SpecWarning, match=r"gymnasium 0\.28\.1 is installed.* from 0\.29") as caught:
        envs = [specguard.guard(Noise(reward=np.nan)) for _ in range(2)]
    assert len(caught) == 1
    assert faults(envs[1].step, 0) == [("non_finite", "reward")]
