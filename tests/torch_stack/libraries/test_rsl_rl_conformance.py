from specguard.testing import conformance_suite
from tests.support.subjects.rsl_rl_storages import Distillation, Replay, Rollout

TestConformance = conformance_suite(Rollout(), Distillation(), Replay())
