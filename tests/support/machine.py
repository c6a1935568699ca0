"""A guarded buffer beside a plain list of the steps that it accepted."""

import pickle

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import specguard
from specguard import strategies
from tests.support.generated import share, snapshot

CAPACITY = 4


def machine_settings(fraction):
    return settings(share(fraction), stateful_step_count=20)


class BufferMachine(RuleBasedStateMachine):
    """A subclass gives `specs`, `build`, `insert`, `sample` and `check_contents`."""

    framework = "numpy"
    codes = None

    def __init__(self):
        super().__init__()
        self.steps, self.accepted, self.rejected = [], 0, 0

    @initialize(data=st.data())
    def start(self, data):
        self.spec = data.draw(self.specs)
        self.buffer = self.build()

    @rule(data=st.data())
    def insert_a_good_step(self, data):
        record = data.draw(strategies.records(self.spec, framework=self.framework))
        self.steps = [*self.steps, snapshot(record)][-CAPACITY:]
        self.insert(record)
        self.accepted += 1

    @rule(data=st.data())
    def insert_a_bad_step(self, data):
        faults = strategies.faulty_records(self.spec, framework=self.framework, codes=self.codes)
        record, code, path = data.draw(faults)
        with pytest.raises(specguard.ValidationError) as caught:
            self.insert(record)
        # Reverb names each column of a missing group.
        assert (code, path) in [(f.code, f.path[: len(path)]) for f in caught.value.report.violations]
        self.rejected += 1

    @precondition(lambda self: self.steps)
    @rule()
    def draw_a_sample(self):
        held = list(self.steps)
        assert snapshot(self.sample()) in held

    @rule()
    def pickle_and_unpickle(self):
        self.buffer = pickle.loads(pickle.dumps(self.buffer))

    @invariant()
    def holds_exactly_the_accepted_steps(self):
        self.check_contents()
        stats = specguard.stats(self.buffer)
        assert stats.rejected == self.rejected
        assert stats.inserts == self.accepted
