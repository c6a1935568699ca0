import numpy as np
import pytest
import torch
from torchrl.data import LazyTensorStorage, ListStorage, ReplayBuffer, TensorDictReplayBuffer

import specguard
from specguard import Field, Spec, testing

SPEC = Spec({"obs": "float32[3]", "next": Field(fields={"reward": "float32[1]", "done": "bool[1]"})})


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("kind", [ReplayBuffer, TensorDictReplayBuffer])
def test_a_torchrl_buffer_passes_the_round_trip_and_torch_keeps_its_random_state(kind, guarded):
    kind = specguard.guard(kind, SPEC) if guarded else kind
    before = torch.get_rng_state()
    testing.assert_round_trip(lambda: kind(storage=LazyTensorStorage(4)), SPEC, steps=10)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_round_trip_shows_that_a_list_storage_keeps_references():
    with pytest.raises(AssertionError, match=r"\[aliasing\]"):
        testing.assert_round_trip(lambda: ReplayBuffer(storage=ListStorage(4)), SPEC, steps=10)


class HalfPrecision(list):
    def push(self, obs):
        self.append(obs.bfloat16())

    def sample(self, count):
        return {"obs": torch.stack(self[-count:]).float()}


def test_a_hand_written_torch_buffer_is_given_tensors():
    with pytest.raises(AssertionError, match=r"\[dtype\]"):
        testing.assert_round_trip(HalfPrecision, Spec({"obs": "float32[3]"}), framework="torch")


def test_values_that_cannot_be_read_give_a_warning_and_no_silent_pass():
    with pytest.warns(specguard.SpecWarning, match="Not checked"):
        testing.assert_conforms(torch.zeros(3, device="meta"), Field("float32[3]"))
    testing.assert_conforms(np.zeros(3, np.float32), Field("float32[3]"))
