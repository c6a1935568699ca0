from tests.support.conformance import suite
from tests.support.subjects import sb3

TestConformance = suite(
    sb3.Replay(), sb3.NStep(), sb3.DictReplay(), sb3.Her(), sb3.Rollout(), sb3.DictRollout()
)
