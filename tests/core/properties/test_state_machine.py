import collections

import specguard
from specguard import strategies, testing
from tests.support.generated import snapshot
from tests.support.machine import CAPACITY, BufferMachine, machine_settings


class Memory:
    def __init__(self):
        self.steps = collections.deque(maxlen=CAPACITY)

    def __len__(self):
        return len(self.steps)

    def push(self, step):
        self.steps.append(step)

    def sample(self):
        return [self.steps[len(self) // 2]]


class HandWritten(BufferMachine):
    specs = strategies.specs(without=["roles", "any_root"])
    # Anything but a mapping in place of the whole step is read as the value of a field named `step`.
    codes = ("batch_axis", "shape", "dtype", "missing_field", "unexpected_field", "non_finite", "bounds")

    def build(self):
        return specguard.guard(Memory, self.spec, insert="push", sample="sample")()

    def insert(self, record):
        self.buffer.push(record)

    def sample(self):
        return self.buffer.sample()[0]

    def check_contents(self):
        assert list(map(snapshot, self.buffer.steps)) == self.steps
        testing.assert_buffer_conforms(self.buffer, self.spec)


TestAHandWrittenBufferHoldsExactlyTheAcceptedSteps = HandWritten.TestCase
TestAHandWrittenBufferHoldsExactlyTheAcceptedSteps.settings = machine_settings(0.04)
