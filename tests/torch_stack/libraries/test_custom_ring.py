from tests.support.conformance import suite
from tests.support.subjects.handwritten import Ring

TestConformance = suite(Ring())
