"""These need TorchRL's C++ extension: see requirements/prioritized.txt."""

import functools

import pytest
import torch
from torchrl import data as rl

import specguard
from tests.support.conformance import suite
from tests.support.subjects import torchrl as subjects
from tests.support.subjects import torchrl_runs as runs

pytestmark = pytest.mark.prioritized

TestConformance = suite(
    subjects.Prioritized(),
    subjects.PrioritizedTensorDict(),
    subjects.PrioritizedMemmap(),
    subjects.PrioritizedList(),
)


def prioritized(**options):
    return rl.TensorDictPrioritizedReplayBuffer(
        alpha=0.7, beta=0.5, storage=rl.LazyTensorStorage(100), **options
    )


def sliced():
    sampler = rl.PrioritizedSliceSampler(100, 0.7, 0.5, slice_len=2, traj_key=("collector", "traj_ids"))
    return rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(100), sampler=sampler)


@pytest.mark.parametrize("spec", [runs.CARTPOLE, None], ids=["spec", "no spec"])
@pytest.mark.parametrize(
    ("make", "count"), [(prioritized, None), (functools.partial(prioritized, sync=False), 3), (sliced, 2)]
)
def test_dqn_with_priorities_learns_the_same_weights(make, count, spec):
    runs.assert_same_run(make, spec, functools.partial(runs.train_dqn, count=count))


def test_a_priority_with_its_graph_is_rejected_or_detached():
    data = subjects.PrioritizedTensorDict().pack(subjects.PrioritizedTensorDict().good())
    data["td_error"] = torch.ones(2, requires_grad=True) * 2
    with pytest.raises(specguard.ValidationError, match=r"(?s)\[autograd\].*td_error"):
        specguard.guard(prioritized()).extend(data)
    buffer = specguard.guard(prioritized(), adapt=True)
    buffer.extend(data)
    sample = buffer.sample(2)
    assert "priority_weight" in sample and not sample["td_error"].requires_grad
