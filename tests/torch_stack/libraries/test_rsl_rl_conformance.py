from tests.support.conformance import suite
from tests.support.subjects.rsl_rl_storages import Distillation, Replay, Rollout

TestConformance = suite(Rollout(), Distillation(), Replay())
