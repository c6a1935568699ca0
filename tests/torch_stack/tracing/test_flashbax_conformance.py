from tests.support.conformance import suite
from tests.support.subjects import flashbax_buffers as subjects

TestConformance = suite(
    subjects.Item(), subjects.PrioritisedItems(), subjects.Flat(), subjects.Trajectory(), subjects.Queue()
)
