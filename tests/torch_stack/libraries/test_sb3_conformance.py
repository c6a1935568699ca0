import stable_baselines3

from specguard.testing import conformance_suite
from tests.support.subjects import sb3

#: The oldest supported version has no n-step buffer.
N_STEP = [] if stable_baselines3.__version__.startswith("2.3.") else [sb3.NStep()]

TestConformance = conformance_suite(
    sb3.Replay(), *N_STEP, sb3.DictReplay(), sb3.Her(), sb3.Rollout(), sb3.DictRollout()
)
