from tests.support.conformance import suite
from tests.support.subjects.tianshou_buffers import Prioritised, PrioritisedVector, Single, Vector

TestConformance = suite(Single(), Prioritised(), Vector(), PrioritisedVector())
