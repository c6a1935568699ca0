from tests.support.conformance import suite
from tests.support.subjects.skrl_memories import Jax, Torch

TestConformance = suite(Torch(), Jax())
