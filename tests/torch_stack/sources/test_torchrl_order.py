"""A TorchRL storage does not say whether its rows are in order. Live and saved, it gets the same verdict."""

import pytest
import torch
from tensordict import TensorDict
from torchrl import data as rl
from torchrl.envs.transforms import MultiStepTransform

from specguard import Spec
from specguard.testing import assert_buffer_conforms
from tests.support.commands import Checked

SPEC = Spec(
    {"obs": "float32[3]", "next": {"fields": {"obs": "float32[3]", "done": "bool[1]"}, "extra": "allow"}},
    extra="allow",
    roles={"observation": "obs", "next_observation": "next.obs", "done": "next.done"},
)


def walks(states=None):
    """[env, time], with random observations, or with few states."""
    torch.manual_seed(0)
    seen = torch.rand(4, 21, 3) if states is None else torch.randint(states, (4, 21, 1)).repeat(1, 1, 3) * 1.0
    after = {"obs": seen[:, 1:], "reward": torch.ones(4, 20, 1), "done": torch.zeros(4, 20, 1, dtype=bool)}
    return TensorDict({"obs": seen[:, :-1], "next": after}, [4, 20]).clone()


def holding(steps, storage=rl.LazyTensorStorage, ndim=None, **options):
    buffer = rl.TensorDictReplayBuffer(storage=storage(200, **({"ndim": ndim} if ndim else {})), **options)
    buffer.extend(steps.clone())
    return buffer


def consuming():
    buffer = holding(walks()[0], consume_after_n_samples=1)
    buffer.sample(12)
    buffer.extend(walks()[1, :10])
    return buffer


def stale(steps):
    return steps.set("obs", steps["obs"][..., :1, :].expand_as(steps["obs"]))


def swapped(steps):
    obs = steps["obs"]
    return steps.set("obs", steps["next", "obs"]).set(("next", "obs"), obs)


CORRECT = {
    "envs in turn": lambda: holding(walks().transpose(0, 1).reshape(-1)),
    "envs in turn, in a list": lambda: holding(walks().transpose(0, 1).reshape(-1), rl.ListStorage),
    "envs with few states in turn": lambda: holding(walks(3).transpose(0, 1).reshape(-1)),
    "identical envs in turn": lambda: holding(walks()[:1].expand(8, 20).transpose(0, 1).reshape(-1)),
    "a run from each env": lambda: holding(walks().reshape(-1)),
    "shuffled": lambda: holding(walks()[0][torch.randperm(20)]),
    "n-step": lambda: holding(walks()[0], transform=MultiStepTransform(3, 0.9)),
    "n-step, by env": lambda: holding(walks(), ndim=2, transform=MultiStepTransform(3, 0.9)),
    "consuming": consuming,
}
MISTAKEN = {
    "stale": lambda: holding(stale(walks()[0])),
    "stale, in a list": lambda: holding(stale(walks()[0]), rl.ListStorage),
    "stale, with few states": lambda: holding(stale(walks(5)[0])),
    "stale, by env": lambda: holding(stale(walks()), ndim=2),
    "swapped": lambda: holding(swapped(walks()[0])),
}


def saved(buffer, folder):
    if isinstance(buffer.storage, rl.ListStorage):
        torch.save(buffer.state_dict(), folder / "saved")
    else:
        buffer.dumps(folder / "saved")
    return folder / "saved"


@pytest.mark.parametrize("name", CORRECT)
def test_rows_that_are_simply_not_in_order_pass(name, tmp_path):
    buffer = CORRECT[name]()
    assert_buffer_conforms(buffer, SPEC)
    result = Checked(tmp_path, SPEC, saved(buffer, tmp_path))
    assert (result.faults, result.warnings) == ({}, [])
    assert ("rules across steps" in str(result.skipped)) is (name != "a run from each env")


@pytest.mark.parametrize("name", MISTAKEN)
def test_a_known_mistake_is_found(name, tmp_path):
    buffer = MISTAKEN[name]()
    with pytest.raises(AssertionError, match="do not follow on"):
        assert_buffer_conforms(buffer, SPEC)
    assert list(Checked(tmp_path, SPEC, saved(buffer, tmp_path)).faults) == [("trajectory", "obs")]


def test_leading_time_vouches_for_the_order(tmp_path):
    source = saved(CORRECT["shuffled"](), tmp_path)
    assert list(Checked(tmp_path, SPEC, source, "--leading", "time").faults) == [("trajectory", "obs")]
