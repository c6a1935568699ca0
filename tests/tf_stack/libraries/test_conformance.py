from specguard.testing import conformance_suite
from tests.support.subjects import tensorflow as subjects

TestBuffers = conformance_suite(
    subjects.TFUniform(), subjects.PyUniform(), subjects.PyHashed(), subjects.Episodic()
)
TestClient = conformance_suite(
    subjects.ClientInsert(),
    subjects.ClientTrajectoryWriter(),
    subjects.ClientLegacyWriter(),
    subjects.ClientStructuredWriter(),
)
TestOnReverb = conformance_suite(
    subjects.TrajectoryObserver(),
    subjects.SequenceObserver(),
    subjects.EpisodeObserver(),
    subjects.ReverbBuffer(),
)
