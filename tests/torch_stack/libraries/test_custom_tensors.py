"""Hand-written buffers of tensors, with no spec."""

import logging

import cpprb
import pytest
import torch

from specguard import Spec, ValidationError, guard, stats, validate


class Episode(list):
    def add(self, obs, log_prob):
        self.append((obs, log_prob))


@pytest.mark.parametrize("adapt", [False, True])
def test_log_probabilities_keep_their_graph_and_an_observation_may_not(adapt):
    logits, episode = torch.zeros(2, requires_grad=True), guard(Episode(), insert="add", adapt=adapt)
    for _ in range(6):
        episode.add(torch.ones(3), logits.log_softmax(0)[0])
    sum(log_prob for _, log_prob in episode).backward()
    assert logits.grad.abs().sum() > 0 and "log_prob keeps its autograd graph" in stats(episode).notes[0]
    with pytest.raises(ValidationError, match="autograd"):
        guard(Episode(), insert="add").add(logits * 2, 0.5)


def test_detaching_a_log_probability_is_not_advised_under_a_spec():
    episode = guard(Episode(), Spec({"obs": "float32[3]", "log_prob": "float32"}), insert="add")
    with pytest.raises(ValidationError, match="ignore this code") as caught:
        episode.add(torch.ones(3), torch.zeros((), requires_grad=True) * 2)
    assert "adapter" not in str(caught.value)


def test_a_tensor_storage_that_would_cut_a_value_is_blamed():
    class Ring:
        def __init__(self):
            self.actions, self.count = torch.zeros(9, 2, dtype=torch.long), 0

        def add(self, action):
            self.actions[self.count].copy_(action)
            self.count += 1

    ring = guard(Ring(), insert="add")
    for _ in range(8):
        ring.add(torch.ones(2))
    with pytest.raises(ValidationError, match=r"(?s)0\.5, stored as 0.*`actions`.*Nothing was written"):
        ring.add(torch.full((2,), 0.5))


def test_an_object_that_can_be_neither_changed_nor_copied_says_to_guard_its_class():
    with pytest.raises(TypeError, match="guard the class"):
        guard(cpprb.ReplayBuffer(8, {"rew": {}}), insert="add")
    with pytest.raises(ValidationError, match="non_finite"):
        guard(cpprb.ReplayBuffer, insert="add")(8, {"rew": {}}).add(rew=float("nan"))


def test_validate_says_once_that_it_cannot_read_values_on_the_meta_device(caplog):
    spec = Spec({"traced": "float32[n]"})
    with caplog.at_level(logging.WARNING, "specguard"):
        for size in (2, 3):
            validate({"traced": torch.zeros(size, device="meta")}, spec)
    assert ["traced" in record.getMessage() for record in caplog.records if record.name == "specguard"] == [
        True
    ]
