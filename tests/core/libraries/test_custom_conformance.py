from specguard.testing import conformance_suite
from tests.support.subjects.handwritten import Deque, Dicts

TestConformance = conformance_suite(Deque(), Dicts())
