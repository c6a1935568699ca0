import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ListStorage, ReplayBuffer, TensorDictReplayBuffer

import specguard
from specguard import strategies, testing
from tests.support.generated import RAGGED, share, snapshot
from tests.support.machine import CAPACITY, BufferMachine, machine_settings

DTYPES = ["float", "bool", "uint8", "int8", "int16", "int32", "int64"]
SPECS = strategies.specs(dtypes=DTYPES, without=[*RAGGED, "tuples", "any_names"])


def declared(row):
    return row.exclude("index").to_dict()


@share(0.1)
@given(SPECS, st.integers(1, 5), st.data())
def test_generated_batches_come_out_of_a_guarded_buffer_unchanged(spec, count, data):
    batch = data.draw(strategies.records(spec, (count,), framework="torch"))
    buffer = specguard.guard(TensorDictReplayBuffer(storage=LazyTensorStorage(5)), spec)
    buffer.extend(TensorDict(batch, [count]))
    assert snapshot(declared(buffer[torch.arange(count)])) == snapshot(batch)
    testing.assert_conforms(declared(buffer.sample(3)), spec, (3,))
    testing.assert_buffer_conforms(buffer, spec)


class TensorStorage(BufferMachine):
    framework = "torch"
    specs = strategies.specs(dtypes=DTYPES, without=[*RAGGED, "tuples", "any_names", "roles"])
    # A TensorDict converts some wrong structures before any buffer sees them.
    codes = ("batch_axis", "shape", "dtype", "missing_field", "unexpected_field", "non_finite", "bounds")
    codes += ("autograd", "device")

    def build(self):
        return specguard.guard(TensorDictReplayBuffer, self.spec)(storage=LazyTensorStorage(CAPACITY))

    def insert(self, record):
        self.buffer.add(TensorDict(record, []))

    def sample(self):
        return declared(self.buffer.sample(1)[0])

    def check_contents(self):
        rows = [snapshot(declared(self.buffer.storage[row])) for row in range(len(self.buffer))]
        oldest = self.accepted % CAPACITY if self.accepted > CAPACITY else 0
        assert rows[oldest:] + rows[:oldest] == self.steps


class ListOfSteps(TensorStorage):
    def build(self):
        return specguard.guard(ReplayBuffer(storage=ListStorage(CAPACITY)), self.spec)


TestTensorStorageHoldsExactlyTheAcceptedSteps = TensorStorage.TestCase
TestTensorStorageHoldsExactlyTheAcceptedSteps.settings = machine_settings(0.04)
TestListStorageHoldsExactlyTheAcceptedSteps = ListOfSteps.TestCase
TestListStorageHoldsExactlyTheAcceptedSteps.settings = machine_settings(0.02)
