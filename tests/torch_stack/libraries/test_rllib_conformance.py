from specguard.testing import conformance_suite
from tests.support.subjects import rllib as subjects

TestConformance = conformance_suite(
    subjects.Batches(),
    subjects.Prioritized(),
    subjects.Reservoir(),
    subjects.MultiAgent(),
    subjects.MultiAgentPrioritized(),
    subjects.Episodes(),
    subjects.PrioritizedEpisodes(),
    subjects.MultiAgentEpisodes(),
    subjects.MultiAgentPrioritizedEpisodes(),
)
