import subprocess
import sys

import cpprb
import numpy as np
import pytest
from cpprb import PrioritizedReplayBuffer

from specguard import Field, Spec, ValidationError, guard, stats
from specguard.testing import Subject, assert_buffer_conforms, conformance_suite

FIELDS = {"obs": {"shape": 3}, "act": {"dtype": np.int64}, "rew": {}, "next_obs": {"shape": 3}, "done": {}}
STEP = {"obs": np.zeros(3), "act": 1, "rew": 0.5, "next_obs": np.ones(3), "done": False}


class Uniform(Subject):
    can = frozenset({"keys", "declares", "drop", "sample", "contents", "compiled"})

    def cls(self):
        return cpprb.ReplayBuffer

    def build(self, cls, obs):
        return cls(32, {"obs": {"shape": obs.shape, "dtype": np.dtype(obs.dtype[0])}, "rew": {}})

    def spec(self, obs):
        return Spec({"obs": obs, "rew": "float32"})

    def record(self, obs):
        return {"obs": obs, "rew": 0.5}

    def insert(self, buffer, record):
        buffer.add(**record)

    def held(self, buffer):
        return buffer.get_all_transitions()["obs"]

    def sample(self, buffer):
        return buffer.sample(2)


class Prioritized(Uniform):
    def cls(self):
        return cpprb.PrioritizedReplayBuffer


TestConformance = conformance_suite(Uniform(), Prioritized())


@pytest.mark.parametrize("options", [{}, {"Nstep": {"size": 2, "rew": "rew", "next": "next_obs"}}])
def test_each_usual_form_of_step_is_stored_as_in_a_bare_buffer(options):
    steps = [
        STEP,
        {**STEP, "obs": [1, 2, 3], "rew": np.array([1.0]), "done": 1.0, "info": "skipped by cpprb"},
        {name: np.array([value]) for name, value in STEP.items()},
        {name: np.array([value] * 4) for name, value in STEP.items()},
        {name: np.array([value] * 4).reshape(4, -1) for name, value in STEP.items()},
    ]
    bare, guarded = (
        cls(32, dict(FIELDS), **options) for cls in (cpprb.ReplayBuffer, guard(cpprb.ReplayBuffer))
    )
    assert [guarded.add(**step) for step in steps] == [bare.add(**step) for step in steps]
    guarded.on_episode_end()
    bare.on_episode_end()
    np.testing.assert_equal(guarded.get_all_transitions(), bare.get_all_transitions())
    assert {k: x.shape for k, x in guarded.sample(2).items()} == {
        k: x.shape for k, x in bare.sample(2).items()
    }
    assert (stats(guarded).inserts, stats(guarded).unchecked) == (5, 0)


def test_a_spec_may_have_other_dtypes_than_the_storage_and_keep_an_axis_of_size_one():
    obs = Field("float64[3]", min=-0.1, max=1.1)
    spec = Spec({"obs": obs, "act": "int64[1]", "rew": "float64", "next_obs": obs, "done": "bool"})
    buffer = guard(cpprb.PrioritizedReplayBuffer, spec)(8, FIELDS)
    buffer.add(**{**STEP, "obs": np.full(3, 1.1)}, priorities=2.0)
    assert buffer.sample(2, beta=0.5)["done"].shape == (2, 1) and stats(buffer).samples == 1
    assert_buffer_conforms(buffer, spec)


def test_a_fraction_that_an_integer_field_would_lose_is_a_fault():
    with pytest.raises(ValidationError, match=r"(?s)\[dtype\].*act"):
        guard(cpprb.ReplayBuffer)(8, FIELDS).add(**{**STEP, "act": 0.7})


def test_drop_is_refused_where_rows_share_their_observations():
    with pytest.raises(ValueError, match="'drop' cannot be used"):
        guard(cpprb.ReplayBuffer, on_violation="drop")(8, {"obs": {"shape": 3}}, next_of="obs")


@pytest.mark.specguard
def test_the_pytest_plugin_guards_a_class_that_was_imported_beforehand():
    buffer = PrioritizedReplayBuffer(8, FIELDS)
    assert isinstance(buffer, cpprb.ReplayBuffer)
    with pytest.raises(ValidationError, match="non_finite"):
        buffer.add(**{**STEP, "rew": np.nan})


def test_the_classes_are_cpprbs_own_again_afterwards():
    assert type(PrioritizedReplayBuffer) is type(cpprb.ReplayBuffer) is type


SCRIPT = """
import sys
assert "numpy" not in sys.modules and "specguard_cpprb" not in sys.modules
from cpprb import ReplayBuffer

class Memory(ReplayBuffer):
    def add(self, obs, rew, done):
        return super().add(obs=obs, rew=rew, done=done)

fields = {"obs": {"shape": 2}, "rew": {}, "done": {}}
Memory(8, fields).add(obs=[0, 1], rew=1, done=0)
buffer = ReplayBuffer(8, fields)
buffer.add(obs=[0, 1], rew=1, done=0)
buffer.add(obs=[0, 1], rew=float("nan"), done=0)
"""


def test_specguard_run_guards_each_buffer_once(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "-m", "specguard", "run", script], capture_output=True, text=True)
    assert done.returncode == 1 and "insert 2 into ReplayBuffer" in done.stderr
    assert "guarded 2 buffers" in done.stderr and "Memory (train.py:11): 1 insert" in done.stderr
