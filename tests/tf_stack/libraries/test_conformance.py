from tests.support.conformance import suite
from tests.support.subjects import tensorflow as subjects

TestBuffers = suite(subjects.TFUniform(), subjects.PyUniform(), subjects.PyHashed(), subjects.Episodic())
TestClient = suite(
    subjects.ClientInsert(),
    subjects.ClientTrajectoryWriter(),
    subjects.ClientLegacyWriter(),
    subjects.ClientStructuredWriter(),
)
TestOnReverb = suite(
    subjects.TrajectoryObserver(),
    subjects.SequenceObserver(),
    subjects.EpisodeObserver(),
    subjects.ReverbBuffer(),
)
