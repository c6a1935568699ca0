from tests.support.conformance import suite
from tests.support.subjects import rllib as subjects

TestConformance = suite(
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
