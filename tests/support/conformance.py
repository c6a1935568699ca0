"""The shipped conformance suite's parts, for the tests that drive a buffer through its subject."""

from specguard import testing
from specguard.testing.planted_faults import StepMaker


class Subject(StepMaker, testing.Subject):
    """A subject that also makes steps, with `good`, `with_obs` and the like."""
