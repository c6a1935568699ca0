from specguard.testing import conformance_suite
from tests.support.subjects.handwritten import Ring

TestConformance = conformance_suite(Ring())
