from specguard.testing import conformance_suite
from tests.support.subjects.skrl_memories import Jax, Torch

TestConformance = conformance_suite(Torch(), Jax())
