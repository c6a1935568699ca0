import contextlib

import reverb
import tree
from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard import strategies
from specguard.arrays import containers
from tests.support import reverb_server
from tests.support.generated import RAGGED, share, snapshot
from tests.support.machine import CAPACITY, BufferMachine, machine_settings

DTYPES = ["float16", "float32", "float64", "bool", "int", "complex64"]


def queue(signature):
    """Sampling takes the oldest item out, which is the one way to see all of a live table."""
    return reverb_server.table("table", signature, CAPACITY, 1, reverb.selectors.Fifo())


@share(0.03)
@given(strategies.specs(dtypes=DTYPES, without=RAGGED), st.data())
def test_a_generated_episode_comes_out_of_a_table_made_from_its_spec(spec, data):
    episode = data.draw(strategies.records(spec, ("time",)))
    length = len(tree.flatten(episode)[0])
    with reverb_server.serving(queue(specguard.export(spec, "reverb", leading=("time",)))) as address:
        client = specguard.guard(reverb.Client(address), spec)
        writer = client.trajectory_writer(length)
        for time in range(length):
            writer.append(containers.map_leaves(episode, lambda _, column, time=time: column[time]))
        writer.create_item("table", 1.0, tree.map_structure(lambda column: column[:], writer.history))
        writer.flush(timeout_ms=reverb_server.TIMEOUT_MS)
        writer.close()
        (sample,) = client.sample("table", emit_timesteps=False, unpack_as_table_signature=True)
    assert snapshot(sample.data) == snapshot(episode)


class Table(BufferMachine):
    specs = strategies.specs(dtypes=DTYPES, without=[*RAGGED, "roles"])
    # Reverb lines other structures up by position, so they are faults of another name.
    codes = ("batch_axis", "shape", "dtype", "missing_field", "unexpected_field", "non_finite", "bounds")

    def __init__(self):
        super().__init__()
        self.server = contextlib.ExitStack()

    def build(self):
        table = queue(specguard.export(self.spec, "reverb"))
        self.address = self.server.enter_context(reverb_server.serving(table))
        return specguard.guard(reverb.Client(self.address), self.spec)

    def insert(self, record):
        self.buffer.insert(record, {"table": 1.0})

    def sample(self):
        ((step,),) = self.buffer.sample("table", unpack_as_table_signature=True)
        assert snapshot(step.data) == self.steps.pop(0)
        return step.data

    def check_contents(self):
        assert reverb_server.size(self.address) == len(self.steps)

    def teardown(self):
        with self.server:
            while self.steps and reverb_server.size(self.address):
                self.sample()


TestATableHoldsExactlyTheAcceptedSteps = Table.TestCase
TestATableHoldsExactlyTheAcceptedSteps.settings = machine_settings(0.02)
