"""RLlib's replay buffers. Nothing here starts Ray."""

from specguard.guarding import Library
from specguard.libraries.ray import batches, episodes

LIBRARY = Library({"ReplayBuffer": batches.SampleBatchBuffer, "EpisodeReplayBuffer": episodes.EpisodeBuffer})
