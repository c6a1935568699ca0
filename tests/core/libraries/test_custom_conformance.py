from tests.support.conformance import suite
from tests.support.subjects.handwritten import Deque, Dicts

TestConformance = suite(Deque(), Dicts())
