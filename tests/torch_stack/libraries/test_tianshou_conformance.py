from specguard.testing import conformance_suite
from tests.support.subjects.tianshou_buffers import Prioritised, PrioritisedVector, Single, Vector

TestConformance = conformance_suite(Single(), Prioritised(), Vector(), PrioritisedVector())
