from specguard.testing import conformance_suite
from tests.support.subjects import flashbax_buffers as subjects

TestConformance = conformance_suite(
    subjects.Item(), subjects.PrioritisedItems(), subjects.Flat(), subjects.Trajectory(), subjects.Queue()
)
