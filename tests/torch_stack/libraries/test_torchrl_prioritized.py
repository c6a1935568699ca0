"""These need TorchRL's C++ extension: see requirements/prioritized.txt."""

import functools

import pytest
import torch
from tensordict import TensorDict
from torchrl import data as rl

import specguard
from specguard.testing import conformance_suite
from tests.support.subjects import torchrl as subjects
from tests.support.subjects import torchrl_runs as runs

pytestmark = pytest.mark.prioritized

TestConformance = conformance_suite(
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


@pytest.mark.parametrize("options", [{}, {"sync": False}], ids=["sync", "apart"])
@pytest.mark.parametrize(
    ("value", "code"), [(torch.nan, "non_finite"), (torch.inf, "non_finite"), (-1.0, "bounds")]
)
def test_a_bad_priority_is_rejected_on_every_way_in(value, code, options):
    def step(priority):
        return TensorDict({"obs": torch.rand(2, 3), "td_error": torch.tensor([1.0, priority])}, [2])

    buffer = specguard.guard(prioritized(**options))
    for _ in range(4):
        buffer.extend(step(0.0))
    sample = buffer.sample(2).set("td_error", step(value)["td_error"])
    for call in (
        lambda: buffer.extend(step(value)),
        lambda: buffer.add(step(value)[1]),
        lambda: buffer.update_priority(0, value),
        lambda: buffer.update_tensordict_priority(sample),
    ):
        with pytest.raises(specguard.ValidationError) as caught:
            call()
        assert [(fault.rule, fault.code) for fault in caught.value.report.violations] == [
            ("priorities", code)
        ]
    assert len(buffer) == 8 and buffer.sample(8)["priority_weight"].isfinite().all()
